import { type KeyboardEvent, type PointerEvent, useEffect, useMemo, useRef, useState } from "react";
import type { HeatMap, HistogramName } from "@/api/types";
import { formatCount, plural } from "@/shared/format/numbers";
import { Empty, Waiting } from "@/shared/ui/states";
import { HistogramBars } from "./HistogramBars";
import { inkOf, type Layout, layOut, pixelSpan, stepTicks, straysOf } from "./heat";
import { useHeatMap } from "./histogramQueries";
import type { Range } from "./view";

const LEAST_DRAG = 4;
const KEYS = "← → choose a step, + zooms in, 0 resets";

interface Props {
  run: string;
  series: HistogramName;
  range: Range | null;
  onZoom: (range: Range | null) => void;
}

const sum = (counts: number[]) => counts.reduce((a, b) => a + b, 0);
const percent = (part: number) => `${100 * part}%`;

export function HeatMapCard(props: Props) {
  const { run, series, range } = props;
  const query = useHeatMap(run, series, range);
  const map = query.data;
  const layout = useMemo(() => map && layOut(map, range), [map, range]);
  const nonfinite = sum(map?.nonfinite ?? []);
  return (
    <figure className="chart heat-map" aria-label={series.name} aria-busy={query.isPending || query.isPlaceholderData}>
      <figcaption>
        <h3 title={series.name}>{series.name}</h3>
        {nonfinite > 0 && <span className="nonfinite">▼ {formatCount(nonfinite)} not finite</span>}
        {layout?.log && <span className="muted">log</span>}
      </figcaption>
      {!map && <Waiting query={query} />}
      {map?.first.length === 0 && <Empty>No histograms in this range.</Empty>}
      {map && layout && map.first.length > 0 && <HeatPlot {...props} map={map} layout={layout} />}
    </figure>
  );
}

/** Keeps the canvas drawn, through changes of data, size and colour scheme. */
function useCanvas(map: HeatMap, layout: Layout) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [width, setWidth] = useState(0);
  useEffect(() => {
    const element = canvas.current;
    const context = element?.getContext("2d");
    if (!element || !context) return;
    const paint = () => {
      const { clientWidth: width, clientHeight: height } = element;
      if (!width || !height) return;
      Object.assign(element, { width, height });
      context.putImageData(inkOf(map, layout, width, height), 0, 0);
      context.globalCompositeOperation = "source-in";
      context.fillStyle = getComputedStyle(element).color;
      context.fillRect(0, 0, width, height);
      setWidth(width);
    };
    const observer = new ResizeObserver(paint);
    observer.observe(element);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    scheme.addEventListener("change", paint);
    return () => {
      observer.disconnect();
      scheme.removeEventListener("change", paint);
    };
  }, [map, layout]);
  return { canvas, width };
}

function HeatPlot({ run, series, onZoom, map, layout }: Props & { map: HeatMap; layout: Layout }) {
  const { canvas, width } = useCanvas(map, layout);
  const strays = useMemo(() => straysOf(map), [map]);
  const [pointed, setPointed] = useState<number | null>(null);
  const [drag, setDrag] = useState<Range | null>(null);
  const [from, to] = layout.steps;
  const stepAt = (part: number) => from + part * (to - from);
  const columnAt = (step: number) =>
    Math.max(
      0,
      map.first.findLastIndex((first) => first <= step),
    );
  const column = pointed === null ? null : columnAt(pointed);
  const boxOf = (index: number) => {
    const [left, right] = pixelSpan(
      layout.across(map.first[index] ?? 0),
      layout.across(layout.ends[index] ?? 0),
      width,
    );
    return { left, width: right - left };
  };

  function locate(event: PointerEvent) {
    const box = event.currentTarget.getBoundingClientRect();
    const part = Math.max(0, Math.min(1, (event.clientX - box.left) / box.width));
    setPointed(stepAt(part));
    return part;
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.metaKey || event.ctrlKey || event.altKey) return;
    const last = map.first.length - 1;
    const moveTo = (index: number) => setPointed(map.first[Math.max(0, Math.min(last, index))] ?? null);
    const stride = event.shiftKey ? 20 : 1;
    const centre = map.notable[column ?? last >> 1] ?? from;
    const narrow = () => onZoom([(from + centre) / 2, (to - 1 + centre) / 2]);
    const actions: Record<string, () => void> = {
      ArrowLeft: () => moveTo(column === null ? last : column - stride),
      ArrowRight: () => moveTo(column === null ? 0 : column + stride),
      Home: () => moveTo(0),
      End: () => moveTo(last),
      "+": narrow,
      "=": narrow,
      "0": () => onZoom(null),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]?.();
  }

  const handlers = {
    onKeyDown,
    onBlur: () => setPointed(null),
    onDoubleClick: () => onZoom(null),
    onPointerDown(event: PointerEvent) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      const part = locate(event);
      setDrag([part, part]);
    },
    onPointerMove(event: PointerEvent) {
      const part = locate(event);
      if (drag) setDrag([drag[0], part]);
    },
    onPointerUp() {
      setDrag(null);
      if (!drag || Math.abs(drag[1] - drag[0]) * width < LEAST_DRAG) return;
      onZoom([stepAt(Math.min(...drag)), stepAt(Math.max(...drag))]);
    },
    onPointerCancel: () => setDrag(null),
    onPointerLeave: (event: PointerEvent) => event.pointerType !== "touch" && setPointed(null),
  };

  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it takes the keys that its label lists
    <div className="plot" role="application" aria-label={`Heat map. ${KEYS}`} tabIndex={0} {...handlers}>
      <canvas ref={canvas} role="img" aria-label={`${plural(sum(map.count), "histogram")} by step`} />
      <div className="heat-marks" aria-hidden="true">
        {layout.valueTicks.map(({ at, label }) => (
          <span key={at} className="value-tick" style={{ bottom: percent(at) }}>
            {label}
          </span>
        ))}
        {stepTicks(layout, Math.max(2, width / 64)).map(({ at, label }) => (
          <span key={at} className="step-tick" style={{ left: percent(at) }}>
            {label}
          </span>
        ))}
        {map.first.map((first, index) =>
          map.nonfinite[index] ? <span key={first} className="heat-nonfinite" style={boxOf(index)} /> : null,
        )}
        {strays.map(({ column, value }) => (
          <span
            key={`${column} ${value}`}
            className="heat-stray"
            style={{ left: boxOf(column).left + boxOf(column).width / 2, bottom: percent(layout.up(value)) }}
          />
        ))}
        {column !== null && <span className="plot-selection" style={boxOf(column)} />}
        {drag && (
          <span
            className="plot-selection"
            style={{ left: percent(Math.min(...drag)), width: percent(Math.abs(drag[1] - drag[0])) }}
          />
        )}
      </div>
      {column !== null && (
        <HistogramBars
          run={run}
          series={series}
          step={map.notable[column] ?? 0}
          among={map.count[column] ?? 1}
          side={boxOf(column).left > width / 2 ? "left" : "right"}
        />
      )}
    </div>
  );
}
