import { useState } from "react";
import { Link } from "wouter";
import { hasStatus } from "@/api/client";
import type { Sweep } from "@/api/types";
import { comparePath, projectPath, sweepsPath } from "@/shared/addresses";
import { formatDuration } from "@/shared/format/numbers";
import { useRights } from "@/shared/rights";
import { Dialog } from "@/shared/ui/Dialog";
import { Notice, Waiting } from "@/shared/ui/states";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";
import { SweepStatus } from "./labels";
import { BestPanel, ProgressPanel, SpacePanel } from "./panels";
import { useCancelSweep, useSweep } from "./queries";
import { TrialsPanel } from "./TrialsPanel";

export function SweepPage({ id }: { id: string }) {
  const query = useSweep(id);
  const sweep = hasStatus(query.error, 404) ? undefined : query.data;
  useTitle(sweep?.name ?? "Sweep");
  if (!sweep) return <Waiting query={query} />;
  return (
    <>
      <Header sweep={sweep} />
      {sweep.warnings.map((warning) => (
        <Notice key={warning} kind="warning">
          {warning}
        </Notice>
      ))}
      <div className="sweep-panels">
        <BestPanel sweep={sweep} />
        <ProgressPanel sweep={sweep} />
        <SpacePanel sweep={sweep} />
      </div>
      <TrialsPanel sweep={sweep} />
    </>
  );
}

function Header({ sweep }: { sweep: Sweep }) {
  const [asking, setAsking] = useState(false);
  const { filter, metric, mode } = sweep;
  const rights = useRights().in(sweep.project);
  const sort = `${mode === "max" ? "-" : ""}${mode}(${JSON.stringify(metric)})`;
  return (
    <header className="page-header run-header">
      <Link href={projectPath(sweep.project)} className="crumb">
        {sweep.project}
      </Link>
      <Link href={sweepsPath(sweep.project)} className="crumb">
        Sweeps
      </Link>
      <h1>{sweep.name}</h1>
      <SweepStatus sweep={sweep} />
      <div className="actions">
        <Link href={`${projectPath(sweep.project)}?${new URLSearchParams({ filter, sort })}`} className="button">
          Runs and charts
        </Link>
        <Link
          href={`${comparePath(sweep.project)}?${new URLSearchParams({ filter, metric, mode })}`}
          className="button"
        >
          Compare
        </Link>
        {!sweep.ended && !sweep.cancel_requested && rights.submit && rights.owns(sweep) && (
          <button type="button" className="button" onClick={() => setAsking(true)}>
            Cancel sweep
          </button>
        )}
      </div>
      <p className="meta">
        <code>{sweep.id}</code>
        <span>{sweep.owner}</span>
        <Time value={sweep.created} />
        {sweep.ended && <span>{formatDuration((Date.parse(sweep.ended) - Date.parse(sweep.created)) / 1000)}</span>}
      </p>
      {asking && <CancelDialog sweep={sweep} onClose={() => setAsking(false)} />}
    </header>
  );
}

function CancelDialog({ sweep, onClose }: { sweep: Sweep; onClose: () => void }) {
  const cancel = useCancelSweep(sweep.id);
  return (
    <Dialog
      title={`Cancel ${sweep.name}?`}
      action="Yes, cancel it"
      danger
      request={cancel}
      onSubmit={() => cancel.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>
        No more trials are made. Those that are running get their grace to save, and all keep their checkpoints. The
        sweep cannot be resumed.
      </p>
    </Dialog>
  );
}
