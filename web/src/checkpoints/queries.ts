import { useInfiniteQuery, useMutation, useQuery } from "@tanstack/react-query";
import { api, body, cursorOf, FIRST_PAGE, ofRun } from "../api/client";
import type { Checkpoint, Run } from "../api/types";
import { paceOf, partKey, refreshParts } from "../runs/queries";

const LIST = "/api/v1/runs/{run_id}/checkpoints";
const PIN = "/api/v1/runs/{run_id}/checkpoints/{selector}/pin";

export function useKept(run: Run) {
  return useQuery({
    queryKey: partKey(run.id, "kept"),
    queryFn: () => body(api.GET(LIST, { params: ofRun(run.id) })),
    refetchInterval: paceOf(run),
  });
}

export function usePruned(run: Run) {
  return useInfiniteQuery({
    queryKey: partKey(run.id, "pruned"),
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET(LIST, { params: { ...ofRun(run.id), query: { state: "pruned", cursor } } })),
    initialPageParam: FIRST_PAGE,
    getNextPageParam: cursorOf,
    refetchInterval: paceOf(run),
  });
}

export function useTogglePin(checkpoint: Checkpoint) {
  const request = { params: { path: { run_id: checkpoint.run, selector: checkpoint.id } } };
  return useMutation({
    mutationFn: () => body(checkpoint.pinned ? api.DELETE(PIN, request) : api.PUT(PIN, request)),
    onSuccess: () => refreshParts(checkpoint.run),
  });
}
