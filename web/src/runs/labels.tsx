import { Link } from "wouter";
import type { Run, Status } from "../api/types";
import { runPath } from "../app/addresses";
import { colorVariable } from "./color";

export function Swatch({ runId }: { runId: string }) {
  return <span className="swatch" style={{ background: `var(${colorVariable(runId)})` }} />;
}

export function RunLink({ id, name = id }: { id: string; name?: string }) {
  return (
    <Link href={runPath(id)} className="run-link" title={name}>
      <Swatch runId={id} />
      {name}
    </Link>
  );
}

/** Each status has a shape as well as a colour. */
export function StatusLabel({ status, text = status }: { status: Status; text?: string }) {
  return <span className={`status ${status}`}>{text}</span>;
}

export function RunStatus({ run }: { run: Run }) {
  const stopping = run.cancel_requested && run.status === "running";
  return <StatusLabel status={run.status} text={stopping ? "stopping" : run.status} />;
}
