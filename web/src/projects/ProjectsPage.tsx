import { Link } from "wouter";
import type { Project } from "../api/types";
import { projectPath } from "../app/addresses";
import { formatCount } from "../format/numbers";
import { SubmitButton } from "../queue/SubmitButton";
import { StatusLabel } from "../runs/labels";
import { STATUSES } from "../runs/status";
import { Empty, Waiting } from "../ui/states";
import { Time } from "../ui/Time";
import { useTitle } from "../ui/useTitle";
import { countRuns, useProjects } from "./queries";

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
        {projects?.length === 0 && (
          <Empty command="epochal submit classify --project digits">
            No projects yet. The first run makes one: submit a job here, or from a terminal.
          </Empty>
        )}
        {projects && projects.length > 0 && <ProjectTable projects={projects} />}
      </div>
    </>
  );
}

function ProjectTable({ projects }: { projects: Project[] }) {
  return (
    <table className="table" aria-label="Projects">
      <thead>
        <tr>
          <th>Project</th>
          <th className="number">Runs</th>
          <th className="wide">Status</th>
          <th>Last run</th>
        </tr>
      </thead>
      <tbody>
        {projects.map((project) => (
          <tr key={project.name}>
            <td className="name">
              <Link href={projectPath(project.name)}>{project.name}</Link>
            </td>
            <td className="number">{formatCount(countRuns(project))}</td>
            <td>
              <span className="statuses">
                {STATUSES.filter((status) => project.runs[status]).map((status) => (
                  <StatusLabel
                    key={status}
                    status={status}
                    text={`${formatCount(project.runs[status] ?? 0)} ${status}`}
                  />
                ))}
              </span>
            </td>
            <td>{project.last_run && <Time value={project.last_run} />}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
