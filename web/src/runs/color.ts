const PALETTE_SIZE = 8;

/** The CSS variable that holds a run's colour. It depends on the id alone, so it is the same on every page. */
export function colorVariable(runId: string): string {
  let hash = 0;
  for (const character of runId) hash = (hash * 31 + character.charCodeAt(0)) % 65_521;
  return `--run-${hash % PALETTE_SIZE}`;
}
