/** A chart of several series is drawn as one of a single series, with a line for each run and name. */

import type { ChartSeries } from "@/api/types";
import { PALETTE_SIZE } from "@/shared/runs/color";
import type { Line } from "./curves";

const DASHES = [undefined, [7, 3], [1.5, 3], [9, 3, 1.5, 3], [14, 5], [1.5, 3, 1.5, 3, 9, 3]];

const partOf = (id: string, name: string) => `${id}\t${name}`;

/** Of one line the series differ in colour. Of several, each keeps its colour, and the series differ in their dashes. */
export const styleOf = (lines: Line[], index: number) =>
  lines.length === 1
    ? { color: (lines[0]?.color ?? 0) + index, dash: DASHES[Math.floor(index / PALETTE_SIZE)] }
    : { color: undefined, dash: DASHES[index % DASHES.length] };

export const linesByName = (lines: Line[], names: string[]): Line[] =>
  lines.flatMap((line) =>
    names.map((name, index) => {
      const { color = line.color, dash } = styleOf(lines, index);
      const label = lines.length === 1 ? name : `${name} · ${line.label}`;
      return { key: partOf(line.key, name), label, color, dash, runs: line.runs.map((run) => partOf(run, name)) };
    }),
  );

export const seriesByName = (series: ChartSeries[]) =>
  series.map((one) => ({ ...one, run: partOf(one.run, one.name) }));
