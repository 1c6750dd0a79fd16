import { Link } from "wouter";
import type { Run } from "@/api/types";
import { modelsPath } from "@/shared/addresses";
import { formatCount } from "@/shared/format/numbers";
import { RunLink } from "@/shared/runs/labels";
import { useRunLabel } from "@/shared/runs/queries";

export function LinkById({ id }: { id: string }) {
  const label = useRunLabel(id);
  return <RunLink id={id} name={label?.name} color={label?.color} />;
}

/** The selector stands beside the step, which is known only once the job has started. */
export function InputLink({ project, input }: { project: string; input: Run["inputs"][number] }) {
  const { path, ref, run, step, checkpoint, artifact, version } = input;
  if (artifact) {
    const asked = ref.replace(/^artifact:/, "");
    const name = typeof version === "number" ? `${artifact}:v${version}` : asked;
    return (
      <>
        <code>{path}</code> from <Link href={modelsPath(project, { version: name })}>{name}</Link>
        {name !== asked && ` (${asked.split(":").at(-1)})`}
      </>
    );
  }
  const selector = run && ref.startsWith(`${run}:`) ? ref.slice(run.length + 1) : ref;
  const isPlain = selector !== checkpoint && !selector.startsWith("step:");
  const parts = [(isPlain || step === null) && selector, step !== null && `step ${formatCount(step)}`];
  return (
    <>
      <code>{path}</code> from {run && <LinkById id={run} />} ({parts.filter(Boolean).join(", ")})
    </>
  );
}
