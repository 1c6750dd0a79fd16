const STAGES = ["train", "val", "eval", "test"];
const NATURAL = new Intl.Collator("en", { numeric: true });

/** Whether the series describes the host instead of the training. */
export const isSystem = (name: string) => name.startsWith("system/");

function stageOf(name: string): number {
  const found = STAGES.findIndex((prefix) => name.startsWith(prefix));
  return found < 0 ? STAGES.length + Number(isSystem(name)) : found;
}

/** Metric names by the stage of training that their prefix names, then as a person would count. */
export function orderNames(names: Iterable<string>): string[] {
  return Array.from(names, (name) => ({ name, stage: stageOf(name) }))
    .sort((a, b) => a.stage - b.stage || NATURAL.compare(a.name, b.name))
    .map(({ name }) => name);
}

export const prefixOf = (name: string) => name.slice(0, name.indexOf("/") + 1);

/** Ordered names by their prefix, with its slash. Those without one come right after the stages of training. */
export function sectionsOf(names: string[]): [prefix: string, names: string[]][] {
  const sections = new Map<string, string[]>();
  for (const name of names) {
    const prefix = prefixOf(name);
    if (!sections.get(prefix)?.push(name)) sections.set(prefix, [name]);
  }
  const rank = (prefix: string) => (prefix ? stageOf(prefix) : STAGES.length - 0.5);
  return [...sections].sort(([a], [b]) => rank(a) - rank(b));
}
