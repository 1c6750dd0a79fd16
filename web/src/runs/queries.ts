import { useInfiniteQuery, useMutation, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { api, body, ofRun } from "../api/client";
import { IDLE, LIVE, queryClient } from "../api/polling";
import type { Run, Status } from "../api/types";

const PAGE_SIZE = 100;

export const isActive = (run: Run) => run.status === "queued" || run.status === "running";

/** An ended run still changes: it can be resumed, scored or written to from the side. */
export const paceOf = (run: Run) => (isActive(run) ? LIVE : IDLE);

export function useRuns(filter: { project?: string; status?: Status[] }) {
  const query = useInfiniteQuery({
    queryKey: ["runs", filter],
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET("/api/v1/runs", { params: { query: { ...filter, cursor, limit: PAGE_SIZE } } })),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.next_cursor ?? undefined,
    // A poll reads every loaded page again, so a long table polls less often.
    refetchInterval: ({ state }) => LIVE * (state.data?.pages.length ?? 1),
  });
  const runs = useMemo(() => query.data?.pages.flatMap((page) => page.items), [query.data]);
  return { query, runs };
}

export function useRun(id: string) {
  return useQuery({
    queryKey: ["run", id],
    queryFn: async () => {
      const run = await body(api.GET("/api/v1/runs/{run_id}", { params: ofRun(id) }));
      const before = queryClient.getQueryData<Run>(["run", id]);
      // The run's parts slow their polls when it ends, and must not miss what it wrote last.
      if (before && before.status !== run.status) void refreshParts(id);
      return run;
    },
    refetchInterval: ({ state }) => (state.data && !state.error ? paceOf(state.data) : LIVE),
  });
}

export const partKey = (id: string, ...part: string[]) => ["run-part", id, ...part];

export const refreshParts = (id: string) => queryClient.invalidateQueries({ queryKey: partKey(id) });

export function useAttempts(run: Run) {
  return useQuery({
    queryKey: partKey(run.id, "attempts"),
    queryFn: () => body(api.GET("/api/v1/runs/{run_id}/attempts", { params: ofRun(run.id) })),
    // Each attempt carries its diff and its packages, so it is polled fast only until those have come.
    refetchInterval: ({ state }) => {
      const attempts = state.data?.items ?? [];
      return attempts.length === run.attempt && attempts.at(-1)?.environment ? IDLE : paceOf(run);
    },
  });
}

export function useCancel(id: string) {
  return useMutation({
    mutationFn: () => body(api.POST("/api/v1/runs/{run_id}/cancel", { params: ofRun(id) })),
    onSuccess: () => queryClient.invalidateQueries({ queryKey: ["run", id] }),
  });
}
