import uPlot from "uplot";
import { formatValue } from "@/shared/format/numbers";
import { logTicks, STEP_INCREMENTS, stepLabels, valueLabels } from "./axes";
import { type Box, drawScene, themeColor } from "./draw";
import type { Scene } from "./scene";
import { elapsedLabel, formatIn } from "./units";

const FONT = "11px system-ui, sans-serif";
const CHARACTER_WIDTH = 6.6;
const BYTE_INCREMENTS = Array.from({ length: 60 }, (_, power) => 2 ** power);
const TIME_INCREMENTS = [
  ...[0.001, 0.01, 0.1, 0.5],
  ...[1, 60].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((hours) => hours * 3600),
  ...STEP_INCREMENTS.map((days) => days * 86_400),
];

function clockLabels(ticks: number[]): string[] {
  const apart = (ticks[1] ?? Number.POSITIVE_INFINITY) - (ticks[0] ?? 0);
  const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
  const clock = new Intl.DateTimeFormat(undefined, {
    hourCycle: "h23",
    hour: "2-digit",
    minute: "2-digit",
    second: apart % 60 ? "2-digit" : undefined,
    fractionalSecondDigits: apart < 1 ? 3 : undefined,
  });
  return ticks.map((tick) => {
    const date = new Date(Math.round(tick * 1000));
    return (new Date(date).setHours(0, 0, 0, 0) === date.getTime() ? day : clock).format(date);
  });
}

/** A narrow range far from zero has long labels, because none can be shortened to the likes of 20K. */
const stepSpace: uPlot.Axis.Space = (_, __, from, to, width) =>
  Math.max(
    44,
    width / 14,
    18 + CHARACTER_WIDTH * (to - from > Math.abs(to) / 10 && to - from > 2000 ? 0 : String(to).length),
  );

function xAxis(scene: () => Scene): uPlot.Axis {
  const { axis } = scene();
  if (axis === "step") return { space: stepSpace, incrs: STEP_INCREMENTS, values: (_, ticks) => stepLabels(ticks) };
  if (axis === "time") return { space: 72, values: (_, ticks) => clockLabels(ticks) };
  if (axis === "elapsed") return { space: 56, incrs: TIME_INCREMENTS, values: (_, ticks) => ticks.map(elapsedLabel) };
  return {
    values: (_, ticks) => {
      const values = ticks.map((tick) => tick * scene().x.factor);
      const areRound = values.every((value) => Number.isSafeInteger(value) && Number(value.toPrecision(4)) === value);
      return areRound ? stepLabels(values) : valueLabels(values);
    },
  };
}

function yAxis(scene: () => Scene): uPlot.Axis {
  const { y, unit } = scene();
  if (y.log) {
    return {
      splits: (plot, _, from, to) => logTicks(from, to, plot.bbox.height / uPlot.pxRatio / 26).map(Math.log10),
      values: (_, ticks) => ticks.map((tick) => (unit ? formatIn(unit, 10 ** tick) : formatValue(10 ** tick, 7))),
    };
  }
  return {
    ...(unit === "bytes" && { incrs: BYTE_INCREMENTS }),
    values: (_, ticks) => {
      const values = ticks.map((tick) => tick * scene().y.factor);
      return unit ? values.map((value) => formatIn(unit, value).replace(".0 ", " ")) : valueLabels(values);
    },
  };
}

export const cornersOf = (scene: Scene): uPlot.AlignedData => [scene.x.ends, scene.y.ends];

/** A frame serves any scene of the same kind. */
export const kindOf = (scene: Scene) => `${scene.axis} ${scene.y.log}`;

/** uPlot lays out the axes. Curves have xs of their own, which its series cannot, so `drawScene` draws those. */
export function makeFrame(
  element: HTMLElement,
  size: { width: number; height: number },
  scene: () => Scene,
  onDrawn: (box: Box) => void,
): uPlot {
  const axis: uPlot.Axis = {
    font: FONT,
    gap: 4,
    stroke: () => themeColor("--muted"),
    ticks: { show: false },
    grid: { stroke: () => themeColor("--grid"), width: 1 },
  };
  function draw({ ctx, bbox }: uPlot) {
    const ratio = uPlot.pxRatio;
    drawScene(ctx, scene(), bbox, ratio);
    onDrawn({ left: bbox.left / ratio, top: bbox.top / ratio, width: bbox.width / ratio, height: bbox.height / ratio });
  }
  const options: uPlot.Options = {
    ...size,
    padding: [10, 20, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { time: scene().axis === "time", range: () => scene().x.ends },
      y: { range: () => scene().y.ends },
    },
    axes: [
      { ...axis, size: 24, gap: 6, space: 64, ...xAxis(scene) },
      {
        ...axis,
        space: (_, __, ___, ____, height) => Math.max(28, height / 10),
        size: (_, labels) => 12 + CHARACTER_WIDTH * Math.max(5, ...(labels ?? []).map((label) => label.length)),
        ...yAxis(scene),
      },
    ],
    series: [{}, { paths: () => null, points: { show: false } }],
    hooks: { draw: [draw] },
  };
  return new uPlot(options, cornersOf(scene()), element);
}
