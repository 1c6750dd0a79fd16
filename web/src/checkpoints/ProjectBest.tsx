import type { Run } from "../api/types";
import { formatBytes, formatCount } from "../format/numbers";
import { RunLink } from "../runs/labels";
import { archiveUrl } from "./downloads";
import { Scores } from "./KeptCheckpoint";
import { useProjectBest } from "./queries";

/** `runs` are those loaded so far, which give the best run's name and policy if it is among them. */
export function ProjectBest({ project, runs }: { project: string; runs: Run[] }) {
  const { data: best, error } = useProjectBest(project);
  if (!best) return <p className="meta">{error?.message}</p>;
  const run = runs.find(({ id }) => id === best.run);
  return (
    <>
      <p className="meta">
        <span>
          Best checkpoint: <RunLink id={best.run} name={run?.name} color={run?.color} />
        </span>
        <span>step {formatCount(best.step)}</span>
        <Scores checkpoint={best} policy={run?.policy ?? null} />
        <span>{formatBytes(best.size)}</span>
      </p>
      <a className="button primary" href={archiveUrl(best)} download>
        Download best
      </a>
    </>
  );
}
