import { colorVariable } from "@/shared/runs/color";
import { saveFile } from "@/shared/ui/saveFile";
import { barScale, barsOf } from "./Bars";
import { curvesOf, type Line } from "./curves";
import { themeColor } from "./draw";
import { makeFrame } from "./frame";
import { type Asked, fetchSeries } from "./queries";
import { type SceneParts, sceneOf } from "./scene";
import { formatIn } from "./units";
import { axisName } from "./view";

const FORMULA = /^(['\t\r\n\uff1d\uff0b\uff0d\uff20]|\s*[=+\-@])/;
const MOST_ROWS = 100_000;
const [WIDTH, PLOT_HEIGHT, HEAD, ROW, MARGIN, LEGEND_COLUMNS] = [1200, 560, 60, 20, 20, 4];

const save = (blob: Blob, name: string, suffix: string) =>
  saveFile(blob, `${name.replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 60)}.${suffix}`);

/** A spreadsheet would run text that looks like a formula. One apostrophe before it keeps it text. */
const text = (value: string) => `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;

/** Each run's values in the chart's range, unsmoothed and in finer buckets than are drawn. */
export async function exportCsv(title: string, asked: Asked, lines: Line[]) {
  const buckets = Math.max(
    asked.buckets,
    Math.min(10_000, Math.floor(MOST_ROWS / asked.runs.length / asked.names.length)),
  );
  const labels = new Map(lines.flatMap((line) => line.runs.map((run) => [run, line.label])));
  const head = "line,run,name,superseded_attempt,axis,x,step,width,mean,min,max,count,nonfinite\r\n";
  // Without a byte order mark, Excel reads UTF-8 as a legacy code page.
  const parts = [new Blob(["\ufeff", head])];
  const all = (await fetchSeries({ ...asked, buckets })).series;
  for (const series of all) {
    const { run, name, x, width, mean, min, max, count, nonfinite } = series;
    const lead = [...[labels.get(run) ?? "", run, name].map(text), series.superseded_attempt, text(asked.axis)].join();
    const rows = series.step.map(
      (step, at) => `${[lead, x?.[at] ?? step, step, width, mean[at], min[at], max[at], count[at], nonfinite[at]]}\r\n`,
    );
    parts.push(new Blob([rows.join("")]));
    await new Promise((resolve) => setTimeout(resolve));
  }
  // A line of several runs also gets rows of its own, which name no run and count runs.
  const averaged = lines.filter(({ runs }) => runs.length > 1);
  for (const [line, name] of averaged.flatMap((line) => asked.names.map((name) => [line, name] as const))) {
    const own = all.filter((series) => series.name === name);
    const mean = curvesOf([line], own, 0, asked.range, buckets).find((curve) => !curve.superseded);
    const lead = [text(line.label), "", text(name), "", text(asked.axis)].join();
    const rows = mean?.points.flatMap(({ x, raw, band }) =>
      band?.runs ? `${[lead, x, "", mean.width, raw, band.low, band.high, band.runs, ""]}\r\n` : [],
    );
    parts.push(new Blob(rows));
    await new Promise((resolve) => setTimeout(resolve));
  }
  save(new Blob(parts, { type: "text/csv" }), title, "csv");
}

function sheet(height: number, title: string, subtitle: string) {
  const canvas = document.createElement("canvas");
  canvas.width = WIDTH * devicePixelRatio;
  canvas.height = (HEAD + height + MARGIN) * devicePixelRatio;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("The browser has no room for the picture. Chart fewer runs.");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  const block = (color: string, x: number, y: number, width: number, height: number) => {
    context.fillStyle = themeColor(color);
    context.fillRect(x, y, width, height);
  };
  const write = (words: string, x: number, y: number, room: number, color = "--text", font = "12px") => {
    context.font = `${font} system-ui, sans-serif`;
    context.fillStyle = themeColor(color);
    let kept = words;
    while (kept.length > 1 && context.measureText(kept).width > room) kept = `${kept.slice(0, -2)}…`;
    context.fillText(kept, x, y);
  };
  block("--surface", 0, 0, WIDTH, HEAD + height + MARGIN);
  write(title, MARGIN, 24, WIDTH - 2 * MARGIN, "--text", "600 16px");
  write(subtitle, MARGIN, 45, WIDTH - 2 * MARGIN, "--muted");
  return { canvas, context, block, write };
}

async function plotPicture(parts: SceneParts) {
  const scene = sceneOf(parts);
  const { curves, marks } = scene;
  const notes = [
    `By ${axisName(parts.axis)}`,
    parts.log && "log scale",
    parts.smoothing > 0 && `smoothing ${parts.smoothing}`,
    curves.some((curve) => curve.line.runs.length > 1) && "mean of runs, with a band from lowest to highest",
    curves.some((curve) => curve.spread) && "shaded from minimum to maximum",
    curves.some((curve) => curve.superseded) && "dashed: superseded",
    curves.some((curve) => curve.nonfinite.length) && "▼ not finite",
    marks.some((mark) => mark.kind === "checkpoint") && "◆ checkpoint",
    marks.some((mark) => mark.kind === "resume") && "dotted: resume",
    marks.some((mark) => mark.kind === "mishap") && "red line: event",
  ];
  const lines = [...new Set(curves.map((curve) => curve.line))];
  const height = PLOT_HEIGHT + ROW * Math.ceil(lines.length / LEGEND_COLUMNS);
  const { canvas, context, write } = sheet(height, parts.name, notes.filter(Boolean).join(" · "));
  const size = { width: WIDTH - MARGIN, height: PLOT_HEIGHT };
  const frame = makeFrame(
    document.createElement("div"),
    size,
    () => scene,
    () => {},
  );
  await Promise.resolve(); // uPlot draws in a microtask.
  context.drawImage(frame.ctx.canvas, MARGIN / 2, HEAD, size.width, size.height);
  frame.destroy();
  const room = (WIDTH - 2 * MARGIN) / Math.min(LEGEND_COLUMNS, lines.length);
  for (const [index, line] of lines.entries()) {
    const x = MARGIN + room * (index % LEGEND_COLUMNS);
    const y = HEAD + PLOT_HEIGHT + ROW * (0.75 + Math.floor(index / LEGEND_COLUMNS));
    const width = lines.some(({ dash }) => dash) ? 28 : 10;
    context.strokeStyle = themeColor(colorVariable(line.color));
    context.lineWidth = width > 10 ? 2 : 10;
    context.setLineDash(line.dash ?? []);
    context.stroke(new Path2D(`M${x},${y}h${width}`));
    write(line.label, x + width + 6, y, room - width - 18);
  }
  return canvas;
}

function barsPicture(parts: SceneParts) {
  const bars = barsOf(parts);
  const scale = barScale(bars);
  const { canvas, block, write } = sheet(ROW * bars.length, parts.name, "Logged once by each run");
  const [left, room] = [300, WIDTH - 420];
  for (const [index, { line, value, band }] of bars.entries()) {
    const y = HEAD + ROW * (index + 0.5);
    const span = (color: string, [start, length]: readonly [number, number], height: number) =>
      block(color, left + start * room, y - height / 2, length * room, height);
    write(line.label, MARGIN, y, left - 2 * MARGIN);
    span(colorVariable(line.color), scale(0, value), 12);
    if (band) span("--text", scale(band.low, band.high), 2);
    write(formatIn(parts.unit, value), left + room + MARGIN, y, 90);
  }
  return canvas;
}

export async function exportPng(parts: SceneParts, asBars: boolean) {
  const canvas = asBars ? barsPicture(parts) : await plotPicture(parts);
  const blob = await new Promise<Blob | null>((resolve) => canvas.toBlob(resolve));
  if (!blob) throw new Error("The browser could not make the picture. Chart fewer runs.");
  save(blob, parts.name, "png");
}
