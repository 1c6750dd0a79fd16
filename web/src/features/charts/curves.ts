import type { ChartSeries } from "@/api/types";
import type { Range } from "./view";

/** One line of a chart. Several runs give their mean, with a band from the lowest to the highest. */
export interface Line {
  key: string;
  label: string;
  color: number;
  dash?: number[];
  runs: string[];
}

export interface Point {
  x: number;
  /** What the line passes through. It leaves a gap where this is not finite. */
  y: number;
  /** `y` before smoothing. */
  raw: number;
  /** The extremes of all the values that the point stands for. */
  min: number;
  max: number;
  count: number;
  /** The lowest step of those values. */
  step: number;
  /** Of a line of several runs: how many reach this far, and the lowest and highest of their lines. */
  band?: { runs: number; low: number; high: number };
}

export interface Curve {
  key: string;
  label: string;
  line: Line;
  points: Point[];
  /** Of a bucket, or 0 if the points are as they were logged. */
  width: number;
  /** Whether a point may stand for several values. */
  spread: boolean;
  /** The axis rises and falls, so a line from point to point would join values that lie far apart in the run. */
  scattered: boolean;
  /** The xs at which a value was not finite. */
  nonfinite: number[];
  superseded: boolean;
  /** From where to where it has values. Its first and last bucket stand for theirs from these on. */
  span: [from: number, to: number];
}

const MOST_POINTS = 1000;

function placesOf({ x, step, width, span }: ChartSeries): number[] {
  const places = x ?? (width > 1 ? step.map((start) => start + (width - 1) / 2) : step);
  return span && width ? places.map((place) => Math.min(span.last, Math.max(span.first, place))) : places;
}

export const hasPoints = ({ step, before, after }: ChartSeries) => step.length > 0 || Boolean(before && after);

function beyond(neighbour: ChartSeries["before"], step: number): Point[] {
  if (!neighbour) return [];
  const y = Number(neighbour.value);
  return [{ x: neighbour.x, y, raw: y, min: y, max: y, count: Number(Number.isFinite(y)), step }];
}

/** The index of the first point at `x` or after it. */
export function firstFrom(points: { x: number }[], x: number): number {
  let low = 0;
  let high = points.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((points[middle]?.x ?? x) < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nearest<T extends { x: number }>(points: T[], x: number): T | undefined {
  const index = firstFrom(points, x);
  const before = points[index - 1];
  const after = points[index];
  return before && (!after || x - before.x < after.x - x) ? before : after;
}

/**
 * Fits a straight line around each point, to the values within `reach` of it. Weights go by distance and by the
 * number of values, so neither gaps nor bucket widths pull the result, and it does not lag as a moving average does.
 */
function smooth(points: Point[], reach: number) {
  const finite = points.filter((point) => point.count > 0);
  let start = 0;
  for (const point of finite) {
    while ((finite[start]?.x ?? point.x) < point.x - reach) start++;
    let total = 0;
    let sumU = 0;
    let sumUU = 0;
    let sumY = 0;
    let sumUY = 0;
    let low = point.raw;
    let high = point.raw;
    for (let index = start; index < finite.length; index++) {
      const other = finite[index] as Point;
      const u = (other.x - point.x) / reach;
      if (u > 1) break;
      const weight = other.count * (1 - u * u) * (1 - u * u);
      total += weight;
      sumU += weight * u;
      sumUU += weight * u * u;
      sumY += weight * other.raw;
      sumUY += weight * u * other.raw;
      if (other.raw < low) low = other.raw;
      if (other.raw > high) high = other.raw;
    }
    const spread = total * sumUU - sumU * sumU;
    const fitted = spread > 1e-9 * total * total ? (sumUU * sumY - sumU * sumUY) / spread : sumY / total;
    if (Number.isFinite(fitted)) point.y = Math.min(high, Math.max(low, fitted));
  }
}

/** An axis such as the epoch stands still for many steps. Their values make one point, as a bucket's do. */
function joinEqual(points: Point[]): Point[] {
  const joined: Point[] = [];
  for (const point of points) {
    const last = joined.at(-1);
    if (last?.x !== point.x) joined.push(point);
    else if (!last.count) joined[joined.length - 1] = { ...point, step: last.step };
    else if (point.count) {
      last.count += point.count;
      const share = point.count / last.count;
      last.y = last.raw = last.raw * (1 - share) + point.raw * share;
      last.min = Math.min(last.min, point.min);
      last.max = Math.max(last.max, point.max);
    }
  }
  return joined;
}

function curveOf(line: Line, series: ChartSeries, reach: number, whole?: ChartSeries): Curve {
  const places = placesOf(series);
  const each = places.map((x, index) => {
    const raw = Number(series.mean[index]);
    const min = Number(series.min[index]);
    const max = Number(series.max[index]);
    return { x, y: raw, raw, min, max, count: series.count[index] ?? 0, step: series.step[index] ?? 0 };
  });
  const points = series.x && series.monotonic ? joinEqual(each) : each;
  const spread = series.width > 0 || points.length < each.length;
  points.unshift(...beyond(series.before, Number.NEGATIVE_INFINITY));
  points.push(...beyond(series.after, Number.POSITIVE_INFINITY));
  // Dots have no shade behind them, so smoothing would hide their spikes.
  const smooths = reach > 0 && (series.monotonic || series.width > 0);
  if (smooths && whole) {
    const smoothed = curveOf(line, whole, reach);
    for (const point of points) {
      const y = point.count ? heightAt(smoothed, point.x, "y") : Number.NaN;
      if (Number.isFinite(y)) point.y = y;
    }
  } else if (smooths) smooth(points, reach);
  const attempt = series.superseded_attempt;
  return {
    key: attempt === null ? line.key : `${series.run} ${attempt}`,
    label:
      attempt === null ? line.label : `${line.label}, ${attempt ? `attempt ${attempt}` : "inherited"} (superseded)`,
    line,
    points,
    width: series.width,
    spread,
    scattered: !series.monotonic,
    nonfinite: places.filter((_, index) => series.nonfinite[index]),
    superseded: attempt !== null,
    span: [series.before?.x ?? series.span?.first ?? 0, series.after?.x ?? series.span?.last ?? 0],
  };
}

/** The curve's height at `x`, between its points if need be. NaN before its start, after its end and in its gaps. */
function heightAt({ points, span }: Curve, x: number, column: "y" | "raw"): number {
  if (x < span[0] || x > span[1]) return Number.NaN;
  let index = firstFrom(points, x);
  const before = points[index - 1];
  const after = points[index];
  if (after?.x !== x) {
    if (!before || !after) return (before ?? after)?.[column] ?? Number.NaN;
    if (!before.count || !after.count) return Number.NaN;
    const part = (x - before.x) / (after.x - before.x);
    return before[column] * (1 - part) + after[column] * part;
  }
  let sum = 0;
  let count = 0;
  for (let point = points[index]; point?.x === x; point = points[++index]) {
    if (point.count === 0) continue;
    sum += point[column];
    count++;
  }
  return sum / count;
}

const meanOf = (values: number[]) =>
  values.length ? values.reduce((sum, value) => sum + value / values.length, 0) : Number.NaN;

/** Each run counts once wherever it reaches, however often it logs, and is never continued past its ends. */
function combined(line: Line, curves: Curve[], range: Range | null, most: number): Curve {
  // Beyond the range, each run has only its nearest point, so the mean is taken at the range's own ends.
  const [from, to] = range ?? [Number.NEGATIVE_INFINITY, Number.POSITIVE_INFINITY];
  const xs = curves.flatMap((curve) => curve.points.map((point) => Math.min(to, Math.max(from, point.x))));
  const all = Float64Array.from(new Set(xs)).sort();
  const stride = Math.ceil(all.length / most);
  const places = [...all].filter((_, index) => index % stride === 0 || index === all.length - 1);
  const points = places.map((x): Point => {
    const heights = (column: "y" | "raw") => curves.map((curve) => heightAt(curve, x, column)).filter(Number.isFinite);
    const [ys, raws] = [heights("y"), heights("raw")];
    const band = { runs: ys.length, low: Math.min(...ys), high: Math.max(...ys) };
    const [min, max] = [Math.min(...raws), Math.max(...raws)];
    return { x, y: meanOf(ys), raw: meanOf(raws), min, max, count: ys.length, step: x, band };
  });
  for (const curve of curves) {
    for (const { x, min, max, count } of curve.points) {
      const point = count > 0 && x >= from && x <= to && nearest(points, x);
      if (!point) continue;
      point.min = Math.min(point.min, min);
      point.max = Math.max(point.max, max);
    }
  }
  const width = Math.max(...curves.map((curve) => curve.width));
  const nonfinite = curves.flatMap((curve) => curve.nonfinite);
  return {
    key: line.key,
    label: line.label,
    line,
    points,
    width,
    spread: curves.some((curve) => curve.spread),
    scattered: false,
    nonfinite,
    superseded: false,
    span: [all[0] ?? 0, all.at(-1) ?? 0],
  };
}

/** `reach` is how far smoothing looks to either side, in the units of x. It smooths the `whole` series, if given. */
export function curvesOf(
  lines: Line[],
  series: ChartSeries[],
  reach: number,
  range: Range | null = null,
  most = MOST_POINTS,
  whole: ChartSeries[] = [],
): Curve[] {
  const keyOf = ({ run, superseded_attempt }: ChartSeries) => `${run} ${superseded_attempt}`;
  const unzoomed = new Map(whole.map((one) => [keyOf(one), one]));
  return lines.flatMap((line) => {
    const runs = new Set(line.runs);
    const curves = series
      .filter((one) => runs.has(one.run) && hasPoints(one))
      .map((one) => curveOf(line, one, reach, unzoomed.get(keyOf(one))));
    const live = curves.filter((curve) => !curve.superseded);
    const tails = curves.filter((curve) => curve.superseded);
    return [...(runs.size > 1 && live.length ? [combined(line, live, range, most)] : live), ...tails];
  });
}
