import { useState } from "react";
import { Link } from "wouter";
import type { Run } from "../api/types";
import { projectPath } from "../app/addresses";
import { formatCount, formatDuration } from "../format/numbers";
import { CancelDialog } from "../runs/CancelDialog";
import { RunLink, RunStatus } from "../runs/labels";
import { useRuns } from "../runs/queries";
import { withCode } from "../ui/FormField";
import { MoreButton } from "../ui/MoreButton";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { Time } from "../ui/Time";

const VIEWS = {
  running: {
    title: "Running jobs",
    heading: "Progress",
    none: "No job is running.",
    detail: (run: Run) => (
      <>
        <RunStatus run={run} /> for {formatDuration(run.duration)}
        {run.host && ` on ${run.host}`}
        {run.attempt > 1 && `, attempt ${run.attempt}`}
      </>
    ),
  },
  queued: {
    title: "Waiting jobs",
    heading: "Why it waits",
    none: "No job is waiting.",
    detail: (run: Run) => withCode(run.waiting ?? ""),
  },
};

export function JobsPanel({ status }: { status: keyof typeof VIEWS }) {
  const { query, runs } = useRuns({ status: [status] });
  const [cancelling, setCancelling] = useState<Run>();
  // Runs come newest first, and workers take the oldest of the highest priority.
  const jobs = runs
    ?.filter((run) => run.job)
    .reverse()
    .sort((a, b) => (b.job?.priority ?? 0) - (a.job?.priority ?? 0));
  const { title, heading, none, detail } = VIEWS[status];
  const count = jobs?.length ? formatCount(jobs.length) : "";
  const order = status === "queued" && count ? `${count}, in the order that workers consider them` : count;
  return (
    <Panel title={title} note={query.hasNextPage ? `the newest ${count}` : order}>
      {!jobs && <Waiting query={query} />}
      {jobs?.length === 0 && !query.hasNextPage && (
        <Empty command="epochal submit classify --project digits">{none}</Empty>
      )}
      {jobs && jobs.length > 0 && (
        <div className="scrolls">
          <table className="table jobs" aria-label={title}>
            <thead>
              <tr>
                <th>Run</th>
                <th className="wide">{heading}</th>
                <th className="medium">Project</th>
                <th className="medium">Queue</th>
                <th className="number">GPUs</th>
                <th className="number">Priority</th>
                <th>Submitted</th>
                <td />
              </tr>
            </thead>
            <tbody>
              {jobs.map((run) => (
                <tr key={run.id}>
                  <td className="name">
                    <RunLink id={run.id} name={run.name} color={run.color} />
                  </td>
                  <td className="wide">{detail(run)}</td>
                  <td>
                    <Link href={projectPath(run.project)}>{run.project}</Link>
                  </td>
                  <td data-label="queue">{run.job?.queue}</td>
                  <td className="number" data-label="GPUs">
                    {run.job?.gpus}
                  </td>
                  <td className="number" data-label="priority">
                    {run.job?.priority}
                  </td>
                  <td>
                    <Time value={run.created} />
                  </td>
                  <td>
                    <button
                      type="button"
                      className="button"
                      aria-label={`Cancel ${run.name}`}
                      disabled={run.cancel_requested}
                      onClick={() => setCancelling(run)}
                    >
                      Cancel
                    </button>
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      )}
      <MoreButton query={query} />
      {cancelling && <CancelDialog run={cancelling} onClose={() => setCancelling(undefined)} />}
    </Panel>
  );
}
