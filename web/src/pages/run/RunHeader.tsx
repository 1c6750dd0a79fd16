import { Link } from "wouter";
import type { Run } from "@/api/types";
import { projectPath } from "@/shared/addresses";
import { formatCount, formatDuration, plural } from "@/shared/format/numbers";
import { RunLink, RunStatus, Swatch } from "@/shared/runs/labels";
import { useRunLabel } from "@/shared/runs/queries";
import { Time } from "@/shared/ui/Time";
import { InputLink, LinkById } from "./Links";
import { RunActions } from "./RunActions";

/** The details tab has all of them. */
const MOST_LINKS = 2;

export function RunHeader({ run }: { run: Run }) {
  const nodes = run.job?.nodes ?? 1;
  const source = run.forked_from;
  const sourceName = useRunLabel(source?.run)?.name;
  return (
    <header className="page-header run-header">
      <Link href={projectPath(run.project)} className="crumb">
        {run.project}
      </Link>
      <h1>
        <Swatch color={run.color} />
        {run.name}
      </h1>
      <RunStatus run={run} />
      {run.tags.map((tag) => (
        <span key={tag} className="chip">
          {tag}
        </span>
      ))}
      <RunActions run={run} />
      <p className="meta">
        <code>{run.id}</code>
        <span>{run.owner}</span>
        <Time value={run.created} />
        {run.attempt > 0 && <span>{formatDuration(run.duration)}</span>}
        {run.attempt > 1 && <span>attempt {run.attempt}</span>}
        {run.host && (
          <span>
            on {run.host}
            {nodes > 1 && ` and ${plural(nodes - 1, "other host")}`}
          </span>
        )}
        {run.group && <span>group {run.group}</span>}
        {source && (
          <span>
            forked from <RunLink id={source.run} name={sourceName} />
            {source.step !== null && ` at step ${formatCount(source.step)}`}
          </span>
        )}
        {run.job?.after.slice(0, MOST_LINKS).map((id) => (
          <span key={id}>
            after <LinkById id={id} />
          </span>
        ))}
        {run.inputs.slice(0, MOST_LINKS).map((input) => (
          <span key={input.path}>
            <InputLink project={run.project} input={input} />
          </span>
        ))}
      </p>
    </header>
  );
}
