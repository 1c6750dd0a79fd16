import { useMemo, useState } from "react";
import type { ChartSeries, Run, Summary } from "../api/types";
import { formatCount, formatValue, plural } from "../format/numbers";
import { colorVariable } from "../runs/color";
import { Empty, Waiting } from "../ui/states";
import { Plot } from "./Plot";
import { useSeries } from "./queries";
import { type StepRange, traceOf } from "./trace";

interface Props {
  run: Run;
  name: string;
  summary: Summary;
  range: StepRange | null;
  onZoom: (range: StepRange | null) => void;
}

export function ChartCard({ run, name, summary, range, onZoom }: Props) {
  const query = useSeries(run.id, name, range, JSON.stringify([run.attempt, run.status, summary]));
  const { data } = query;
  const series = data?.series;
  const trace = useMemo(() => data?.series && traceOf(data.series), [data]);
  const [hovered, setHovered] = useState<number | null>(null);
  const nonfinite = series?.nonfinite.reduce((sum, count) => sum + count, 0) ?? 0;
  const points = series?.count.reduce((sum, count) => sum + count, nonfinite) ?? 0;
  return (
    <figure className="chart" aria-label={name}>
      <figcaption>
        <h3 title={name}>{name}</h3>
        {nonfinite > 0 && <span className="nonfinite">▼ {formatCount(nonfinite)} not finite</span>}
        <span className="last" title={`${summary.last} at step ${formatCount(summary.last_step)}`}>
          {formatValue(summary.last)}
        </span>
      </figcaption>
      {!data && <Waiting query={query} />}
      {data && points === 0 && <Empty>No points in this range.</Empty>}
      {points > 0 && summary.count === 1 && (
        <p className="state">
          <span className="single-value">{formatValue(summary.last)}</span>
          logged once, at step {formatCount(summary.last_step)}
        </p>
      )}
      {data && trace && points > 0 && summary.count !== 1 && (
        <Plot
          label={`${plural(points, "point")} by step`}
          colorVariable={colorVariable(run.color)}
          trace={trace}
          range={data.range}
          onZoom={onZoom}
          onHover={setHovered}
        />
      )}
      {series && hovered !== null && hovered < series.step.length && <Readout series={series} index={hovered} />}
    </figure>
  );
}

function Readout({ series, index }: { series: ChartSeries; index: number }) {
  const step = series.step[index] ?? 0;
  const value = (column: ChartSeries["mean"]) => formatValue(column[index] ?? "NaN", 5);
  const bucket = series.width > 1;
  return (
    <p className="readout">
      <strong>{value(series.mean)}</strong>
      {bucket && ` (${value(series.min)} to ${value(series.max)})`}
      <br />
      <span className="muted">
        {bucket ? `steps ${formatCount(step)}–${formatCount(step + series.width - 1)}` : `step ${formatCount(step)}`}
      </span>
    </p>
  );
}
