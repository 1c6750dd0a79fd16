import type { Run } from "@/api/types";
import { formatCount } from "@/shared/format/numbers";
import { RunLink } from "@/shared/runs/labels";
import { useRunLabel } from "@/shared/runs/queries";

export function LinkById({ id }: { id: string }) {
  const label = useRunLabel(id);
  return <RunLink id={id} name={label?.name} color={label?.color} />;
}

/** The selector stands beside the step, which is known only once the job has started. */
export function InputLink({ input: { path, ref, run, step, checkpoint } }: { input: Run["inputs"][number] }) {
  const selector = run && ref.startsWith(`${run}:`) ? ref.slice(run.length + 1) : ref;
  const isPlain = selector !== checkpoint && !selector.startsWith("step:");
  const parts = [(isPlain || step === null) && selector, step !== null && `step ${formatCount(step)}`];
  return (
    <>
      <code>{path}</code> from {run && <LinkById id={run} />} ({parts.filter(Boolean).join(", ")})
    </>
  );
}
