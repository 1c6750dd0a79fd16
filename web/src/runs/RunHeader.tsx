import { useState } from "react";
import { Link } from "wouter";
import type { Run } from "../api/types";
import { projectPath } from "../app/addresses";
import { formatCount, formatDuration } from "../format/numbers";
import { Time } from "../ui/Time";
import { RunLink, RunStatus, Swatch } from "./labels";
import { isActive, useCancel } from "./queries";

export function RunHeader({ run }: { run: Run }) {
  const source = run.forked_from;
  return (
    <header className="page-header">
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
      <p className="meta">
        {source && (
          <span>
            forked from <RunLink id={source.run} />
            {source.step !== null && ` at step ${formatCount(source.step)}`}
          </span>
        )}
        {run.group && <span>group {run.group}</span>}
        <span>{run.owner}</span>
        <Time value={run.created} />
        {run.attempt > 0 && <span>{formatDuration(run.duration)}</span>}
        <code>{run.id}</code>
      </p>
      {isActive(run) && !run.cancel_requested && <CancelButton id={run.id} />}
    </header>
  );
}

function CancelButton({ id }: { id: string }) {
  const cancel = useCancel(id);
  const [asking, setAsking] = useState(false);
  return (
    <span className="actions">
      {cancel.error && <span role="alert">{cancel.error.message}</span>}
      {asking && (
        <button type="button" className="button danger" disabled={cancel.isPending} onClick={() => cancel.mutate()}>
          Yes, cancel it
        </button>
      )}
      <button type="button" className="button" onClick={() => setAsking(!asking)}>
        {asking ? "Keep it" : "Cancel run"}
      </button>
    </span>
  );
}
