import { useMemo } from "react";
import { isSystem } from "@/shared/metrics";
import { setParams, useParam, useParamList } from "@/shared/params";
import { useArrangement } from "./arrangement";
import type { Chart } from "./layout";

export type Range = readonly [from: number, to: number];

/** `step`, `time`, `elapsed` or `metric:NAME`, as the chart route takes it. */
export type Axis = string;

export const isMetric = (axis: Axis) => axis.startsWith("metric:");
export const isTime = (axis: Axis) => axis === "time" || axis === "elapsed";
export const axisName = (axis: Axis) =>
  isMetric(axis)
    ? axis.slice("metric:".length)
    : axis === "step"
      ? axis
      : axis === "time"
        ? "wall time"
        : "elapsed time";

export const toggled = (list: string[], item: string) =>
  list.includes(item) ? list.filter((other) => other !== item) : [...list, item];

/** The nearest range that an axis can draw, or null if it is too narrow to tell its ends apart. */
export function usableRange(axis: Axis, [low, high]: Range): Range | null {
  const limit = axis === "step" ? Number.MAX_SAFE_INTEGER : isTime(axis) ? 1e12 : Number.MAX_VALUE;
  const [from, to] = [Math.max(low, -limit), Math.min(high, limit)];
  if (axis === "step") return from < to ? [Math.floor(from), Math.ceil(to)] : null;
  return to - from > Math.max(Math.abs(to) * 1e-12, isTime(axis) ? 0.005 : 0) ? [from, to] : null;
}

function parseRange(axis: Axis, text: string): Range | null {
  const [from = Number.NaN, to = Number.NaN] = text.split("_").map(Number.parseFloat);
  return usableRange(axis, [from, to]);
}

/** The names in the address that say how charts are drawn, whichever runs they are of. */
export const CHART_PARAMS = ["x", "otherx", "smooth", "scale", "otherscale", "superseded", "closed"];

const isAxis = (text: string) => text === "step" || isTime(text) || isMetric(text);

/** Values by key, in one name of the address. No series' name has a tab. */
function useParamMap(name: string) {
  const [pairs, setPairs] = useParamList(name);
  return {
    size: pairs.length,
    get: (key: string) => pairs.find((pair) => pair.startsWith(`${key}\t`))?.slice(key.length + 1) ?? "",
    set: (key: string, value: string | null | undefined) =>
      setPairs([...pairs.filter((pair) => !pair.startsWith(`${key}\t`)), ...(value ? [`${key}\t${value}`] : [])]),
  };
}

/** What all the charts of a page share. It lives in the address. */
export function useSettings() {
  const [x] = useParam("x");
  const [zoom] = useParam("zoom");
  const [systemZoom] = useParam("syszoom");
  const otherZooms = useParamMap("otherzoom");
  const [smooth, setSmooth] = useParam("smooth", "0");
  const [scale] = useParam("scale");
  const [superseded, setSuperseded] = useParam("superseded");
  const unzoomed = { zoom: null, syszoom: null, otherzoom: null };
  return {
    axis: isAxis(x) ? x : "step",
    /** Null leaves each chart the axis that its series is defined to have. */
    chosenAxis: isAxis(x) ? x : null,
    setAxis: (axis: Axis | null) => setParams({ x: axis, ...unzoomed }),
    zoom,
    systemZoom,
    otherZooms,
    resetZoom: () => setParams(unzoomed),
    smoothing: Math.min(100, Math.max(0, Number(smooth) || 0)),
    setSmoothing: setSmooth,
    log: scale === "log",
    setLog: (log: boolean) => setParams({ scale: log ? "log" : null, otherscale: null }),
    superseded: superseded === "1",
    setSuperseded: (shown: boolean) => setSuperseded(shown ? "1" : ""),
  };
}

/**
 * How one chart is shown. Its axis is its own choice, or the page's, or its series' definition's. The steps of system
 * series only count samples, so they go by `systemAxis`. Charts on the same axis share a zoom.
 */
export function useView({ key, names }: Chart, systemAxis: Axis) {
  const { has, definitionOf } = useArrangement();
  const settings = useSettings();
  const [others, setOthers] = useParamList("otherscale");
  const axes = useParamMap("otherx");
  const ofSystem = names.length > 0 && names.every(isSystem);
  const ownAxis = isAxis(axes.get(key)) ? axes.get(key) : null;
  const apart = ofSystem && !ownAxis && !isTime(settings.axis);
  const defined = names.map((name) => definitionOf(name)?.x).find(Boolean) ?? "step";
  const wanted = apart
    ? systemAxis
    : (ownAxis ?? settings.chosenAxis ?? (isAxis(defined) ? defined : `metric:${defined}`));
  const missing = isMetric(wanted) && !has(axisName(wanted)) ? axisName(wanted) : null;
  const axis = missing === null ? wanted : "step";
  const isPages = axis === settings.axis;
  const zoom = apart ? settings.systemZoom : isPages ? settings.zoom : settings.otherZooms.get(axis);
  return {
    axis,
    ownAxis,
    setOwnAxis: (chosen: Axis | null) => axes.set(key, chosen),
    /** What the page's controls do not say of the axis. */
    remark: missing !== null ? `no ${missing}, so by step` : apart || isPages ? null : `by ${axisName(axis)}`,
    range: useMemo(() => parseRange(axis, zoom), [axis, zoom]),
    setRange(range: Range | null) {
      const usable = range && usableRange(axis, range);
      if (range && !usable) return;
      if (apart || isPages) setParams({ [apart ? "syszoom" : "zoom"]: usable?.join("_") ?? null });
      else settings.otherZooms.set(axis, usable?.join("_"));
    },
    smoothing: settings.smoothing,
    superseded: settings.superseded,
    log: (settings.log && !ofSystem) !== others.includes(key),
    toggleLog: () => setOthers(toggled(others, key)),
  };
}
