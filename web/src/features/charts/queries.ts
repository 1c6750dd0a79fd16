import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, hasStatus } from "@/api/client";
import { IDLE, LIVE } from "@/api/polling";
import type { Axis, Range } from "./view";

/** A browser has six connections to a host, and the rest of the page needs some. */
const AT_ONCE = 3;
const CATCH_UP = 100;

export interface Asked {
  runs: string[];
  names: string[];
  axis: Axis;
  range: Range | null;
  buckets: number;
  superseded: boolean;
}

let running = 0;
const waiting: (() => void)[] = [];

async function inTurn<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  if (running < AT_ONCE) running++;
  else await new Promise<void>((resolve) => waiting.push(resolve));
  try {
    signal.throwIfAborted();
    return await work();
  } finally {
    const next = waiting.shift();
    if (next) next();
    else running--;
  }
}

export function fetchSeries({ runs, names, axis, range, buckets, superseded }: Asked) {
  const request = { runs, names, x: axis, from: range?.[0], to: range?.[1], buckets, superseded };
  return body(api.POST("/api/v1/charts/query", { body: request }));
}

/**
 * Fetches again only when `version` changes, so a series that stands still costs nothing, and the slower the answer
 * the longer the rest. The last reply stays until the next has come.
 */
export function useSeries(asked: Asked, version: string, enabled = true) {
  const query = useQuery({
    queryKey: ["chart", asked],
    enabled,
    queryFn: ({ signal }) =>
      inTurn(signal, async () => {
        const started = performance.now();
        const { series, without_axis: withoutAxis } = await fetchSeries(asked);
        return { series, withoutAxis, asked, version, took: performance.now() - started };
      }),
    staleTime: Number.POSITIVE_INFINITY,
    gcTime: 15_000,
    structuralSharing: false,
    refetchInterval: ({ state: { error, data } }) => {
      if (error) return hasStatus(error, 422) ? IDLE : LIVE;
      if (!data || data.version === version) return false;
      // The timer starts anew whenever its length changes, so that depends on nothing but the reply.
      return Math.max(CATCH_UP, Math.min(3 * data.took, IDLE));
    },
  });
  const [last, setLast] = useState(query.data);
  if (query.data && query.data !== last) setLast(query.data);
  return { query, reply: query.data ?? (query.errorUpdateCount ? undefined : last) };
}
