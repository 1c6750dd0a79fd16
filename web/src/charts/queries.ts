import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import { LIVE } from "../api/polling";
import type { StepRange } from "./trace";

const BUCKETS = 500;
const CATCH_UP = 100;

/** Fetches again only when `version` changes, so a series that stands still costs nothing. */
export function useSeries(run: string, name: string, range: StepRange | null, version: string) {
  return useQuery({
    queryKey: ["chart", run, name, range],
    queryFn: async () => {
      const request = { runs: [run], names: [name], buckets: BUCKETS, from: range?.[0], to: range?.[1] };
      const chart = await body(api.POST("/api/v1/charts/query", { body: request }));
      return { series: chart.series[0], range, version };
    },
    placeholderData: keepPreviousData,
    staleTime: Number.POSITIVE_INFINITY,
    refetchInterval: ({ state }) => (state.error ? LIVE : state.data?.version === version ? false : CATCH_UP),
  });
}
