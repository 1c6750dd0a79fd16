import { Link } from "wouter";
import type { Run } from "../api/types";
import { projectPath } from "../app/addresses";
import { formatDuration } from "../format/numbers";
import { RunLink, RunStatus } from "../runs/labels";
import { useRuns } from "../runs/queries";
import { MoreButton } from "../ui/MoreButton";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { Time } from "../ui/Time";

const VIEWS = {
  running: {
    title: "Running jobs",
    heading: "Progress",
    detail: (run: Run) => formatDuration(run.duration) + (run.host ? ` on ${run.host}` : ""),
  },
  queued: { title: "Waiting jobs", heading: "Why it waits", detail: (run: Run) => run.waiting },
};

export function JobsPanel({ status }: { status: keyof typeof VIEWS }) {
  const { query, runs } = useRuns({ status: [status] });
  const jobs = runs?.filter((run) => run.job);
  const { title, heading, detail } = VIEWS[status];
  return (
    <Panel title={title}>
      {!jobs && <Waiting query={query} />}
      {jobs?.length === 0 && !query.hasNextPage && (
        <Empty command="epochal submit classify --project digits">No job is {status}.</Empty>
      )}
      {jobs && jobs.length > 0 && (
        <div className="scrolls">
          <table className="table">
            <thead>
              <tr>
                <th>Run</th>
                <th className="medium">Status</th>
                <th className="medium">Project</th>
                <th className="medium">Queue</th>
                <th className="number">GPUs</th>
                <th className="number">Priority</th>
                <th className="wide">{heading}</th>
                <th>Submitted</th>
              </tr>
            </thead>
            <tbody>
              {jobs.map((run) => (
                <tr key={run.id}>
                  <td className="name">
                    <RunLink id={run.id} name={run.name} color={run.color} />
                  </td>
                  <td>
                    <RunStatus run={run} />
                  </td>
                  <td>
                    <Link href={projectPath(run.project)}>{run.project}</Link>
                  </td>
                  <td>{run.job?.queue}</td>
                  <td className="number">{run.job?.gpus}</td>
                  <td className="number">{run.job?.priority}</td>
                  <td className="wide">{detail(run)}</td>
                  <td>
                    <Time value={run.created} />
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      )}
      <MoreButton query={query} />
    </Panel>
  );
}
