import type { ChartSeries, WireNumber } from "../api/types";

export type StepRange = readonly [from: number, to: number];

/** A series in the form that the plot draws. */
export interface Trace {
  /** Steps, then the maximum, minimum and mean in multiples of `unit`. Null leaves a gap. */
  columns: [number[], ...(number | null)[][]];
  /** Not 1 for values so large or small that the arithmetic of an axis would fail on them. */
  unit: number;
  /** Steps at which a value was not finite. */
  marks: number[];
  /** Indices of points with a gap on both sides, which a line would not show. */
  isolated: number[];
}

const isFiniteValue = (value: WireNumber | undefined) => typeof value === "number";

export function traceOf(series: ChartSeries): Trace {
  const largest = Math.max(0, ...[...series.min, ...series.max].filter(isFiniteValue).map(Math.abs));
  const extreme = largest > 1e12 || (largest > 0 && largest < 1e-4);
  const unit = extreme ? 10 ** Math.max(-307, Math.floor(Math.log10(largest))) : 1;
  const scaled = (values: WireNumber[]) => values.map((value) => (isFiniteValue(value) ? value / unit : null));
  const filled = (index: number) => isFiniteValue(series.mean[index]);
  return {
    columns: [series.step, scaled(series.max), scaled(series.min), scaled(series.mean)],
    unit,
    marks: series.step.filter((_, index) => series.nonfinite[index]),
    isolated: [...series.step.keys()].filter((index) => filled(index) && !filled(index - 1) && !filled(index + 1)),
  };
}
