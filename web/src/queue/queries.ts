import { useMutation, useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { api, body, newKey } from "../api/client";
import { IDLE, LIVE, queryClient } from "../api/polling";
import { useRuns } from "../runs/queries";
import type { Submission } from "./draft";

const refresh = (...keys: string[]) =>
  Promise.all(keys.map((key) => queryClient.invalidateQueries({ queryKey: [key] })));

export const useWorkers = () => useQuery({ queryKey: ["workers"], queryFn: () => body(api.GET("/api/v1/workers")) });

/** The running runs by id. Pages come newest first, so it reads on until it has those that are `wanted`. */
export function useRunning(wanted: string[]) {
  const { query, runs } = useRuns({ status: ["running"] });
  const byId = new Map(runs?.map((run) => [run.id, run]));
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
    onSuccess: () => refresh("workers", "runs"),
  });
}

/** `onRefused` hears which field the server objects to. */
export function useSubmit(onRefused: (field: string, detail: string) => void) {
  // Sending the same again after a lost reply must not queue a second job.
  const unanswered = useRef<{ json: string; key: string }>(undefined);
  return useMutation({
    mutationFn: (submission: Submission) => {
      const json = JSON.stringify(submission);
      if (unanswered.current?.json !== json) unanswered.current = { json, key: newKey() };
      const headers = { "Idempotency-Key": unanswered.current.key };
      return body(
        api.POST("/api/v1/jobs", { body: submission, headers }).then((reply) => {
          if (reply.error?.field) onRefused(reply.error.field, reply.error.detail);
          return reply;
        }),
      );
    },
    onSuccess: () => {
      unanswered.current = undefined;
      void refresh("runs", "projects");
    },
  });
}
