import { useInfiniteQuery, useMutation, useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { ApiError, api, body, cursorOf, FIRST_PAGE, newKey } from "@/api/client";
import { IDLE, LIVE, queryClient } from "@/api/polling";
import type { Submission, SweepRequest } from "./draft";

const refresh = (...keys: string[]) =>
  Promise.all(keys.map((key) => queryClient.invalidateQueries({ queryKey: [key] })));

export const useWorkers = () => useQuery({ queryKey: ["workers"], queryFn: () => body(api.GET("/api/v1/workers")) });

/** In the order in which workers take them. */
export function useJobs(status: "queued" | "running") {
  const query = useInfiniteQuery({
    queryKey: ["jobs", status],
    queryFn: ({ pageParam: cursor }) => body(api.GET("/api/v1/jobs", { params: { query: { status, cursor } } })),
    initialPageParam: FIRST_PAGE,
    getNextPageParam: cursorOf,
    // A poll reads every loaded page again, so a long table polls less often.
    refetchInterval: ({ state }) => LIVE * (state.data?.pages.length ?? 1),
  });
  const byId = new Map(query.data?.pages.flatMap((page) => page.items.map((run) => [run.id, run] as const)));
  return { query, byId, total: query.data?.pages[0]?.total };
}

/** The running jobs by id. It reads on until it has those that are `wanted`. */
export function useRunning(wanted: string[]) {
  const { query, byId } = useJobs("running");
  const more = query.hasNextPage && !query.isFetching && !query.error && wanted.some((id) => !byId.has(id));
  const { fetchNextPage } = query;
  useEffect(() => {
    if (more) void fetchNextPage();
  }, [more, fetchNextPage]);
  return byId;
}

export function useRecipes() {
  return useQuery({
    queryKey: ["recipes"],
    queryFn: () => body(api.GET("/api/v1/recipes")),
    refetchInterval: ({ state }) => (state.data?.items.length ? IDLE : LIVE),
  });
}

export function useDrain(id: string) {
  return useMutation({
    mutationFn: (drain: boolean) =>
      body(api.POST("/api/v1/workers/{worker_id}/drain", { params: { path: { worker_id: id } }, body: { drain } })),
    onSuccess: () => refresh("workers", "jobs"),
  });
}

export function useClear(id: string) {
  return useMutation({
    mutationFn: () => body(api.POST("/api/v1/workers/{worker_id}/clear", { params: { path: { worker_id: id } } })),
    onSuccess: () => refresh("workers", "jobs"),
  });
}

/** `onRefused` hears which field the server objects to. */
export function useSubmit(onRefused: (field: string, detail: string) => void) {
  // Sending the same again after a lost reply must not queue a second job.
  const unanswered = useRef<{ json: string; key: string }>(undefined);
  return useMutation({
    mutationFn: async (
      submission: Submission | SweepRequest,
    ): Promise<{ id: string; name: string; color?: number }> => {
      const json = JSON.stringify(submission);
      if (unanswered.current?.json !== json) unanswered.current = { json, key: newKey() };
      const headers = { "Idempotency-Key": unanswered.current.key };
      try {
        return await ("parameters" in submission
          ? body(api.POST("/api/v1/sweeps", { body: submission, headers }))
          : body(api.POST("/api/v1/jobs", { body: submission, headers })));
      } catch (error) {
        if (error instanceof ApiError && error.problem?.field) onRefused(error.problem.field, error.message);
        throw error;
      }
    },
    onSuccess: () => {
      unanswered.current = undefined;
      void refresh("jobs", "projects", "sweeps", "identity"); // Whoever makes a project is its admin.
    },
  });
}
