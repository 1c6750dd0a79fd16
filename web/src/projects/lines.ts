import type { TableRow } from "../api/types";
import type { Line } from "../charts/OverlayPanel";
import { PALETTE_SIZE } from "../runs/color";
import { configText } from "../runs/config";

/** Empty for a line each, `seed`, `group`, or `config:KEY`. */
export type Grouping = string;

const valueText = (row: TableRow, key: string) => (Object.hasOwn(row.config, key) ? configText(row.config[key]) : "–");

/** `keys` are the config keys that the rows carry, from which groups of seeds get their labels. */
export function linesOf(rows: TableRow[], grouping: Grouping, keys: string[]): Line[] {
  const key = grouping.replace(/^config:/, "");
  const groupOf = (row: TableRow) => {
    if (grouping === "seed") return row.cohort;
    if (grouping === "group") return row.group === null ? row.id : `group ${row.group}`;
    return grouping ? `${key}=${valueText(row, key)}` : row.id;
  };
  const groups = new Map<string, TableRow[]>();
  for (const row of rows) groups.set(groupOf(row), [...(groups.get(groupOf(row)) ?? []), row]);

  const varies = (some: TableRow[], name: string) => new Set(some.map((row) => valueText(row, name))).size > 1;
  const telling = keys.filter((name) => varies(rows, name) && ![...groups.values()].some((g) => varies(g, name)));
  const taken = new Set<number>();
  return [...groups].map(([id, members]) => {
    const oldest = members.reduce((a, b) => (a.created <= b.created ? a : b));
    const runs = members.map((row) => row.id);
    if (!grouping) return { key: id, label: oldest.name, color: oldest.color, runs };
    const settings = telling.map((name) => `${name}=${valueText(oldest, name)}`).join(", ");
    const name = grouping === "seed" ? settings : grouping === "group" ? oldest.group : id;
    // Groups of five seeds would otherwise all begin with one of two colours.
    const colors = [oldest.color, ...members.map((row) => row.color), ...Array(PALETTE_SIZE).keys()];
    const color = colors.find((candidate) => !taken.has(candidate)) ?? oldest.color;
    taken.add(color);
    return { key: id, label: `${name || oldest.name} (${runs.length})`, color, runs };
  });
}
