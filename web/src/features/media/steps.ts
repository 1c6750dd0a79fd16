/** The place of the last of the ascending `steps` that is at most `step`, or -1. */
export function placeOf(steps: number[], step: number) {
  let [low, high] = [0, steps.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((steps[middle] as number) <= step) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** The steps of several runs as one list, and the last of those that the most runs have. */
export function mergeSteps(lists: number[][]): { all: number[]; shared: number | undefined } {
  if (lists.length === 1) return { all: lists[0] ?? [], shared: lists[0]?.at(-1) };
  const counts = new Map<number, number>();
  for (const steps of lists) for (const step of steps) counts.set(step, (counts.get(step) ?? 0) + 1);
  const all = Array.from(Float64Array.from(counts.keys()).sort());
  let [shared, most]: [number | undefined, number] = [undefined, 0];
  for (const step of all) {
    const count = counts.get(step) ?? 0;
    if (count >= most) [shared, most] = [step, count];
  }
  return { all, shared };
}
