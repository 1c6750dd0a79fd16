import { formatValue } from "../format/numbers";

const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 15 });

export const STEP_INCREMENTS = Array.from({ length: 17 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();

export const stepLabels = (ticks: number[]) =>
  ticks.every((tick) => tick % 100 === 0) && ticks.some((tick) => Math.abs(tick) >= 10_000)
    ? ticks.map((tick) => COMPACT.format(tick))
    : ticks.map(String);

/** With the fewest digits that place each label on its tick. */
export function valueLabels(ticks: number[]): string[] {
  const tolerance = Math.abs((ticks[1] ?? 0) - (ticks[0] ?? 0)) / 100;
  const exact = (digits: number) =>
    ticks.every((tick) => Math.abs(Number(tick.toPrecision(digits)) - tick) <= tolerance);
  const digits = [3, 4, 5, 6, 8, 10].find(exact) ?? 12;
  return ticks.map((tick) => formatValue(tick, digits));
}

/** A padded range of values, which has a height even when they are all the same. */
export function valueRange(low: number | null, high: number | null): [number, number] {
  if (low === null || high === null) return [0, 1];
  const flat = high - low <= Math.abs(high) * 1e-10;
  const margin = flat ? Math.abs(high) * 0.1 || 1 : (high - low) * 0.08;
  return [low >= 0 && !flat ? Math.max(0, low - margin) : low - margin, high + margin];
}
