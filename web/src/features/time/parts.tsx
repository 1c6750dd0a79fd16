/** What time is spent on, in the order in which it is listed. */
export const PARTS = {
  kept: ["kept", "Work that the run's result builds on"],
  redone: ["redone", "Work that was thrown away, because it came after the checkpoint that the run went back to"],
  stalled: ["stalled", "Alive, but making no progress"],
  setup: ["set-up", "From an attempt's start to its first step: packages, imports and the restore"],
  stopping: ["stopping", "From the last checkpoint to the exit, once it was told to stop"],
  silent: ["silent", "Waiting for a host that had gone silent"],
  unknown: ["unknown", "Work before a restart, by a script that did not say what it resumed from"],
  queued: ["queued", "Waiting for a worker"],
  idle: ["idle", "Ended, until it was resumed"],
} as const;

export type Part = keyof typeof PARTS;

export const nameOf = (part: Part) => PARTS[part][0];

export const partsIn = (amounts: Record<string, number>) =>
  (Object.keys(PARTS) as Part[]).flatMap((part) => (amounts[part] ? [[part, amounts[part]] as const] : []));

/** It rounds down, so that 100% means all. */
export const formatShare = (share: number) => `${(Math.floor(share * 1000 + 1e-6) / 10).toFixed(1)}%`;

export function PartKey({ part }: { part: Part }) {
  return (
    <span title={PARTS[part][1]}>
      <span className={`part-key part-${part}`} />
      {nameOf(part)}
    </span>
  );
}

export interface Piece {
  part: Part;
  size: number;
  title: string;
}

/** `width` is the share of its room that it fills. */
export function PartsBar({ label, pieces, width = 1 }: { label: string; pieces: Piece[]; width?: number }) {
  const total = pieces.reduce((sum, { size }) => sum + size, 0);
  return (
    <div className="parts-bar" role="img" aria-label={label} style={{ width: `${width * 100}%` }}>
      {pieces.map(({ part, size, title }, index) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: a piece is nothing but its place
        <span key={index} className={`part-${part}`} style={{ flexGrow: (1000 * size) / total }} title={title} />
      ))}
    </div>
  );
}
