import { api, body, ofRun } from "@/api/client";
import type { Environment } from "@/api/types";
import { ChangeDialog } from "@/features/jobs/ChangeDialog";
import type { JobChanges } from "@/features/jobs/options";
import { pythonString } from "@/shared/format/python";
import { shellLine } from "@/shared/format/shell";
import { refreshRun, useAttempts } from "@/shared/runs/queries";
import { Dialog } from "@/shared/ui/Dialog";
import { Snippet } from "@/shared/ui/Snippet";
import { useRequestKey } from "@/shared/useRequestKey";
import type { ActionProps } from "./actions";

export function ResumeDialog({ run, onClose }: ActionProps) {
  const header = useRequestKey();
  if (!run.job) return <ResumeScript run={run} onClose={onClose} />;
  async function send(changes: JobChanges) {
    await body(api.POST("/api/v1/runs/{run_id}/resume", { params: { ...ofRun(run.id), header }, body: changes }));
    await refreshRun(run.id);
  }
  return (
    <ChangeDialog title={`Resume ${run.name}?`} action="Queue it again" job={run.job} send={send} onClose={onClose}>
      <p>The job goes back in the queue, and carries on from its newest checkpoint if it has one.</p>
    </ChangeDialog>
  );
}

function ResumeScript({ run, onClose }: ActionProps) {
  const { command, directory, host }: Environment = useAttempts(run).data?.items.at(-1)?.environment ?? {};
  const init = `run = epochal.init(project=${pythonString(run.project)}, id=${pythonString(run.id)}, resume="must")`;
  return (
    <Dialog title={`Resume ${run.name}`} action="Done" onSubmit={onClose} onClose={onClose}>
      <p>This run is a script, not a job, so no worker can start it. Have the script open the run again:</p>
      <Snippet label="the Python code">{`${init}\nrestored = run.restore(state)`}</Snippet>
      {command && command.length > 0 && (
        <>
          <p>It was last started{host && ` on ${host}`} with:</p>
          <Snippet label="the command">
            {(directory ? `${shellLine(["cd", directory])} && ` : "") + shellLine(command)}
          </Snippet>
        </>
      )}
    </Dialog>
  );
}
