import type { Histogram, HistogramName } from "@/api/types";
import { formatCount, formatValue } from "@/shared/format/numbers";
import { useSettled } from "@/shared/ui/useSettled";
import { useHistogram } from "./histogramQueries";

const WIDTH = 176;
const HEIGHT = 48;

/** Their areas are the counts, since bins may differ in width. One that holds anything is never flat. */
function barsOf({ counts, edges }: Histogram): string {
  const used = counts.flatMap((count, bin) => (count > 0 ? [bin] : []));
  const [low, high] = [edges[used[0] ?? 0] ?? 0, edges[(used.at(-1) ?? 0) + 1] ?? 0];
  const size = Math.max(-low, high);
  const across = (edge = 0) => (low < high ? ((edge / size - low / size) / (high / size - low / size)) * WIDTH : 0);
  const bars = used.map((bin) => {
    const left = low < high ? across(edges[bin]) : WIDTH / 2;
    const width = Math.max(1, across(edges[bin + 1]) - left);
    return { left: Math.min(left, WIDTH - 1), width, density: (counts[bin] ?? 0) / width };
  });
  const densest = Math.max(...bars.map((bar) => bar.density));
  return bars
    .map(({ left, width, density }) => {
      const drawn = width > 2.5 ? width - 0.6 : width;
      return `M${left} ${HEIGHT}v${-Math.max(1.5, (density / densest) * HEIGHT)}h${drawn}V${HEIGHT}z`;
    })
    .join("");
}

function nonfiniteOf({ nan, posinf, neginf }: Histogram): string {
  if (nan < 0 || posinf < 0) return nan < 0 ? "Has NaN" : "Has infinities";
  const kinds = [
    [nan, "NaN"],
    [posinf, "∞"],
    [neginf, "-∞"],
  ] as const;
  return kinds.flatMap(([count, kind]) => (count ? [`${formatCount(count)} ${kind}`] : [])).join(", ");
}

interface Props {
  run: string;
  series: HistogramName;
  step: number;
  /** How many histograms the step's column has. */
  among: number;
  side: "left" | "right";
}

export function HistogramBars({ run, series, step, among, side }: Props) {
  const { data: one, error } = useHistogram(run, series, useSettled(step, 40));
  const total = one?.counts.reduce((sum, count) => sum + count, 0) ?? 0;
  return (
    <div className={`readout histogram-bars ${side}`} role="status">
      <div>
        <strong>Step {formatCount(one?.step ?? step)}</strong>
        {among > 1 && <span className="muted">the most extreme of {formatCount(among)}</span>}
      </div>
      {error && <span className="nonfinite">{error.message}</span>}
      {one && total > 0 && (
        <>
          <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" aria-hidden="true">
            <path d={barsOf(one)} />
          </svg>
          <div className="muted">
            <span>{formatValue(one.min)}</span>
            <span>{formatValue(one.max)}</span>
          </div>
          <div>
            <span>mean {formatValue(one.mean, 3)}</span>
            <span>norm {formatValue(one.norm, 3)}</span>
          </div>
        </>
      )}
      {one && (
        <div>
          {one.nan >= 0 && one.posinf >= 0 && (
            <span className="muted">
              {formatCount(total)} finite{one.is_shard && " in one shard"}
            </span>
          )}
          <span className="nonfinite">{nonfiniteOf(one)}</span>
        </div>
      )}
    </div>
  );
}
