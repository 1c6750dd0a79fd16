import { formatBytes, formatCount, formatDuration, formatValue } from "@/shared/format/numbers";
import { isSystem } from "@/shared/metrics";
import type { Axis } from "./view";

export type Unit = "bytes" | "percent" | "watts" | undefined;

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const unitOf = (name: string): Unit =>
  isSystem(name) ? (["bytes", "percent", "watts"] as const).find((unit) => name.endsWith(unit)) : undefined;

export function formatIn(unit: Unit, value: number, digits = 4): string {
  if (!unit || !Number.isFinite(value)) return formatValue(value, digits);
  return unit === "bytes" ? formatBytes(value) : `${formatValue(value, 3)}${unit === "percent" ? "%" : " W"}`;
}

export function formatX(axis: Axis, x: number): string {
  if (axis === "step") return formatCount(Math.round(x));
  if (axis === "time") return MOMENT.format(x * 1000);
  if (axis === "elapsed") return formatDuration(x);
  return Number.isSafeInteger(x) ? formatCount(x) : formatValue(x, 6);
}

/** Exact, and without the parts that are zero: 1h 30m. */
export function elapsedLabel(seconds: number): string {
  const size = Number(Math.abs(seconds).toFixed(3));
  const parts = { d: size / 86_400, h: (size % 86_400) / 3600, m: (size % 3600) / 60 };
  const words = Object.entries(parts).flatMap(([sign, part]) => (part >= 1 ? [`${Math.floor(part)}${sign}`] : []));
  if (size % 60) words.push(`${Number((size % 60).toFixed(3))}s`);
  return `${seconds < 0 ? "-" : ""}${words.join(" ") || 0}`;
}
