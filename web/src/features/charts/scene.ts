import type { ChartSeries } from "@/api/types";
import { valueRange } from "./axes";
import { type Curve, curvesOf, type Line } from "./curves";
import type { Unit } from "./units";
import { type Axis, isMetric, type Range, usableRange } from "./view";

/** Something that happened to a run. */
export interface Mark {
  kind: "checkpoint" | "resume" | "mishap";
  label: string;
  step: number | null;
  /** Seconds since 1970. */
  time: number;
}

export interface Scale {
  /** The ends of the axis: in multiples of `factor`, or as powers of ten if `log`. */
  ends: [number, number];
  /** Not 1 for values so large or small that the arithmetic of an axis would fail on them. */
  factor: number;
  log: boolean;
  /** 0 at one end of the axis and 1 at the other. Not finite for a value that has no place on it. */
  place: (value: number) => number;
}

/** All that a plot draws, at any size. */
export interface Scene {
  axis: Axis;
  range: Range;
  unit: Unit;
  curves: Curve[];
  marks: (Mark & { x: number })[];
  smoothed: boolean;
  x: Scale;
  y: Scale;
}

export interface SceneParts {
  name: string;
  unit: Unit;
  lines: Line[];
  series: ChartSeries[];
  /** The same series without the zoom. */
  whole?: ChartSeries[];
  marks: Mark[];
  axis: Axis;
  range: Range | null;
  smoothing: number;
  log: boolean;
}

function factorFor(low: number, high: number): number {
  const largest = Math.max(Math.abs(low), Math.abs(high));
  const extreme = Number.isFinite(largest) && (largest > 1e12 || (largest > 0 && largest < 1e-4));
  return extreme ? 10 ** Math.max(-307, Math.floor(Math.log10(largest))) : 1;
}

function scaleOf(ends: [number, number], factor: number, log = false): Scale {
  const [from, to] = ends;
  return { ends, factor, log, place: (value) => ((log ? Math.log10(value) : value / factor) - from) / (to - from) };
}

function extentOf(axis: Axis, series: ChartSeries[]): Range {
  const ends = series.flatMap(({ x, step, width }) => {
    const starts = x ?? step;
    const reach = isMetric(axis) ? 0 : axis === "step" ? Math.max(0, width - 1) : width;
    return [...starts.slice(0, 1), ...starts.slice(-1).map((start) => start + reach)];
  });
  const [from, to] = ends.length ? [Math.min(...ends), Math.max(...ends)] : [0, 1];
  const margin = isMetric(axis) ? Math.abs(to) * 0.1 || 1 : 1;
  return usableRange(axis, [from, to]) ?? usableRange(axis, [from - margin, to + margin]) ?? [0, 1];
}

function valueScale(curves: Curve[], [from, to]: Range, unit: Unit, log: boolean): Scale {
  let [low, high] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  const include = (value: number) => {
    if (!Number.isFinite(value) || (log && value <= 0)) return;
    if (value < low) low = value;
    if (value > high) high = value;
  };
  for (const { points, width } of curves) {
    for (const [index, { x, y, min, max }] of points.entries()) {
      const next = points[index + 1];
      for (const end of [from, to]) {
        if (next && x < end && next.x > end) include(y + ((next.y - y) * (end - x)) / (next.x - x));
      }
      if (x < from - width || x > to + width) continue;
      include(min);
      include(y);
      include(max);
    }
  }
  if (low > high) return scaleOf([0, 1], 1, log);
  if (log) {
    const [bottom, top] = [Math.log10(low), Math.log10(high)];
    const margin = top - bottom > 1e-9 ? (top - bottom) * 0.06 : 0.5;
    return scaleOf([bottom - margin, top + margin], 1, true);
  }
  if (unit === "percent" && low >= 0 && high <= 100) return scaleOf([0, 102], 1);
  if (unit && low >= 0 && high >= 1 && high < 1e15) return scaleOf([0, high * 1.08], 1);
  const factor = factorFor(low, high);
  return scaleOf(valueRange(low / factor, high / factor), factor);
}

/** Off the step axis, a mark lies where the curve reaches its step, so a client's wrong clock does not move it. */
function placeMark({ kind, step, time }: Mark, axis: Axis, curve: Curve | undefined): number | undefined {
  // A mishap often lies where a resume has since cut the curve.
  if (step === null || (kind === "mishap" && axis === "time")) return axis === "time" ? time : undefined;
  if (axis === "step") return step;
  if (curve?.scattered) return undefined;
  // The nearest points beyond the range have no step, and say nothing of which way the axis runs.
  const steps = curve?.points.map((point) => point.step).filter(Number.isFinite) ?? [];
  const falls = (steps[0] ?? 0) > (steps.at(-1) ?? 0);
  const points = (falls ? curve?.points.filter((point) => Number.isFinite(point.step)).reverse() : curve?.points) ?? [];
  const index = points.findLastIndex((point) => point.step <= step);
  const [earlier, before, after] = [points[index - 1], points[index], points[index + 1]];
  if (!before) return undefined;
  if (kind === "resume") return after?.x;
  if (!after) return step - before.step <= 1.5 * (before.step - (earlier ?? before).step) ? before.x : undefined;
  const part = curve?.spread ? 0 : (step - before.step) / (after.step - before.step);
  return before.x * (1 - part) + after.x * part;
}

export function sceneOf({ unit, lines, series, whole, marks, axis, range: zoom, smoothing, log }: SceneParts): Scene {
  const range = zoom ?? extentOf(axis, series);
  const [from, to] = range;
  const [first, last] = whole ? extentOf(axis, whole) : range;
  const reach = (last / 8 - first / 8) * (smoothing / 100) ** 1.5;
  const curves = curvesOf(lines, series, reach, zoom, undefined, whole);
  const factor = isMetric(axis) ? factorFor(from, to) : 1;
  // A checkpoint is often saved just after the last point.
  const slack = zoom ? 0 : to / 100 - from / 100;
  const placed = marks.flatMap((mark) => {
    const x = placeMark(mark, axis, curves[0]);
    return x === undefined || x < from - slack || x > to + slack ? [] : { ...mark, x: Math.min(to, Math.max(from, x)) };
  });
  return {
    axis,
    range,
    unit,
    curves,
    marks: placed,
    smoothed: smoothing > 0,
    x: scaleOf([from / factor, to / factor], factor),
    y: valueScale(curves, range, unit, log),
  };
}
