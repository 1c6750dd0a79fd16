import uPlot from "uplot";
import { STEP_INCREMENTS, stepLabels, valueLabels, valueRange } from "./axes";
import type { StepRange, Trace } from "./trace";

/** What a plot shows and whom it tells. It is read at each draw, so new data needs no new plot. */
export interface PlotState {
  trace: Trace;
  range: StepRange | null;
  onZoom: (range: StepRange | null) => void;
  onHover: (index: number | null) => void;
}

const FONT = "11px system-ui, sans-serif";
const CHARACTER_WIDTH = 6.6;

export function plotOptions(element: HTMLElement, colorVariable: string, state: () => PlotState): uPlot.Options {
  const style = getComputedStyle(element);
  const color = (variable: string) => () => style.getPropertyValue(variable).trim();
  const line = color(colorVariable);
  const axis = {
    font: FONT,
    stroke: color("--muted"),
    ticks: { show: false },
    grid: { stroke: color("--grid"), width: 1 },
  };
  const faded = (percent: number) => () => `color-mix(in srgb, ${line()} ${percent}%, transparent)`;
  // The envelope has an outline, because a spike in one bucket is too thin for its fill to show.
  const edge = { stroke: faded(40), width: 1, points: { show: false } };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    padding: [10, 18, 0, 0],
    legend: { show: false },
    scales: {
      x: { time: false, range: () => stepRange(state()) },
      y: { range: (_, low, high) => valueRange(low, high) },
    },
    axes: [
      { ...axis, size: 24, gap: 4, space: 64, incrs: STEP_INCREMENTS, values: (_, ticks) => stepLabels(ticks) },
      {
        ...axis,
        gap: 4,
        space: 28,
        size: (_, labels) => 12 + CHARACTER_WIDTH * Math.max(5, ...(labels ?? []).map((label) => label.length)),
        values: (_, ticks) => valueLabels(ticks.map((tick) => tick * state().trace.unit)),
      },
    ],
    series: [
      {},
      edge,
      edge,
      {
        stroke: line,
        width: 1.5,
        points: { size: 5, space: 16, fill: line, filter: (_, __, roomy) => (roomy ? null : state().trace.isolated) },
      },
    ],
    bands: [{ series: [1, 2], fill: faded(22) }],
    cursor: {
      y: false,
      points: { size: (_, series) => (series === 3 ? 7 : 0), fill: line },
      drag: { x: true, y: false, setScale: false, dist: 4 },
      bind: {
        dblclick: () => () => {
          state().onZoom(null);
          return null;
        },
      },
    },
    hooks: {
      draw: [(plot) => drawMarks(plot, state().trace.marks, color("--error")())],
      setCursor: [(plot) => state().onHover(plot.cursor.idx ?? null)],
      setSelect: [(plot) => zoomToSelection(plot, state())],
    },
  };
}

function stepRange({ range, trace }: PlotState): [number, number] {
  const steps = trace.columns[0];
  const [from, to] = range ?? [steps[0] ?? 0, steps.at(-1) ?? 0];
  // At 2^53 adding one changes nothing, and the ticks would never end.
  return from === to ? [from - 1, Math.min(to + 1, Number.MAX_SAFE_INTEGER)] : [from, to];
}

function zoomToSelection(plot: uPlot, { onZoom }: PlotState) {
  const { left, width } = plot.select;
  if (width < 4) return;
  onZoom([Math.floor(plot.posToVal(left, "x")), Math.ceil(plot.posToVal(left + width, "x"))]);
  plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
}

/** A triangle above the plot at each of the steps. */
function drawMarks(plot: uPlot, steps: number[], color: string) {
  const size = 4 * uPlot.pxRatio;
  const { top, left } = plot.bbox;
  const path = new Path2D();
  for (const step of steps) {
    const x = Math.max(left, plot.valToPos(step, "x", true));
    path.moveTo(x - size, top - 2 * size);
    path.lineTo(x + size, top - 2 * size);
    path.lineTo(x, top);
    path.closePath();
  }
  plot.ctx.save();
  plot.ctx.fillStyle = color;
  plot.ctx.fill(path);
  plot.ctx.restore();
}
