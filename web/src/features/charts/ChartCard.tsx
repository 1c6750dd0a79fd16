import { useMutation } from "@tanstack/react-query";
import { useMemo } from "react";
import { hasStatus } from "@/api/client";
import type { ChartSeries, Summary } from "@/api/types";
import { formatCount, plural } from "@/shared/format/numbers";
import { isSystem } from "@/shared/metrics";
import { setParams } from "@/shared/params";
import { colorVariable } from "@/shared/runs/color";
import { Disclosure } from "@/shared/ui/Disclosure";
import { Empty, Waiting } from "@/shared/ui/states";
import { useStable } from "@/shared/ui/useStable";
import { Bars } from "./Bars";
import { ChartMenu, Title } from "./ChartMenu";
import { AxisChoices } from "./Controls";
import { hasPoints, type Line } from "./curves";
import { exportCsv, exportPng } from "./exports";
import type { Chart } from "./layout";
import { Plot } from "./Plot";
import { useSeries } from "./queries";
import type { Mark } from "./scene";
import { linesByName, seriesByName, styleOf } from "./several";
import { formatIn, unitOf } from "./units";
import { type Axis, axisName, isMetric, useView } from "./view";

/** What a page's charts are of. `lines` and `marks` keep their identity while they are unchanged. */
export interface Subject {
  lines: Line[];
  marks: Mark[];
  systemAxis: Axis;
  highlighted: string | null;
  /** Changes whenever the series' points may have. */
  versionOf: (name: string) => string;
  /** Only one run has summaries at hand. */
  summaryOf?: (name: string) => Summary | undefined;
}

const total = (series: ChartSeries[], column: "count" | "nonfinite") =>
  series.reduce((sum, one) => one[column].reduce((a, b) => a + b, sum), 0);

const areSingle = (series: ChartSeries[]) =>
  series.length > 0 &&
  series.every((one) => one.superseded_attempt === null && total([one], "count") + total([one], "nonfinite") === 1);

/** What the chart leaves out, or draws otherwise, on a metric's axis. */
function remarksOn(axis: Axis, series: ChartSeries[], withoutAxis: string[]): string[] {
  const unplaced = series.reduce((sum, one) => sum + one.unplaced, 0);
  return [
    withoutAxis.length > 0 && `${plural(withoutAxis.length, "run")} without ${axisName(axis)}`,
    unplaced > 0 && `${plural(unplaced, "point")} without ${axisName(axis)}`,
    series.some((one) => !one.monotonic) && `${axisName(axis)} rises and falls`,
  ].filter((remark) => remark !== false);
}

export function ChartCard({ chart, subject, large }: { chart: Chart; subject: Subject; large?: boolean }) {
  const { lines, marks, highlighted } = subject;
  const names = useStable(chart.names);
  const { title: name, custom } = chart;
  const isCustom = custom !== undefined;
  const view = useView(chart, subject.systemAxis);
  const { axis, range, smoothing, log, superseded } = view;
  const runs = useMemo(() => [...new Set(lines.flatMap((line) => line.runs))].sort(), [lines]);
  const count = runs.length * names.length;
  const buckets = (count > 1000 ? 60 : count > 100 ? 125 : count > 10 ? 250 : 500) * (large ? 2 : 1);
  const asked = { runs, names, axis, range, buckets, superseded };
  const version = [...names, ...(isMetric(axis) ? [axisName(axis)] : [])].map(subject.versionOf).join();
  const { query, reply } = useSeries(asked, version, names.length > 0);
  // Until the finer points of a new range have come, the old ones are stretched over it.
  const zoomed = reply?.asked.axis === axis ? reply.series : undefined;
  // Smoothed values and bars come from the whole series, so that no zoom changes them.
  const mayBeBars = zoomed?.every(({ step, before, after }) => step.length + Number(!!before) + Number(!!after) === 1);
  const needsWhole = range !== null && (smoothing > 0 || mayBeBars === true);
  const unzoomed = useSeries({ ...asked, range: null }, version, needsWhole).reply;
  const whole = needsWhole && unzoomed?.asked.axis === axis ? unzoomed.series : undefined;
  const series = whole && areSingle(whole) ? whole : zoomed;
  const asBars = series !== undefined && (series === whole || !reply?.asked.range) && areSingle(series);
  const parts = useMemo(() => {
    if (!series || !names.length) return undefined;
    const unit = names.every((other) => unitOf(other) === unitOf(names[0] ?? "")) ? unitOf(names[0] ?? "") : undefined;
    const byTime = names.every(isSystem) ? marks.map((mark) => ({ ...mark, step: null })) : marks;
    const drawn = isCustom
      ? { lines: linesByName(lines, names), series: seriesByName(series), whole: whole && seriesByName(whole) }
      : { lines, series, whole };
    return { name, unit, ...drawn, marks: byTime, axis, range, smoothing, log };
  }, [name, names, isCustom, lines, series, whole, marks, axis, range, smoothing, log]);
  const { points, nonfinite, unplaced } = useMemo(() => {
    const live = series?.filter((one) => one.superseded_attempt === null) ?? [];
    const nonfinite = total(live, "nonfinite");
    const unplaced = log && live.some((one) => one.min.some((value) => typeof value === "number" && value <= 0));
    return { points: total(live, "count") + nonfinite, nonfinite, unplaced };
  }, [series, log]);
  const saving = useMutation({
    mutationFn: async (kind: "PNG" | "CSV") =>
      kind === "CSV"
        ? exportCsv(name, asBars ? { ...asked, range: null } : asked, lines)
        : parts && exportPng(parts, asBars),
    gcTime: 0,
  });
  const summary = isCustom ? undefined : subject.summaryOf?.(name);
  const remarks = [
    ...(view.remark && !asBars ? [view.remark] : []),
    ...(zoomed ? remarksOn(axis, zoomed, reply?.withoutAxis ?? []) : []),
    ...(chart.beyond ? [`${formatCount(chart.beyond)} more series match`] : []),
  ].join(" · ");
  const fault = saving.error ?? (parts && !hasStatus(query.error, 0) ? query.error : null);
  return (
    <figure className="chart" aria-label={name} aria-busy={query.isPending && names.length > 0}>
      <figcaption>
        <Title chart={chart}>{isSystem(name) && !large && !isCustom ? name.slice(name.indexOf("/") + 1) : name}</Title>
        {fault && (
          <span className="nonfinite" role="alert" title={fault.message}>
            {saving.error ? "Not saved." : "Not up to date."} {fault.message}
          </span>
        )}
        {nonfinite > 0 && <span className="nonfinite">▼ {formatCount(nonfinite)} not finite</span>}
        {log && !asBars && <span className="muted">{unplaced ? "log, without values ≤ 0" : "log"}</span>}
        {summary && !asBars && (
          <span title={`${summary.last} at step ${formatCount(summary.last_step)}`}>
            {formatIn(unitOf(name), Number(summary.last))}
          </span>
        )}
        <span className="chart-tools">
          {!large && (
            <button
              type="button"
              aria-label={`Enlarge ${name}`}
              title="Enlarge"
              onClick={() => setParams({ chart: chart.key })}
            >
              <svg viewBox="0 0 12 12" aria-hidden="true">
                <path d="M7 1h4v4M11 1 7 5M5 11H1V7M1 11l4-4" />
              </svg>
            </button>
          )}
          <ChartMenu chart={chart} large={large}>
            {(close) => (
              <>
                <label className="menu-item">
                  <input type="checkbox" checked={log} onChange={view.toggleLog} />
                  Log scale for this chart
                </label>
                <Disclosure summary="Axis for this chart">
                  <AxisChoices
                    current={view.ownAxis}
                    unset="as the others"
                    onChoose={(chosen) => {
                      view.setOwnAxis(chosen);
                      close();
                    }}
                  />
                </Disclosure>
                {(["PNG", "CSV"] as const).map((kind) => (
                  <button
                    key={kind}
                    type="button"
                    className="menu-item"
                    disabled={!parts}
                    onClick={() => {
                      saving.mutate(kind);
                      close();
                    }}
                  >
                    Save as {kind}
                  </button>
                ))}
              </>
            )}
          </ChartMenu>
        </span>
      </figcaption>
      {(remarks || isCustom) && (
        <p className="chart-remarks" title={[remarks, ...(isCustom ? names : [])].filter(Boolean).join("\n")}>
          {remarks && <span>{remarks}</span>}
          {isCustom && !asBars && <SeriesKey lines={lines} names={names} />}
        </p>
      )}
      {custom && !names.length && <Empty>No series matches {custom.series.join(", ")}.</Empty>}
      {!parts && names.length > 0 && <Waiting key={axis} query={query} />}
      {parts &&
        asBars &&
        (summary ? <Value name={name} summary={summary} /> : <Bars parts={parts} highlighted={highlighted} />)}
      {parts &&
      !asBars &&
      (points > 0 || range || reply?.asked.range || parts.series.some((one) => one.step.length)) ? (
        <Plot
          label={`${plural(points, "point")} by ${axisName(axis)}`}
          parts={parts}
          highlighted={highlighted}
          onZoom={view.setRange}
        />
      ) : null}
      {parts && !parts.series.some(hasPoints) && (
        <div className="chart-empty">
          <Empty>{range ? "No points in this range." : `No points by ${axisName(axis)}.`}</Empty>
        </div>
      )}
    </figure>
  );
}

const SeriesKey = ({ lines, names }: { lines: Line[]; names: string[] }) =>
  names.map((name, index) => {
    const { color, dash } = styleOf(lines, index);
    return (
      <span key={name}>
        <svg aria-hidden="true" stroke={color === undefined ? "currentColor" : `var(${colorVariable(color)})`}>
          <line x2="100%" y1="50%" y2="50%" strokeDasharray={dash?.join(" ")} />
        </svg>
        {name}
      </span>
    );
  });

/** A series of one point, which is its summary, so nothing is fetched. */
export function ValueCard({ chart, summary }: { chart: Chart; summary: Summary }) {
  const name = chart.key;
  return (
    <figure className="chart" aria-label={name}>
      <figcaption>
        <Title chart={chart}>{name}</Title>
        <span className="chart-tools">
          <ChartMenu chart={chart} />
        </span>
      </figcaption>
      <Value name={name} summary={summary} />
    </figure>
  );
}

function Value({ name, summary }: { name: string; summary: Summary }) {
  return (
    <p className="single-value" title={`${summary.last} at step ${formatCount(summary.last_step)}`}>
      <strong>{formatIn(unitOf(name), Number(summary.last))}</strong>
      logged once, at step {formatCount(summary.last_step)}
    </p>
  );
}
