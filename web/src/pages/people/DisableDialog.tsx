import { useState } from "react";
import type { UserWork } from "@/api/types";
import { formatCount } from "@/shared/format/numbers";
import { Dialog } from "@/shared/ui/Dialog";
import { Scroller } from "@/shared/ui/Scroller";
import { Notice, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { useDisable, useWork } from "./queries";

const counted = (count: number, what: string) => count > 0 && `${formatCount(count)} ${what}${count === 1 ? "" : "s"}`;

export function DisableDialog({ user, onClose }: { user: string; onClose: () => void }) {
  const query = useWork(user);
  const disable = useDisable(user);
  const [stop, setStop] = useState(false);
  const work = query.data;
  const what = work && [counted(work.job_count, "job"), counted(work.sweeps.length, "sweep")].filter(Boolean);
  return (
    <Dialog
      title={`Disable ${user}?`}
      action="Disable"
      danger
      request={disable}
      onSubmit={() => disable.mutate(stop, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>
        Their sessions, tokens, invitations and own webhooks end at once. Their runs stay, and you can enable them
        again.
      </p>
      {!work && <Waiting query={query} />}
      {work && what && what.length > 0 && (
        <>
          <Scroller label="Their jobs and sweeps" className="bounded">
            <Table
              compact
              label="Their jobs and sweeps"
              rows={[...work.sweeps.map((sweep) => ({ ...sweep, status: "sweep" })), ...work.jobs]}
              keyOf={({ id }) => id}
              columns={[
                { heading: "Name", cell: ({ name }) => name },
                { heading: "Project", kind: "wide", cell: ({ project }) => project },
                { heading: "Status", kind: "number", cell: ({ status }) => <span className="muted">{status}</span> },
              ]}
            />
          </Scroller>
          <label className="check">
            <input type="checkbox" checked={stop} onChange={({ target }) => setStop(target.checked)} />
            Also stop their {what.join(" and ")}
          </label>
          <p className="muted">
            {stop
              ? "Running jobs get their grace period to save, and all checkpoints are kept."
              : "Running jobs go on to their end. Queued jobs and sweeps wait until the user is enabled."}
          </p>
        </>
      )}
      {work && <Consequences work={work} />}
    </Dialog>
  );
}

function Consequences({ work }: { work: UserWork }) {
  const named = (text: string, names: string[]) => names.length > 0 && `${text}: ${names.join(", ")}.`;
  const lines = [
    work.scripts > 0 && `${counted(work.scripts, "running script")} will log only to the host's spool.`,
    named("Workers that lose their token, and stop their jobs", work.workers),
    named("Projects left with no admin of their own", work.only_admin_of),
    named("Webhooks that they made for everyone's runs, which go on", work.shared_webhooks),
  ].filter(Boolean);
  return lines.length > 0 && <Notice kind="warning">{lines.join("\n")}</Notice>;
}
