import { colorVariable } from "@/shared/runs/color";
import { curvesOf } from "./curves";
import type { SceneParts } from "./scene";
import { formatIn } from "./units";

/** The lines of a series that each run logged once, highest first. Where in each run that was does not matter. */
export function barsOf({ lines, series }: Pick<SceneParts, "lines" | "series">) {
  const aligned = series.map((one) => ({ ...one, x: [0], span: null }));
  return curvesOf(lines, aligned, 0)
    .flatMap(({ line, points }) => points.map(({ y, band }) => ({ line, value: y, band })))
    .sort((a, b) => Number(Number.isNaN(a.value)) - Number(Number.isNaN(b.value)) || b.value - a.value);
}

export function barScale(bars: ReturnType<typeof barsOf>) {
  const ends = bars.flatMap(({ value, band }) => [value, band?.low ?? 0, band?.high ?? 0]).filter(Number.isFinite);
  const [low, high] = [Math.min(0, ...ends) / 2, Math.max(0, ...ends) / 2];
  const place = (value: number) => (Number.isFinite(value) ? value / 2 - low : -low) / (high - low || 1);
  /** Where the span between two values starts and how long it is, as parts of the whole. */
  return (a: number, b: number) => [Math.min(place(a), place(b)), Math.abs(place(a) - place(b))] as const;
}

export function Bars({ parts, highlighted }: { parts: SceneParts; highlighted: string | null }) {
  const bars = barsOf(parts);
  const scale = barScale(bars);
  const span = (a: number, b: number) => ({ left: `${scale(a, b)[0] * 100}%`, width: `${scale(a, b)[1] * 100}%` });
  const format = (value: number) => formatIn(parts.unit, value);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <ul className="chart-bars" aria-label="Values, each logged once" tabIndex={0}>
      {bars.map(({ line, value, band }) => (
        <li
          key={line.key}
          className={line.key === highlighted ? "chosen" : undefined}
          title={
            band?.runs ? `${line.label}: ${band.runs} runs, ${format(band.low)} to ${format(band.high)}` : line.label
          }
        >
          <span className="label">{line.label}</span>
          <span className="track">
            <span style={{ ...span(0, value), background: `var(${colorVariable(line.color)})` }} />
            {band && band.runs > 1 && <span className="whisker" style={span(band.low, band.high)} />}
          </span>
          <span>{format(value)}</span>
        </li>
      ))}
    </ul>
  );
}
