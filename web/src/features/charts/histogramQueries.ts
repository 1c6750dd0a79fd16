import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, body, ofRun } from "@/api/client";
import { untilAnswered } from "@/api/polling";
import type { HistogramName, Run } from "@/api/types";
import { paceOf, partKey } from "@/shared/runs/queries";
import type { Range } from "./view";

/** What is read again only when the version in its key changes. */
const BY_VERSION = {
  placeholderData: keepPreviousData,
  staleTime: Number.POSITIVE_INFINITY,
  gcTime: 15_000,
  refetchInterval: untilAnswered,
} as const;

export function useHistogramNames(run: Run) {
  return useQuery({
    queryKey: partKey(run.id, "histograms"),
    queryFn: async () =>
      (await body(api.GET("/api/v1/runs/{run_id}/histogram-names", { params: ofRun(run.id) }))).items,
    refetchInterval: paceOf(run),
  });
}

export function useLayers(run: string, names: HistogramName[]) {
  return useQuery({
    queryKey: ["layers", run, names.reduce((sum, { version }) => sum + version, 0)],
    queryFn: async () => (await body(api.GET("/api/v1/runs/{run_id}/layers", { params: ofRun(run) }))).items,
    ...BY_VERSION,
  });
}

export function useHeatMap(run: string, { name, version }: HistogramName, range: Range | null) {
  const query = { name, from: range?.[0], to: range?.[1] };
  return useQuery({
    queryKey: ["heat-map", run, version, query],
    queryFn: () => body(api.GET("/api/v1/runs/{run_id}/heat-map", { params: { ...ofRun(run), query } })),
    ...BY_VERSION,
    structuralSharing: false,
  });
}

/** Of a step that was logged several times, the histogram that stands out most. */
export function useHistogram(run: string, { name, version }: HistogramName, step: number) {
  const query = { name, from: step, to: step, limit: 100 };
  return useQuery({
    queryKey: ["histogram", run, version, query],
    queryFn: async () => {
      const { items } = await body(api.GET("/api/v1/runs/{run_id}/histograms", { params: { ...ofRun(run), query } }));
      const reach = items.map((one) =>
        one.nan || one.posinf || one.neginf
          ? Number.POSITIVE_INFINITY
          : Math.max(-Number(one.min), Number(one.max)) || 0,
      );
      return items[reach.indexOf(Math.max(...reach))] ?? null;
    },
    ...BY_VERSION,
  });
}
