import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { useLocation } from "wouter";
import { api, body, ofRun } from "@/api/client";
import type { Run } from "@/api/types";
import { SAVE_COMMAND, useKept, useParts } from "@/features/checkpoints/queries";
import { runPath } from "@/shared/addresses";
import { formatCount } from "@/shared/format/numbers";
import { Dialog } from "@/shared/ui/Dialog";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { useRequestKey } from "@/shared/useRequestKey";
import { checkpointAt, ForkPoint } from "./ForkPoint";
import { OverrideFields } from "./OverrideFields";
import { asStored, useOwnSecrets } from "./OwnSecrets";
import { configOf, type Override } from "./overrides";

export function ForkDialog({ run, from: first, onClose }: { run: Run; from: string; onClose: () => void }) {
  const [, navigate] = useLocation();
  const header = useRequestKey();
  const query = useKept(run);
  const kept = query.data?.items;
  const [from, setFrom] = useState(first);
  const [name, setName] = useState("");
  const [overrides, setOverrides] = useState<Override[]>([]);
  const [leftOut, setLeftOut] = useState<string[]>([]);
  const checkpoint = checkpointAt(from, kept ?? []);
  const own = useOwnSecrets(run);
  const saved = useParts(checkpoint);
  const parts = saved.data?.filter((part) => !leftOut.includes(part));

  const fork = useMutation({
    mutationFn: async () => {
      const request = {
        checkpoint: checkpoint?.id,
        name: name.trim() || undefined,
        config: configOf(overrides, run.config),
        parts: leftOut.length ? parts : undefined,
        secrets: asStored(own.names),
      };
      return body(api.POST("/api/v1/runs/{run_id}/fork", { params: { ...ofRun(run.id), header }, body: request }));
    },
    onSuccess: ({ id }) => {
      onClose();
      navigate(runPath(id));
    },
  });

  return (
    <Dialog
      title={`Fork ${run.name}`}
      action={checkpoint ? `Fork from step ${formatCount(checkpoint.step)}` : "Fork"}
      disabled={!checkpoint || (leftOut.length > 0 && !parts?.length)}
      request={fork}
      onSubmit={() => fork.mutate()}
      onClose={onClose}
    >
      {!kept && <Waiting query={query} />}
      {kept?.length === 0 && <Empty command={SAVE_COMMAND}>A fork starts from a checkpoint, and there is none.</Empty>}
      {kept && kept.length > 0 && (
        <>
          <ForkPoint run={run} kept={kept} from={from} onChange={setFrom} />
          <OverrideFields config={run.config} overrides={overrides} onChange={setOverrides} />
          {saved.error && <Notice kind="warning">The parts could not be listed. {saved.error.message}</Notice>}
          {saved.data && saved.data.length > 1 && (
            <fieldset className="choices">
              <legend>Parts to load</legend>
              {saved.data.map((part) => (
                <label key={part} className="check">
                  <input
                    type="checkbox"
                    checked={!leftOut.includes(part)}
                    onChange={({ target }) =>
                      setLeftOut(target.checked ? leftOut.filter((other) => other !== part) : [...leftOut, part])
                    }
                  />
                  {part}
                </label>
              ))}
            </fieldset>
          )}
          {own.choice}
          <label className="field">
            Name
            <input placeholder={`${run.name}-fork`} value={name} onChange={(event) => setName(event.target.value)} />
          </label>
          {!run.job && <p className="muted">The fork of a script waits for you to start it. Its page says how.</p>}
        </>
      )}
    </Dialog>
  );
}
