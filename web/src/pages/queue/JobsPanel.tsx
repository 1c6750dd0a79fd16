import { useState } from "react";
import { Link } from "wouter";
import type { Run } from "@/api/types";
import { UpdateDialog } from "@/features/jobs/ChangeDialog";
import { useJobs } from "@/features/jobs/queries";
import { projectPath } from "@/shared/addresses";
import { formatCount, formatDuration, plural } from "@/shared/format/numbers";
import { useRights } from "@/shared/rights";
import { CancelDialog } from "@/shared/runs/CancelDialog";
import { RunLink, RunStatus } from "@/shared/runs/labels";
import { withCode } from "@/shared/ui/FormField";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";

const VIEWS = {
  running: {
    title: "Running jobs",
    heading: "Progress",
    none: "No job is running.",
    detail: (run: Run) => (
      <>
        <RunStatus run={run} /> for {formatDuration(run.duration)}
        {run.host && ` on ${run.host}`}
        {run.host && run.job && run.job.nodes > 1 && ` and ${plural(run.job.nodes - 1, "other host")}`}
        {run.attempt > 1 && `, attempt ${run.attempt}`}
        {run.job?.preemptible && ", preemptible"}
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
  const { query, byId, total } = useJobs(status);
  const [cancelling, setCancelling] = useState<Run>();
  const [updating, setUpdating] = useState<Run>();
  const rights = useRights();
  const { title, heading, none, detail } = VIEWS[status];
  const hasNodes = [...byId.values()].some(({ job }) => job && job.nodes > 1);
  const hasOwners = new Set([...byId.values()].map(({ owner }) => owner)).size > 1;
  const columns: (Column<Run> | false)[] = [
    { heading: "Run", kind: "name", cell: ({ id, name, color }) => <RunLink {...{ id, name, color }} /> },
    { heading, kind: "wide", cell: detail },
    { heading: "Project", cell: ({ project }) => <Link href={projectPath(project)}>{project}</Link> },
    hasOwners && { heading: "Owner", cell: ({ owner }) => owner },
    { heading: "Queue", cell: ({ job }) => job?.queue },
    hasNodes && { heading: "Nodes", kind: "number", cell: ({ job }) => job?.nodes },
    { heading: hasNodes ? "GPUs per node" : "GPUs", kind: "number", cell: ({ job }) => job?.gpus },
    { heading: "Priority", kind: "number", cell: ({ job }) => job?.priority },
    { heading: "Submitted", cell: ({ created }) => <Time value={created} /> },
    {
      heading: "Actions",
      kind: "action",
      cell: (run) =>
        rights.in(run.project).manage(run) && (
          <>
            {rights.in(run.project).update(run) && (
              <button
                type="button"
                className="button"
                aria-label={`Reprioritise ${run.name}`}
                onClick={() => setUpdating(run)}
              >
                Reprioritise
              </button>
            )}{" "}
            <button
              type="button"
              className="button"
              aria-label={`Cancel ${run.name}`}
              disabled={run.cancel_requested}
              onClick={() => setCancelling(run)}
            >
              Cancel
            </button>
          </>
        ),
    },
  ];
  const order = status === "queued" ? ", by priority and age" : "";
  return (
    <Panel title={title} note={total ? formatCount(total) + order : ""}>
      {total === undefined && <Waiting query={query} />}
      {total === 0 && <Empty command="epochal submit classify --project digits">{none}</Empty>}
      {byId.size > 0 && (
        <div className="scrolls">
          <Table label={title} columns={columns} rows={[...byId.values()]} keyOf={({ id }) => id} />
        </div>
      )}
      <MoreButton query={query} />
      {updating && <UpdateDialog run={updating} onClose={() => setUpdating(undefined)} />}
      {cancelling && <CancelDialog run={cancelling} onClose={() => setCancelling(undefined)} />}
    </Panel>
  );
}
