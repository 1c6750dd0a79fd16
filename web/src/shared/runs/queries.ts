import { useMutation, useQuery } from "@tanstack/react-query";
import { api, body, hasStatus, ofRun } from "@/api/client";
import { IDLE, LIVE, queryClient } from "@/api/polling";
import type { components } from "@/api/schema";
import type { Run, Trashed } from "@/api/types";
import { isActive } from "./status";

/** A run with more metric names than this is polled less often, in proportion. */
const NAMES_A_POLL = 2000;
const MOST_SLOWED = 20;

/** An ended run still changes: it can be resumed, scored or written to from the side. */
export const paceOf = (run: Run) => (isActive(run) ? LIVE : IDLE);

/** For a link to a run of which only the id is at hand. */
export function useRunLabel(id = "") {
  return useQuery({
    queryKey: ["run-label", id],
    enabled: id !== "",
    queryFn: async () => {
      const run = await body(api.GET("/api/v1/runs/{run_id}", { params: ofRun(id) })).catch((error: unknown) => {
        if (hasStatus(error, 404) || hasStatus(error, 403)) return undefined;
        throw error;
      });
      return { name: run?.name, color: run?.color, ranked: run?.policy?.best[0]?.metric };
    },
    refetchInterval: ({ state }) => (state.error ? IDLE / 2 : 6 * IDLE),
  }).data;
}

/** A run in the trash is answered with its entry there. */
export function useRun(id: string) {
  return useQuery({
    queryKey: ["run", id],
    queryFn: async (): Promise<Run | Trashed> => {
      try {
        const run = await body(api.GET("/api/v1/runs/{run_id}", { params: ofRun(id) }));
        const before = queryClient.getQueryData<Run>(["run", id]);
        // The run's parts slow their polls when it ends, and must not miss what it wrote last.
        if (before && before.status !== run.status) void refreshParts(id);
        return run;
      } catch (error) {
        const trash = hasStatus(error, 404) ? (await body(api.GET("/api/v1/trash"))).items : [];
        return trash.find((entry) => entry.run === id) ?? Promise.reject(error);
      }
    },
    structuralSharing: shareFields,
    refetchInterval: ({ state: { data, error } }) => {
      if (!data || error) return LIVE;
      if (isTrashed(data)) return IDLE;
      const width = Math.min(MOST_SLOWED, Math.ceil(Object.keys(data.summary).length / NAMES_A_POLL));
      return Math.max(paceOf(data), LIVE * width);
    },
  });
}

export const isTrashed = (found: Run | Trashed): found is Trashed => "purged_after" in found;

/** A field that a poll did not change stays the same object, so that what shows it need not render again. */
function shareFields(old: unknown, next: unknown) {
  const before = new Map(Object.entries(old ?? {}));
  const fields = Object.entries(next ?? {}).map(([name, value]) => {
    const same = JSON.stringify(before.get(name)) === JSON.stringify(value);
    return [name, same ? before.get(name) : value] as const;
  });
  return fields.every(([name, value]) => before.get(name) === value) ? old : Object.fromEntries(fields);
}

export const refreshRun = (id: string) => queryClient.invalidateQueries({ queryKey: ["run", id] });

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
    onSuccess: () => Promise.all([refreshRun(id), queryClient.invalidateQueries({ queryKey: ["jobs"] })]),
  });
}

export function useEdit(id: string) {
  return useMutation({
    mutationFn: (changes: components["schemas"]["UpdateRun"]) =>
      body(api.PATCH("/api/v1/runs/{run_id}", { params: ofRun(id), body: changes })),
    onSettled: () => refreshRun(id),
  });
}
