import { type UseQueryResult, useQueries, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, ofRun } from "@/api/client";
import { IDLE, LIVE, untilAnswered } from "@/api/polling";
import { ROOT_URL } from "@/api/root";
import type { Media, Run } from "@/api/types";
import { partKey } from "@/shared/runs/queries";
import { isActive } from "@/shared/runs/status";

export const MOST_TEXT_BYTES = 64 * 1024;

export type MediaRun = Pick<Run, "id" | "name" | "color" | "status">;

/** All that some runs have logged under one name. */
export interface Strip {
  name: string;
  kind: string;
  /** By the id of each run that has the name. It changes when that run's items do. */
  versions: Map<string, string>;
}

const SETTLED = { staleTime: Number.POSITIVE_INFINITY, gcTime: 30_000, refetchInterval: untilAnswered } as const;

/** Without a path, it is of the item's first file. */
export const contentUrl = ({ run, id }: Media, path?: string) =>
  `${ROOT_URL}/api/v1/runs/${run}/media/${id}/content${path ? `?${new URLSearchParams({ path })}` : ""}`;

const firstError = (queries: UseQueryResult[]) => queries.find(({ error }) => error)?.error ?? null;

/** `data` is undefined until every run has answered. */
export function useStrips(runs: MediaRun[]) {
  const queries = useQueries({
    queries: runs.map((run) => ({
      queryKey: partKey(run.id, "media"),
      queryFn: () => body(api.GET("/api/v1/runs/{run_id}/media-names", { params: ofRun(run.id) })),
      refetchInterval: isActive(run) && runs.length === 1 ? LIVE : IDLE,
    })),
  });
  const strips = new Map<string, Strip>();
  runs.forEach(({ id }, index) => {
    for (const { name, kind, count, revision } of queries[index]?.data?.items ?? []) {
      const strip = strips.get(name) ?? { name, kind, versions: new Map() };
      // A name that was logged as two kinds is listed twice.
      strip.versions.set(id, `${strip.versions.get(id) ?? ""} ${count}.${revision}`);
      strips.set(name, strip);
    }
  });
  return { data: queries.every(({ data }) => data) ? [...strips.values()] : undefined, error: firstError(queries) };
}

/** One answer for each run. While a newer one loads, the run's last stays, if that was of the same `subject`. */
function useKept<T>(runs: MediaRun[], queries: UseQueryResult<T>[], subjects: unknown[] = []) {
  const [kept] = useState(() => new Map<string, { subject: unknown; data: T }>());
  return runs.map(({ id }, index) => {
    const [data, subject] = [queries[index]?.data, subjects[index]];
    if (data !== undefined) kept.set(id, { subject, data });
    const last = kept.get(id);
    return last?.subject === subject ? last?.data : undefined;
  });
}

const NONE: never[] = [];

/** Each run's steps. Only these are read for the slider, and again only when the strip changes. */
export function useSteps(runs: MediaRun[], { name, versions }: Strip) {
  const queries = useQueries({
    queries: runs.map(({ id }) => ({
      queryKey: ["media-steps", id, name, versions.get(id)],
      queryFn: async (): Promise<number[]> => {
        const params = { ...ofRun(id), query: { name } };
        return (await body(api.GET("/api/v1/runs/{run_id}/media-steps", { params }))).steps;
      },
      ...SETTLED,
    })),
  });
  const lists = useKept(runs, queries);
  return { data: lists.every((list) => list !== undefined) ? lists : undefined, error: firstError(queries) };
}

/** Each run's items at its step, or undefined while they load. */
export function useItems(runs: MediaRun[], { name, versions }: Strip, steps: (number | undefined)[], enabled: boolean) {
  const queries = useQueries({
    queries: runs.map(({ id }, index) => ({
      queryKey: ["media", id, name, versions.get(id), steps[index]],
      queryFn: async ({ signal }: { signal: AbortSignal }): Promise<Media[]> => {
        const params = { ...ofRun(id), query: { name, step: steps[index] } };
        return (await body(api.GET("/api/v1/runs/{run_id}/media", { params, signal }))).items;
      },
      enabled: enabled && steps[index] !== undefined,
      ...SETTLED,
    })),
  });
  const lists = useKept(runs, queries, steps);
  return { data: lists.map((list, index) => (steps[index] === undefined ? NONE : list)), error: firstError(queries) };
}

export function useText({ run, id, file }: Media) {
  return useQuery({
    queryKey: ["media-text", run, id],
    queryFn: async () => {
      if (file.size === 0) return "";
      return body(
        api.GET("/api/v1/runs/{run_id}/media/{media_id}/content", {
          params: { path: { run_id: run, media_id: id } },
          headers: file.size > MOST_TEXT_BYTES ? { Range: `bytes=0-${MOST_TEXT_BYTES - 1}` } : {},
          parseAs: "text",
        }),
      );
    },
    ...SETTLED,
  });
}
