const STAGES = ["train", "val", "eval", "test"];
const NATURAL = new Intl.Collator("en", { numeric: true });

/** Whether the series describes the host instead of the training. */
export const isSystem = (name: string) => name.startsWith("system/");

/** Metric names by the stage of training that their prefix names, then as a person would count. */
export function orderNames(names: Iterable<string>): string[] {
  const stage = (name: string) => {
    const found = STAGES.findIndex((prefix) => name.startsWith(prefix));
    return found < 0 ? STAGES.length + Number(isSystem(name)) : found;
  };
  return [...names].sort((a, b) => stage(a) - stage(b) || NATURAL.compare(a, b));
}
