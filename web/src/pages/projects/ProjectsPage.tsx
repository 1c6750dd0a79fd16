import { useContext } from "react";
import { Link } from "wouter";
import type { Project } from "@/api/types";
import { SubmitButton } from "@/features/jobs/SubmitButton";
import { projectPath } from "@/shared/addresses";
import { formatCount } from "@/shared/format/numbers";
import { shellLine } from "@/shared/format/shell";
import { countRuns, useProjects } from "@/shared/projects/queries";
import { Signed, useRights } from "@/shared/rights";
import { StatusLabel } from "@/shared/runs/labels";
import { STATUSES } from "@/shared/runs/status";
import { Empty, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";

export function ProjectsPage() {
  const query = useProjects();
  const projects = query.data?.items;
  useTitle("Projects");
  return (
    <>
      <header className="page-header spread">
        <h1>Projects</h1>
        <SubmitButton />
      </header>
      <div className="panel scrolls">
        {!projects && <Waiting query={query} />}
        {projects?.length === 0 && <NoProjects />}
        {projects && projects.length > 0 && (
          <Table label="Projects" columns={COLUMNS} rows={projects} keyOf={({ name }) => name} />
        )}
      </div>
    </>
  );
}

function NoProjects() {
  const { annotate, user = "" } = useRights();
  const identity = useContext(Signed);
  if (annotate)
    return (
      <Empty command="epochal submit classify --project digits">
        No projects yet. The first run makes one: submit a job here, or from a terminal.
      </Empty>
    );
  if (identity?.everywhere.length) return <Empty>No projects yet. A member's first run makes one.</Empty>;
  return (
    <Empty command={shellLine(["epochal", "member", "add", user, "--project", "NAME"])}>
      You are not in any project yet. Ask a project's admin to add you on its Members page, or to run:
    </Empty>
  );
}

const COLUMNS: Column<Project>[] = [
  { heading: "Project", kind: "name", cell: ({ name }) => <Link href={projectPath(name)}>{name}</Link> },
  { heading: "Runs", kind: "number", cell: (project) => formatCount(countRuns(project)) },
  {
    heading: "Status",
    kind: "wide",
    cell: ({ runs }) => (
      <span className="statuses">
        {STATUSES.filter((status) => runs[status]).map((status) => (
          <StatusLabel key={status} status={status} text={`${formatCount(runs[status] ?? 0)} ${status}`} />
        ))}
      </span>
    ),
  },
  { heading: "Last run", cell: ({ last_run }) => last_run && <Time value={last_run} /> },
];
