import { Link } from "wouter";
import type { SweepSummary } from "../api/types";
import { projectPath, sweepPath } from "../app/addresses";
import { formatCount, formatValue } from "../format/numbers";
import { shellLine } from "../format/shell";
import { MoreButton } from "../ui/MoreButton";
import { Empty, Waiting } from "../ui/states";
import { Time } from "../ui/Time";
import { useTitle } from "../ui/useTitle";
import { countEnded, METHODS, ProgressBar, SweepStatus } from "./labels";
import { useSweeps } from "./queries";

export function SweepsPage({ project }: { project: string }) {
  const query = useSweeps(project);
  const sweeps = query.data?.pages.flatMap((page) => page.items);
  useTitle(`Sweeps of ${project}`);
  return (
    <>
      <header className="page-header">
        <Link href={projectPath(project)} className="crumb">
          {project}
        </Link>
        <h1>Sweeps</h1>
      </header>
      <div className="panel scrolls">
        {!sweeps && <Waiting query={query} />}
        {sweeps?.length === 0 && (
          <Empty command={shellLine(["epochal", "sweep", "sweep.yaml", "--project", project])}>
            No sweeps yet. A sweep runs many jobs that differ in their config, and names the best checkpoint.
          </Empty>
        )}
        {sweeps && sweeps.length > 0 && <SweepTable sweeps={sweeps} />}
        <MoreButton query={query} />
      </div>
    </>
  );
}

function SweepTable({ sweeps }: { sweeps: SweepSummary[] }) {
  return (
    <table className="table" aria-label="Sweeps">
      <thead>
        <tr>
          <th>Sweep</th>
          <th>Status</th>
          <th>Trials</th>
          <th>Method</th>
          <th className="number">Best</th>
          <th className="wide">Metric</th>
          <th>Owner</th>
          <th>Started</th>
        </tr>
      </thead>
      <tbody>
        {sweeps.map((sweep) => (
          <tr key={sweep.id}>
            <td className="sweep-name">
              <Link href={sweepPath(sweep.id)}>{sweep.name}</Link>
            </td>
            <td>
              <SweepStatus sweep={sweep} />
            </td>
            <td>
              <div className="sweep-share">
                <ProgressBar sweep={sweep} />
                {formatCount(countEnded(sweep))} of {formatCount(sweep.total)}
              </div>
            </td>
            <td>{METHODS[sweep.method]}</td>
            <td className="number">{sweep.score !== null && formatValue(sweep.score)}</td>
            <td>
              {sweep.metric} <span className="muted">{sweep.mode}</span>
            </td>
            <td>{sweep.owner}</td>
            <td>
              <Time value={sweep.created} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
