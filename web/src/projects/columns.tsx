import { type ColumnDef, tableFeatures } from "@tanstack/react-table";
import type { ReactNode } from "react";
import type { Run } from "../api/types";
import { isSystem, orderNames } from "../charts/order";
import { formatDuration, formatValue } from "../format/numbers";
import { differingKeys, flattenConfig } from "../runs/config";
import { RunLink, RunStatus } from "../runs/labels";
import { matching } from "../ui/Search";
import { Time } from "../ui/Time";

export interface Row {
  run: Run;
  config: Map<string, string>;
}

interface Meta {
  label: string;
  /** What kind of column it is, shown above the label. */
  kind?: string;
  width: number;
  numeric?: boolean;
  render: (row: Row) => ReactNode;
}

export const features = tableFeatures({ columnMeta: {} as Meta });
export type Column = ColumnDef<typeof features, Row>;

const MOST_OF_A_KIND = 20;

const column = (meta: Meta): Column => ({ id: `${meta.kind ?? "run"}:${meta.label}`, meta });

const widthFor = (narrowest: number, characters: number) => Math.min(260, Math.max(narrowest, 26 + 7.4 * characters));

const FIXED = [
  column({ label: "Name", width: 220, render: ({ run }) => <RunLink id={run.id} name={run.name} color={run.color} /> }),
  column({ label: "Status", width: 110, render: ({ run }) => <RunStatus run={run} /> }),
  column({ label: "Created", width: 150, render: ({ run }) => <Time value={run.created} /> }),
  column({
    label: "Duration",
    width: 90,
    numeric: true,
    render: ({ run }) => run.attempt > 0 && formatDuration(run.duration),
  }),
];

function configColumn(key: string, rows: Row[]): Column {
  const values = rows.map(({ config }) => config.get(key) ?? "");
  return column({
    label: key,
    kind: "config",
    width: widthFor(
      72,
      values.reduce((longest, value) => Math.max(longest, value.length), key.length),
    ),
    numeric: values.every((value) => !Number.isNaN(Number(value))),
    render: ({ config }) => <span title={config.get(key)}>{config.get(key)}</span>,
  });
}

function metricColumn(name: string): Column {
  return column({
    label: name,
    kind: "last value",
    width: widthFor(92, name.length),
    numeric: true,
    render: ({ run }) => {
      const summary = Object.hasOwn(run.summary, name) && run.summary[name];
      return summary && <span title={String(summary.last)}>{formatValue(summary.last)}</span>;
    },
  });
}

/** Those that a policy ranks checkpoints by come first. */
function metricNames(runs: Run[]): string[] {
  const ranked = new Set(runs.flatMap((run) => run.policy?.best.map((rule) => rule.metric) ?? []));
  const names = orderNames(new Set(runs.flatMap((run) => Object.keys(run.summary).filter((name) => !isSystem(name)))));
  return names.sort((a, b) => Number(ranked.has(b)) - Number(ranked.has(a)));
}

/** The table for these runs: the config keys on which they differ, then their metrics, narrowed by `search`. */
export function layOut(runs: Run[], search: string): { rows: Row[]; columns: Column[]; hidden: number } {
  const rows = runs.map((run) => ({ run, config: flattenConfig(run.config) }));
  const keys = matching(differingKeys(rows.map((row) => row.config)), search);
  const names = matching(metricNames(runs), search);
  const chosen = [
    ...keys.slice(0, MOST_OF_A_KIND).map((key) => configColumn(key, rows)),
    ...names.slice(0, MOST_OF_A_KIND).map(metricColumn),
  ];
  return { rows, columns: [...FIXED, ...chosen], hidden: keys.length + names.length - chosen.length };
}
