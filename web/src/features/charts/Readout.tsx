import type { CSSProperties, RefObject } from "react";
import { formatCount } from "@/shared/format/numbers";
import { colorVariable } from "@/shared/runs/color";
import { useCursor } from "./cursor";
import type { Curve, Point } from "./curves";
import { type Box, CROWD, projection, stretches } from "./draw";
import { least, type Reading, readingsAt } from "./readings";
import type { Scene } from "./scene";
import { formatIn, formatX } from "./units";
import { axisName, isTime } from "./view";

const ROW_HEIGHT = 16;
const MOST_ROWS = 12;
/** A chart that only follows the cursor shows up to this many values, or else only that of the line pointed at. */
const FEW = 4;

interface Props {
  id: string;
  scene: Scene;
  box: Box;
  /** The plot, for its place on the screen. */
  anchor: RefObject<HTMLElement | null>;
  /** The key of a line to bring forward. */
  highlighted: string | null;
}

const colorOf = (curve: Curve) => `var(${colorVariable(curve.line.color)})`;

/** The cursor, its values and the line brought forward. They lie over the canvas, which need not be drawn again. */
export function Readout({ id, scene, box, anchor, highlighted }: Props) {
  const found = useCursor(scene.axis);
  const cursor = found && found.x >= scene.range[0] && found.x <= scene.range[1] ? found : null;
  const { across, down } = projection(scene, { ...box, left: 0, top: 0 });
  const own = cursor?.owner === id;
  const readings = cursor ? readingsAt(scene, cursor.x) : [];
  const chosen = readings.find((reading) => reading.curve.key === cursor?.curve);
  const rows = Math.floor(box.height / ROW_HEIGHT);
  const room = Math.max(MOST_ROWS, rows - 5);
  const first = Math.max(0, Math.min(readings.length - room, (chosen ? readings.indexOf(chosen) : 0) - (room >> 1)));
  const shown = own ? readings.slice(first, first + room) : readings.length <= FEW ? readings : chosen ? [chosen] : [];
  const several = scene.curves.length > 1;
  const forward = several && scene.curves.find((curve) => curve.key === (highlighted ?? cursor?.curve));
  const veiled = highlighted !== null || scene.curves.length > CROWD;
  const lead = chosen ?? (cursor && least(shown, ({ point }) => Math.abs(point.x - cursor.x)));
  const value = (number: number) => formatIn(scene.unit, number, 5);
  const leftward = cursor && across(cursor.x) > box.width / 2;
  const outside = own && shown.length > 2 && rows < 2 * MOST_ROWS && anchor.current;
  const place = outside ? beside(outside, shown.length + 4) : leftward ? { left: box.left + 4 } : { right: 24 };
  const outline = (points: Point[], side: "y" | "min" | "max") =>
    points.map((point) => `${across(point.x).toFixed(1)},${down(point[side]).toFixed(1)}`).join("L");
  const marks = own ? scene.marks.filter((mark) => Math.abs(across(mark.x) - across(cursor.x)) < 6) : [];
  return (
    <>
      <svg className="plot-cursor" style={box} aria-hidden="true">
        {forward && veiled && <rect width="100%" height="100%" />}
        {forward && veiled && forward.spread && (
          <path
            className="envelope"
            fill={colorOf(forward)}
            d={stretches(scene, forward, "max")
              .map((points) => `M${outline(points, "max")}L${outline(points.toReversed(), "min")}Z`)
              .join("")}
          />
        )}
        {forward && (
          <path
            fill="none"
            stroke={colorOf(forward)}
            strokeDasharray={forward.superseded ? "4 3" : forward.line.dash?.join(" ")}
            d={stretches(scene, forward)
              .map((points) => `M${outline(points, "y")}`)
              .join("")}
          />
        )}
        {cursor && <line x1={across(cursor.x)} x2={across(cursor.x)} y2="100%" />}
        {shown
          .filter(({ point }) => Number.isFinite(point.y))
          .map(({ curve, point }) => (
            <circle key={curve.key} cx={across(point.x)} cy={down(point.y)} r={3.5} fill={colorOf(curve)} />
          ))}
      </svg>
      <div aria-live={own && cursor.byKeyboard ? "polite" : "off"} aria-atomic="true">
        {lead && (
          <div className={outside ? "readout outside" : "readout"} style={place}>
            <p className="muted">
              {placeOf(scene, lead)}
              {own && readings.length > shown.length && ` · ${shown.length} of ${readings.length} lines`}
            </p>
            {shown.map(({ curve, point }) => (
              <p key={curve.key} className={several && curve === chosen?.curve ? "reading chosen" : "reading"}>
                {several && <span className="swatch" style={{ background: colorOf(curve) }} />}
                {several && <span className="label">{curve.label}</span>}
                <strong>{value(point.y)}</strong>
              </p>
            ))}
            {own && <p className="muted">{detailsOf(scene, lead, value)}</p>}
            {marks.slice(0, 3).map((mark) => (
              <p key={`${mark.label} ${mark.time}`}>{mark.label}</p>
            ))}
          </div>
        )}
      </div>
    </>
  );
}

/** A long readout would hide a small chart, so it goes under it, or above it where the window ends. */
function beside(plot: HTMLElement, rows: number): CSSProperties {
  const { left, top, bottom } = plot.getBoundingClientRect();
  const height = rows * ROW_HEIGHT;
  const upright =
    bottom + height <= innerHeight
      ? { top: bottom }
      : top - 24 >= height
        ? { top: "auto", bottom: innerHeight - top + 24 }
        : { top: 8 };
  return { left: left + 12, ...upright };
}

function placeOf({ axis }: Scene, { curve, point }: Reading): string {
  if (isTime(axis)) return ` ${formatX(axis, point.x)}`;
  if (axis !== "step") {
    const hasStep = Number.isFinite(point.step) && !point.band;
    const step = hasStep ? ` · ${point.count > 1 ? "from " : ""}step ${formatCount(point.step)}` : "";
    return `${axisName(axis)} ${formatX(axis, point.x)}${step}`;
  }
  if (curve.width <= 1) return `step ${formatX(axis, point.x)}`;
  const start = Math.floor(point.x / curve.width) * curve.width;
  return `steps ${formatCount(start)}–${formatCount(start + curve.width - 1)}`;
}

function detailsOf({ smoothed }: Scene, { curve, point }: Reading, value: (number: number) => string): string {
  const { band, min, max, raw } = point;
  if (band?.runs) return `${band.runs} of ${curve.line.runs.length} runs, ${value(band.low)} to ${value(band.high)}`;
  if (min < max) return `min ${value(min)}, max ${value(max)}`;
  return smoothed ? `logged ${value(raw)}` : "";
}
