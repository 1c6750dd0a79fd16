import { useInfiniteQuery } from "@tanstack/react-query";
import { api, body, cursorOf, FIRST_PAGE, ofRun } from "@/api/client";
import { IDLE } from "@/api/polling";
import type { Run } from "@/api/types";
import { paceOf, partKey } from "@/shared/runs/queries";

export function useRunLineage(run: Run) {
  return useInfiniteQuery({
    queryKey: partKey(run.id, "lineage"),
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET("/api/v1/runs/{run_id}/lineage", { params: { ...ofRun(run.id), query: { cursor } } })),
    initialPageParam: FIRST_PAGE,
    getNextPageParam: cursorOf,
    refetchInterval: Math.min(IDLE, 2 * paceOf(run)),
  });
}

export function useItemLineage(project: string, id: string) {
  const path = { project, item_id: id };
  return useInfiniteQuery({
    queryKey: ["models", project, "lineage", id],
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET("/api/v1/projects/{project}/lineage/{item_id}", { params: { path, query: { cursor } } })),
    initialPageParam: FIRST_PAGE,
    getNextPageParam: cursorOf,
    refetchInterval: IDLE,
  });
}
