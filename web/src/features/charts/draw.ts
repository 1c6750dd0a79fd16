import { colorVariable } from "@/shared/runs/color";
import type { Curve, Point } from "./curves";
import type { Scene } from "./scene";
import { isTime } from "./view";

export interface Box {
  left: number;
  top: number;
  width: number;
  height: number;
}

type Pen = Pick<Path2D, "moveTo" | "lineTo">;

/** More curves than this are thin and share one envelope, which is easier to read and much faster without a GPU. */
export const CROWD = 10;

export const themeColor = (variable: string) =>
  getComputedStyle(document.documentElement).getPropertyValue(variable).trim();

export function projection({ x, y }: Scene, { left, top, width, height }: Box) {
  // A canvas gives up on a path that leaves it by too much.
  const near = (place: number) => Math.max(-1000, Math.min(1000, place));
  return {
    across: (value: number) => left + width * near(x.place(value)),
    /** What a log scale has no place for lies below it. */
    down: (value: number) => top + height * (1 - (y.log && value <= 0 ? -0.02 : near(y.place(value)))),
  };
}

/** On an axis of time, a silence far longer than is usual for the curve is a pause, which no line should bridge. */
function longestBridge({ axis, range }: Scene, points: Point[]): number {
  if (!isTime(axis) || points.length < 10) return Number.POSITIVE_INFINITY;
  const gaps = Float64Array.from(points, (point, index) => point.x - (points[index - 1] ?? point).x).sort();
  return Math.max(10 * (gaps[Math.floor(gaps.length * 0.8)] ?? 0), (range[1] - range[0]) / 25);
}

/** The stretches of a curve between its gaps. */
export function stretches(scene: Scene, { points, scattered, width }: Curve, column: "y" | "max" = "y"): Point[][] {
  const found: Point[][] = [];
  const longest = scattered && !width ? -1 : longestBridge(scene, points);
  let before: Point | undefined;
  for (const point of points) {
    const placed = Number.isFinite(point.y) && (!scene.y.log || point[column] > 0);
    if (placed && before && !(point.x - before.x > longest)) found.at(-1)?.push(point);
    else if (placed) found.push([point]);
    before = placed ? point : undefined;
  }
  return found;
}

/** `box` is in the canvas' own pixels, of which `ratio` make one of the page's. */
export function drawScene(context: CanvasRenderingContext2D, scene: Scene, box: Box, ratio: number) {
  const { across, down } = projection(scene, box);
  const crowded = scene.curves.length > CROWD;
  const faint = Math.max(0.06, 0.22 / Math.sqrt(scene.curves.length));

  function trace(pen: Pen, points: Point[], value: (point: Point) => number, joined = false) {
    if (points[0] && !joined) pen.moveTo(across(points[0].x), down(value(points[0])));
    for (const point of points) pen.lineTo(across(point.x), down(value(point)));
  }

  function stroke(alpha: number, width: number, build: (pen: Path2D) => void) {
    const path = new Path2D();
    build(path);
    context.globalAlpha = alpha;
    context.lineWidth = width;
    context.stroke(path);
  }

  function fill(alpha: number, points: Point[], low: (point: Point) => number, high: (point: Point) => number) {
    context.beginPath();
    trace(context, points, high);
    trace(context, points.toReversed(), low, true);
    context.globalAlpha = alpha;
    context.fill();
  }

  /** A spike in one bucket is too thin for a fill to show, so it gets a line of its own. */
  function traceSpikes(pen: Pen, points: Point[]) {
    for (const [side, sign] of [["max", 1] as const, ["min", -1] as const]) {
      const heights = points.map((point) => sign * (down(point.y) - down(point[side])));
      for (let index = 0; index < points.length; index++) {
        const point = points[index] as Point;
        const height = heights[index] ?? 0;
        if (height < 5 * ratio) continue;
        const [first, end] = [Math.max(0, index - 4), Math.min(heights.length, index + 5)];
        let dwarfed = 0;
        for (let other = first; other < end; other++) if (height > 2 * (heights[other] ?? 0) + 4 * ratio) dwarfed++;
        if (2 * dwarfed < end - first - 1) continue;
        pen.moveTo(across(point.x), down(point.y));
        pen.lineTo(across(point.x), down(point[side]));
      }
    }
  }

  function drawSharedEnvelope() {
    const columns = new Map<number, { right: number; min: number; max: number }>();
    for (const { points, width } of scene.curves.filter((curve) => curve.spread)) {
      for (const { x, min, max, count } of points) {
        if (count === 0) continue;
        const start = width ? Math.floor(x / width) * width : x;
        const left = Math.round(across(start));
        const column = columns.get(left) ?? { right: left + 1, min, max };
        column.right = Math.max(column.right, Math.round(across(start + width)));
        column.min = Math.min(column.min, min);
        column.max = Math.max(column.max, max);
        columns.set(left, column);
      }
    }
    context.globalAlpha = 0.18;
    context.fillStyle = themeColor("--muted");
    for (const [left, { right, min, max }] of columns)
      context.fillRect(left, down(max), right - left, down(min) - down(max));
  }

  function drawEnvelope(curve: Curve) {
    for (const points of stretches(scene, curve, "max")) {
      const banded = points[0]?.band !== undefined;
      if (curve.spread || banded) {
        if (!crowded)
          fill(
            banded ? faint / 2 : faint,
            points,
            (point) => point.min,
            (point) => point.max,
          );
        stroke(0.6, ratio, (pen) => traceSpikes(pen, points));
      }
      if (banded)
        fill(
          faint * 1.8,
          points,
          (point) => point.band?.low ?? 0,
          (point) => point.band?.high ?? 0,
        );
      else if (scene.smoothed && !(crowded && curve.width))
        stroke(crowded ? 0.2 : 0.4, 1, (pen) => trace(pen, points, (point) => point.raw));
    }
  }

  function drawLine(curve: Curve) {
    const parts = stretches(scene, curve);
    context.setLineDash((curve.superseded ? [4, 3] : (curve.line.dash ?? [])).map((length) => length * ratio));
    stroke(curve.superseded ? 0.75 : 1, crowded ? 1 : (curve.superseded ? 1 : 1.5) * ratio, (pen) => {
      for (const points of parts) trace(pen, points, (point) => point.y);
    });
    const roomy = !crowded && !curve.superseded && curve.points.length * 12 * ratio < box.width;
    context.beginPath();
    for (const point of parts.filter((points) => roomy || points.length === 1).flat()) {
      context.moveTo(across(point.x), down(point.y));
      context.arc(across(point.x), down(point.y), 2.25 * ratio, 0, 2 * Math.PI);
    }
    context.fill();
  }

  function drawMarks() {
    const size = 4 * ratio;
    const shape = (color: string, places: number[], y: number, corners: [number, number][]) => {
      context.beginPath();
      for (const x of new Set(places.map(Math.round))) {
        for (const [index, [dx, dy]] of corners.entries()) {
          context[index ? "lineTo" : "moveTo"](x + dx * size, y + dy * size);
        }
      }
      context.globalAlpha = 1;
      context.fillStyle = themeColor(color);
      context.fill();
    };
    const places = (kind: string) => scene.marks.filter((mark) => mark.kind === kind).map((mark) => across(mark.x));
    const bottom = box.top + box.height;
    for (const [kind, color] of [["resume", "--warning"] as const, ["mishap", "--error"] as const]) {
      context.setLineDash(kind === "resume" ? [2 * ratio, 3 * ratio] : []);
      context.strokeStyle = themeColor(color);
      stroke(1, ratio, (pen) => {
        for (const x of places(kind)) {
          pen.moveTo(Math.floor(x) + ratio / 2, box.top);
          pen.lineTo(Math.floor(x) + ratio / 2, bottom);
        }
      });
    }
    shape("--text", places("checkpoint"), bottom, [
      [0, -1],
      [1, 0],
      [0, 1],
      [-1, 0],
    ]);
    const [from, to] = scene.range;
    const nonfinite = scene.curves.flatMap(({ nonfinite, width }) =>
      nonfinite.filter((x) => x >= from - width && x <= to + width).map((x) => Math.min(to, Math.max(from, x))),
    );
    shape("--error", nonfinite.map(across), box.top, [
      [-1, -2],
      [1, -2],
      [0, 0],
    ]);
  }

  context.save();
  context.beginPath();
  const forDots = crowded ? 0 : 3 * ratio;
  context.rect(box.left - forDots, box.top, box.width + 2 * forDots, box.height);
  context.clip();
  context.lineJoin = "bevel";
  context.setLineDash([]);
  if (crowded) drawSharedEnvelope();
  // The first curve is drawn last, on top.
  const curves = scene.curves.toReversed();
  for (const draw of [drawEnvelope, drawLine]) {
    for (const curve of curves) {
      context.fillStyle = context.strokeStyle = themeColor(colorVariable(curve.line.color));
      draw(curve);
    }
  }
  context.restore();
  context.save();
  drawMarks();
  context.restore();
}
