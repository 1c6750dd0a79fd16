/** Lays a heat map's columns out, and turns them into pixels. Nothing that holds a value is too small to be seen. */
import type { HeatMap } from "@/api/types";
import { formatValue } from "@/shared/format/numbers";
import { STEP_INCREMENTS, stepLabels, valueLabels } from "./axes";
import type { Range } from "./view";

const BINS = 64;
const LEAST_PIXELS = 2;
const LEAST_INK = 0.2;
const STRAY_BINS = 24;
/** About one value in a hundred. */
const STRAY_SHARE = 26;
/** Past this ratio between the widest column and a narrow one, values go on a logarithmic scale. */
const LOG_FROM = 30;

export interface Tick {
  at: number;
  label: string;
}

/** Places are from 0 to 1, rightwards and upwards. */
export interface Layout {
  steps: Range;
  across: (step: number) => number;
  /** The step up to which each column is drawn. */
  ends: number[];
  up: (value: number) => number;
  log: boolean;
  valueTicks: Tick[];
}

const quantile = (values: number[], part: number) =>
  values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * part)];

export function layOut(map: HeatMap, range: Range | null): Layout {
  // A column stands for the steps until the next, but a long silence stays empty.
  const usual =
    quantile(
      map.first.slice(1).map((step, index) => step - (map.first[index] ?? 0)),
      0.5,
    ) ?? 1;
  const ends = map.first.map((first, index) => {
    const [next, least] = [map.first[index + 1], (map.last[index] ?? first) + 1];
    return next !== undefined && next - first <= 3 * usual ? next : Math.max(least, first + usual);
  });
  const steps: Range = range ? [range[0], range[1] + 1] : [map.first[0] ?? 0, ends.at(-1) ?? 1];
  return { steps, ends, across: (step) => (step - steps[0]) / (steps[1] - steps[0]), ...valueScale(map) };
}

/** Where a column's last bin is drawn to. One that starts at the greatest value, as a whole number's does, is drawn whole. */
function topOf({ min, max, exponent }: HeatMap, column: number): number | null {
  const [high = null, unit] = [max[column], 2 ** (exponent[column] ?? 0)];
  return high !== null && high !== min[column] && high % unit === 0 ? Math.min(high + unit, Number.MAX_VALUE) : high;
}

function valueScale(map: HeatMap): Pick<Layout, "up" | "log" | "valueTicks"> {
  const [min, max] = [map.min, map.max.map((_, column) => topOf(map, column))];
  const [lows, highs] = [min.filter((value) => value !== null), max.filter((value) => value !== null)];
  const [low, high] = [Math.min(...lows), Math.max(...highs)];
  if (!(low < high)) {
    return { up: () => 0.5, log: false, valueTicks: lows.length ? [{ at: 0.5, label: formatValue(low) }] : [] };
  }
  const size = Math.max(-low, high);
  const reaches = lows.map((value, index) => Math.max(-value, highs[index] ?? 0)).filter((reach) => reach > 0);
  const narrow = quantile(reaches, 0.1) ?? size;
  const log = size > LOG_FROM * narrow;
  const linearTo = Math.max(narrow / 4, 1e-300);
  const bend = (value: number) =>
    log ? Math.sign(value) * (Math.log(Math.abs(value) / 2 + linearTo / 2) - Math.log(linearTo / 2)) : value / size;
  const [bottom, top] = [bend(low), bend(high)];
  const up = (value: number) => (top > bottom ? (bend(value) - bottom) / (top - bottom) : 0.5);
  const ticks = log ? powerTicks(linearTo, size) : evenTicks(low, high);
  const inside = ticks.filter((tick) => tick >= low && tick <= high);
  const shown = inside.length > 1 ? inside : [low, high];
  const labels = log ? shown.map((tick) => formatValue(tick, 2)) : valueLabels(shown);
  const valueTicks: Tick[] = [];
  shown.forEach((tick, index) => {
    const at = up(tick);
    if (valueTicks.every((other) => Math.abs(other.at - at) > 0.13))
      valueTicks.push({ at, label: labels[index] ?? "" });
  });
  return { up, log, valueTicks };
}

/** The most telling come first, since those that have no room are left out. */
function powerTicks(from: number, to: number): number[] {
  const [least, most] = [Math.ceil(Math.log10(from)), Math.floor(Math.log10(to))];
  const powers = Array.from({ length: Math.max(0, most - least + 1) }, (_, index) => Number(`1e${most - index}`));
  return [0, ...powers.flatMap((power) => [power, -power])];
}

function evenTicks(low: number, high: number): number[] {
  const least = high / 5 - low / 5;
  const power = 10 ** Math.floor(Math.log10(least));
  const apart = power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
  return Array.from({ length: 6 }, (_, index) => (Math.ceil(low / apart) + index) * apart + 0);
}

export function stepTicks({ steps: [from, to], across }: Layout, room: number): Tick[] {
  const apart = STEP_INCREMENTS.find((increment) => (to - from) / increment <= room) ?? to - from;
  const ticks = Array.from(
    { length: Math.ceil(room) + 1 },
    (_, index) => (Math.ceil(from / apart) + index) * apart + 0,
  );
  const inside = ticks.filter((tick) => tick < to);
  return stepLabels(inside).map((label, index) => ({ label, at: across(inside[index] ?? 0) }));
}

/** The pixels from one place to another, and at least `LEAST_PIXELS` of them. */
export function pixelSpan(from: number, to: number, size: number): [number, number] {
  const first = Math.max(0, Math.min(Math.round(from * size), size - LEAST_PIXELS));
  return [first, Math.min(size, Math.max(Math.round(to * size), first + LEAST_PIXELS))];
}

/** The values that lie far from all others of their column. They are so few that their ink would be missed. */
export function straysOf(map: HeatMap): { column: number; value: number }[] {
  const shares = atob(map.shares);
  return map.first.flatMap((_, column) => {
    const share = (bin: number) => shares.charCodeAt(column * BINS + bin);
    const used = Array.from({ length: BINS }, (_, bin) => bin).filter(share);
    const ends = [
      [used[0], used[1], map.min[column]],
      [used.at(-1), used.at(-2), map.max[column]],
    ] as const;
    return ends.flatMap(([bin = 0, next = bin, value]) =>
      typeof value === "number" && Math.abs(next - bin) >= STRAY_BINS && share(bin) <= STRAY_SHARE
        ? [{ column, value }]
        : [],
    );
  });
}

/** An image whose opacity is each column's density against its own densest. Where columns meet, the denser wins. */
export function inkOf(map: HeatMap, layout: Layout, width: number, height: number): ImageData {
  const image = new ImageData(width, height);
  const shares = atob(map.shares);
  const density = new Float64Array(height);
  map.first.forEach((first, column) => {
    const [low, high] = [map.min[column], topOf(map, column)];
    if (typeof low !== "number" || typeof high !== "number") return;
    const [base, unit] = [map.base[column] ?? 0, 2 ** (map.exponent[column] ?? 0)];
    const edge = (bin: number, least = low, most = high) =>
      layout.up(Math.max(least, Math.min(most, (base + bin) * unit)));
    const whole = (bin: number) => edge(bin, -Number.MAX_VALUE, Number.MAX_VALUE);
    density.fill(0);
    for (let bin = 0; bin < BINS; bin++) {
      const share = shares.charCodeAt(column * BINS + bin) ** 2;
      if (!share) continue;
      const [from, to] = pixelSpan(edge(bin), edge(bin + 1), height);
      const each = share / Math.max(1, (whole(bin + 1) - whole(bin)) * height);
      for (let row = from; row < to; row++) density[row] = Math.max(density[row] ?? 0, each);
    }
    const densest = Math.max(...density);
    const [left, right] = pixelSpan(layout.across(first), layout.across(layout.ends[column] ?? first), width);
    density.forEach((value, row) => {
      if (!value) return;
      const ink = 255 * (LEAST_INK + (1 - LEAST_INK) * (value / densest) ** 0.8);
      for (let x = left; x < right; x++) {
        const at = 4 * ((height - 1 - row) * width + x) + 3;
        image.data[at] = Math.max(image.data[at] ?? 0, ink);
      }
    });
  });
  return image;
}
