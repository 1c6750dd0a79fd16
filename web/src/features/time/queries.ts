import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, body, ofRun } from "@/api/client";
import { IDLE, LIVE, untilAnswered } from "@/api/polling";
import type { components } from "@/api/schema";
import type { Run } from "@/api/types";
import { partKey } from "@/shared/runs/queries";
import { isActive } from "@/shared/runs/status";

export type Grouping = components["schemas"]["Usage"]["by"];

export interface Stack {
  rank: number | null;
  host: string | null;
  pid: number;
  threads: { name: string; frames: { file: string; line: number; function: string }[] }[];
}

export function useTimeline(run: Run) {
  return useQuery({
    queryKey: partKey(run.id, "timeline"),
    queryFn: () => body(api.GET("/api/v1/runs/{run_id}/timeline", { params: ofRun(run.id) })),
    refetchInterval: isActive(run) ? 2 * LIVE : IDLE,
  });
}

export function useStacks(id: string, event: number) {
  return useQuery({
    queryKey: ["stacks", id, event],
    queryFn: async () => {
      const params = { path: { run_id: id, event } };
      const found = await body(api.GET("/api/v1/runs/{run_id}/events/{event}", { params }));
      return { stacks: found.stacks as Stack[], differs: (found.differs ?? []) as number[] };
    },
    refetchInterval: untilAnswered,
  });
}

export function useUsage(by: Grouping, days: number | null) {
  return useQuery({
    queryKey: ["usage", by, days],
    queryFn: () => {
      const since = days === null ? undefined : new Date(Date.now() - days * 86_400_000).toISOString();
      return body(api.GET("/api/v1/usage", { params: { query: { by, since } } }));
    },
    placeholderData: keepPreviousData,
    refetchInterval: 3 * IDLE,
  });
}
