import { ChartsPanel } from "../charts/ChartsPanel";
import { CheckpointsPanel } from "../checkpoints/CheckpointsPanel";
import { ConsolePanel } from "../console/ConsolePanel";
import { Waiting } from "../ui/states";
import { useTitle } from "../ui/useTitle";
import { AttemptsPanel } from "./AttemptsPanel";
import { ConfigPanel } from "./ConfigPanel";
import { JobPanel } from "./JobPanel";
import { useRun } from "./queries";
import { RunHeader } from "./RunHeader";
import { RunNotices } from "./RunNotices";

export function RunPage({ id }: { id: string }) {
  const query = useRun(id);
  const run = query.data;
  useTitle(run?.name ?? id);
  if (!run) return <Waiting query={query} />;
  return (
    <>
      <RunHeader run={run} />
      <RunNotices run={run} error={query.error} />
      <div className="run-columns">
        <div className="stack">
          <ChartsPanel run={run} />
          <ConsolePanel run={run} />
        </div>
        <div className="stack">
          <CheckpointsPanel run={run} />
          <ConfigPanel config={run.config} />
          {run.job && <JobPanel job={run.job} />}
          <AttemptsPanel run={run} />
        </div>
      </div>
    </>
  );
}
