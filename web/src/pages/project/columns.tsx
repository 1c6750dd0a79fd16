import type { ReactNode } from "react";
import { isBigInteger } from "@/api/json";
import type { Fields, TableRow } from "@/api/types";
import { configOperand, metricOperand, type Statistic, summaryOperand } from "@/features/filter/operands";
import { formatDuration, formatSetting, formatValue } from "@/shared/format/numbers";
import { isSystem, orderNames } from "@/shared/metrics";
import { configText, own } from "@/shared/runs/config";
import { RunStatus } from "@/shared/runs/labels";
import { Time } from "@/shared/ui/Time";
import { Tags } from "./Tags";

export interface Column {
  /** As in the address: `status`, `config:lr`, `summary:test.acc` or `max:val/acc`. */
  id: string;
  label: string;
  kind?: "config" | "summary" | Statistic;
  width: number;
  numeric?: boolean;
  /** What sorts by it, if anything does. */
  operand?: string;
  render: (row: TableRow) => ReactNode;
}

const MOST_CONFIG = 20;
const MOST_METRICS = 12;
export const MOST_COLUMNS = 60;

const FIXED: Column[] = [
  { id: "status", label: "Status", width: 100, operand: "status", render: (row) => <RunStatus run={row} /> },
  { id: "tags", label: "Tags", width: 160, render: (row) => <Tags tags={row.tags} /> },
  { id: "group", label: "Group", width: 120, operand: "group", render: (row) => row.group },
  { id: "owner", label: "Owner", width: 100, operand: "owner", render: (row) => row.owner },
  { id: "created", label: "Created", width: 140, operand: "created", render: (row) => <Time value={row.created} /> },
  {
    id: "duration",
    label: "Duration",
    width: 84,
    numeric: true,
    operand: "duration",
    render: (row) => row.attempt > 0 && formatDuration(row.duration),
  },
];

/** A number of many digits, rounded. */
const briefly = (value: unknown) => (typeof value === "number" && `${value}`.length > 11 ? formatSetting(value) : null);

const widthFor = (narrowest: number, characters: number) => Math.min(220, Math.max(narrowest, 36 + 7 * characters));

function configColumn(key: string, values: unknown[]): Column {
  return {
    id: `config:${key}`,
    label: key,
    kind: "config",
    width: widthFor(
      68,
      Math.max(key.length, ...values.map((value) => (briefly(value) ?? configText(value)).length - 1)),
    ),
    numeric:
      values.length > 0 && values.every((value) => typeof value === "number" || isBigInteger(value) || value === null),
    operand: configOperand(key),
    render: (row) => {
      const value = own(row.config, key);
      const text = value === undefined ? "" : configText(value).slice(0, 500);
      return <span title={text}>{briefly(value) ?? text}</span>;
    },
  };
}

function metricColumn(statistic: Statistic, name: string): Column {
  return {
    id: `${statistic}:${name}`,
    label: name,
    kind: statistic,
    width: widthFor(88, name.length),
    numeric: true,
    operand: metricOperand(statistic, name),
    render: (row) => {
      const value = own(row.summary, name)?.[statistic];
      return value !== undefined && <span title={String(value)}>{formatValue(value)}</span>;
    },
  };
}

function summaryColumn(key: string): Column {
  return {
    id: `summary:${key}`,
    label: key,
    kind: "summary",
    width: widthFor(88, key.length),
    numeric: true,
    operand: summaryOperand(key),
    render: (row) => {
      const value = own(row.results, key);
      const text = value === undefined ? "" : configText(value).slice(0, 500);
      return <span title={text}>{typeof value === "number" ? formatValue(value) : text}</span>;
    },
  };
}

/** What the policies rank by, then the summary values, the config, then the other metrics. */
export function defaultIds(fields: Fields | undefined, onlyDiffering: boolean): string[] {
  const ranked = (fields?.ranked ?? []).filter(({ metric }) => fields?.metrics.includes(metric));
  const keys = (fields?.config ?? []).filter(({ differs }) => differs || !onlyDiffering);
  const isLeft = (name: string) => !isSystem(name) && !ranked.some(({ metric }) => metric === name);
  const results = new Set(fields?.results);
  const others = (fields?.metrics ?? []).filter(
    (name) => isLeft(name) && !results.has(name) && own(fields?.definitions ?? {}, name)?.summary !== "none",
  );
  // Every run has a series' last, min and max, also one from before the script defined it.
  const resultId = (key: string) => {
    const statistic = own(fields?.definitions ?? {}, key)?.summary ?? "";
    return `${["last", "min", "max"].includes(statistic) ? statistic : "summary"}:${key}`;
  };
  return [
    "status",
    ...ranked.slice(0, MOST_METRICS).map(({ metric, mode }) => `${mode}:${metric}`),
    ...[...results].filter(isLeft).slice(0, MOST_METRICS).map(resultId),
    ...keys.slice(0, MOST_CONFIG).map(({ key }) => `config:${key}`),
    ...(fields?.tags.length ? ["tags"] : []),
    ...orderNames(others.slice(0, 500))
      .slice(0, MOST_METRICS)
      .map((name) => `last:${name}`),
    "created",
    "duration",
  ];
}

/** Every column that could be chosen, with the text to find it by. */
export function* choices(fields: Fields | undefined): Generator<{ id: string; label: string; kind?: string }> {
  yield* FIXED;
  for (const { key } of fields?.config ?? []) yield { id: `config:${key}`, label: key, kind: "config" };
  for (const label of fields?.results ?? []) yield { id: `summary:${label}`, label, kind: "summary" };
  for (const label of fields?.metrics ?? []) {
    for (const kind of ["last", "min", "max"]) yield { id: `${kind}:${label}`, label, kind };
  }
}

export function columnsOf(ids: string[], fields: Fields | undefined, onlyDiffering: boolean): Column[] {
  return [...new Set(ids)].slice(0, MOST_COLUMNS).flatMap((id) => {
    const [, kind, name] = /^(config|summary|last|min|max):(.+)$/s.exec(id) ?? [];
    if (!name) return FIXED.filter((column) => column.id === id);
    if (kind === "summary") return summaryColumn(name);
    if (kind !== "config") return metricColumn(kind as Statistic, name);
    const field = fields?.config.find(({ key }) => key === name);
    return onlyDiffering && field && !field.differs ? [] : configColumn(name, field?.values ?? []);
  });
}
