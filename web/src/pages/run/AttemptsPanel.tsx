import { useState } from "react";
import type { Attempt, Environment, Run, Status } from "@/api/types";
import { formatCount, formatDuration, plural } from "@/shared/format/numbers";
import { shellLine } from "@/shared/format/shell";
import { useParam } from "@/shared/params";
import { StatusLabel } from "@/shared/runs/labels";
import { useAttempts } from "@/shared/runs/queries";
import { Disclosure } from "@/shared/ui/Disclosure";
import { type Fact, Facts } from "@/shared/ui/Facts";
import { Panel } from "@/shared/ui/Panel";
import { Scroller } from "@/shared/ui/Scroller";
import { Empty, Waiting } from "@/shared/ui/states";
import { Time } from "@/shared/ui/Time";
import { describeEnd } from "./RunNotices";
import { Traceback } from "./Traceback";

const LOOKS: Record<string, Status> = { finished: "finished", failed: "failed", cancelled: "cancelled" };

export function AttemptsPanel({ run }: { run: Run }) {
  const query = useAttempts(run);
  const [asked] = useParam("attempt");
  const attempts = query.data?.items.toReversed();
  return (
    <Panel title="Attempts">
      {!attempts && <Waiting query={query} />}
      {attempts?.length === 0 && <Empty command={run.job ? "epochal worker" : undefined}>Not started yet.</Empty>}
      {attempts?.map((attempt, index) => (
        <AttemptRow
          key={attempt.number}
          attempt={attempt}
          startsOpen={asked ? String(attempt.number) === asked : index === 0}
        />
      ))}
    </Panel>
  );
}

function AttemptRow({ attempt, startsOpen }: { attempt: Attempt; startsOpen: boolean }) {
  const [open, setOpen] = useState(startsOpen);
  const { outcome, cause } = attempt;
  return (
    <details className="attempt" open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <strong>Attempt {attempt.number}</strong>
        <StatusLabel status={outcome ? (LOOKS[outcome] ?? "lost") : "running"} text={outcome ?? "running"} />
        {cause && cause !== outcome && <span>{describeEnd(cause, attempt.exit_code)}</span>}
        <span className="muted">
          <Time value={attempt.started} />
          {attempt.ended && ` · ${formatDuration(attempt.duration)}`}
        </span>
      </summary>
      {open && <AttemptDetails attempt={attempt} />}
    </details>
  );
}

function hostFacts({ host, worker, nodes }: Attempt): Fact[] {
  if (nodes.length < 2)
    return [
      ["Host", host],
      ["Worker", worker],
    ];
  return nodes.map(({ node, host, worker, outcome, cause, exit_code }) => {
    const where = [host ?? "no host yet", worker && worker !== host && `(worker ${worker})`].filter(Boolean).join(" ");
    const end = cause ? describeEnd(cause, exit_code) : outcome;
    return [`Node ${node}`, end ? `${where}: ${end}` : where];
  });
}

function describePackages({ packages, worker, environment }: Attempt): string | null {
  if (!packages) return worker && (environment as Environment | null)?.packages ? "the worker's packages" : null;
  return packages.built ? `built from ${packages.source}` : `the worker's packages, which satisfy ${packages.source}`;
}

function AttemptDetails({ attempt }: { attempt: Attempt }) {
  const { git, command, packages, ...environment } = (attempt.environment ?? {}) as Environment;
  const versions = Object.entries(packages ?? {});
  return (
    <>
      {attempt.error && <Traceback text={attempt.error} />}
      <Facts
        facts={[
          ["Resumed from", attempt.restored_step === null ? null : `step ${formatCount(attempt.restored_step)}`],
          ["Ended", attempt.ended && <Time value={attempt.ended} />],
          ["Dropped", attempt.dropped ? plural(attempt.dropped, "bad value") : null],
          ...hostFacts(attempt),
          ["Environment", describePackages(attempt)],
          ["Command", command && shellLine(command)],
          ["Directory", environment.directory],
          ["Commit", git?.commit?.slice(0, 12)],
          ["Python", environment.python],
          ["Platform", environment.platform],
        ]}
      />
      {versions.length > 0 && (
        <Disclosure summary={plural(versions.length, "package")}>
          <Scroller label="Packages">
            <Facts facts={versions} />
          </Scroller>
        </Disclosure>
      )}
    </>
  );
}
