import { keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import { api, body, cursorOf, ofRun } from "@/api/client";
import { IDLE, queryClient, untilAnswered } from "@/api/polling";
import type { Checkpoint, Run } from "@/api/types";
import { paceOf, partKey, refreshParts } from "@/shared/runs/queries";

const LIST = "/api/v1/runs/{run_id}/checkpoints";
const PIN = "/api/v1/runs/{run_id}/checkpoints/{selector}/pin";
const ALIAS = "/api/v1/projects/{project}/aliases/{name}";
const BUCKETS = 400;

export const SAVE_COMMAND = 'run.save({"model": model}, step=step)';

async function listAll(run: Run, state: "kept" | "pruned") {
  const found: Checkpoint[] = [];
  let cursor: number | undefined;
  do {
    const page = await body(api.GET(LIST, { params: { ...ofRun(run.id), query: { state, cursor } } }));
    found.push(...page.items);
    cursor = cursorOf(page);
  } while (cursor !== undefined);
  return found;
}

export function useKept(run: Run) {
  return useQuery({
    queryKey: partKey(run.id, "kept"),
    queryFn: async () => ({ items: await listAll(run, "kept") }),
    refetchInterval: paceOf(run),
  });
}

export function useStorage(run: Run) {
  return useQuery({
    queryKey: partKey(run.id, "storage"),
    queryFn: () => body(api.GET("/api/v1/runs/{run_id}/checkpoint-storage", { params: ofRun(run.id) })),
    refetchInterval: paceOf(run),
  });
}

/** They are read again only when their number, `count`, changes. */
export function usePruned(run: Run, count: number | undefined) {
  return useQuery({
    queryKey: ["pruned", run.id, count],
    enabled: count !== undefined,
    queryFn: () => listAll(run, "pruned"),
    placeholderData: keepPreviousData,
    staleTime: Number.POSITIVE_INFINITY,
    gcTime: 0,
    refetchInterval: untilAnswered,
  });
}

export function useCurve(run: Run, name: string) {
  return useQuery({
    queryKey: partKey(run.id, "curve", name),
    queryFn: () =>
      body(api.POST("/api/v1/charts/query", { body: { runs: [run.id], names: [name], buckets: BUCKETS } })),
    enabled: name !== "",
    refetchInterval: 2 * paceOf(run),
  });
}

/** The names of the parts that `save` was given, which the SDK lists in a file of the checkpoint. */
export function useParts(checkpoint: Checkpoint | undefined) {
  const path = { run_id: checkpoint?.run ?? "", selector: checkpoint?.id ?? "", path: "epochal.json" };
  const listed = checkpoint?.kind === "state" && checkpoint.files.some((file) => file.path === path.path);
  return useQuery({
    queryKey: ["parts", checkpoint?.id],
    queryFn: async () => {
      if (!listed) return [];
      const index: unknown = await body(api.GET(`${LIST}/{selector}/files/{path}`, { params: { path } }));
      return Object.keys((index as { parts?: object }).parts ?? {}).filter((name) => !name.startsWith("epochal."));
    },
    staleTime: Number.POSITIVE_INFINITY,
    refetchInterval: untilAnswered,
  });
}

export function useAliases(project: string) {
  return useQuery({
    queryKey: ["aliases", project],
    queryFn: () => body(api.GET("/api/v1/projects/{project}/aliases", { params: { path: { project } } })),
    gcTime: 0,
    refetchInterval: IDLE,
  });
}

export function useAliasChange({ id, project, run }: Checkpoint, change: "set" | "remove") {
  return useMutation({
    mutationFn: async (name: string) => {
      const params = { path: { project, name } };
      if (change === "set") await body(api.PUT(ALIAS, { params, body: { checkpoint: id } }));
      else await body(api.DELETE(ALIAS, { params }));
    },
    onSuccess: () => Promise.all([refreshParts(run), queryClient.invalidateQueries({ queryKey: ["models", project] })]),
  });
}

export function useBringBack(checkpoint: Checkpoint) {
  return useMutation({
    mutationFn: () => body(api.PUT(PIN, { params: { path: { run_id: checkpoint.run, selector: checkpoint.id } } })),
    onSuccess: () => refreshParts(checkpoint.run),
  });
}

const isPrunedWithout = async ({ run, id }: Checkpoint, hold: string) => {
  const params = { path: { run_id: run, selector: id }, query: { hold } };
  return (await body(api.GET(`${LIST}/{selector}/without`, { params }))).pruned;
};

/** Whether the server would prune it without this hold. Undefined until it has said. */
export function usePrunedWithout(checkpoint: Checkpoint | undefined, hold: string) {
  return useQuery({
    queryKey: ["without", checkpoint?.id, hold],
    queryFn: () => checkpoint !== undefined && isPrunedWithout(checkpoint, hold),
    gcTime: 0,
  }).data;
}

/** Unless `confirmed`, it changes nothing where that would prune the checkpoint, and gives "ask". */
export function useTogglePin(checkpoint: Checkpoint) {
  const request = { params: { path: { run_id: checkpoint.run, selector: checkpoint.id } } };
  return useMutation({
    mutationFn: async (confirmed: boolean) => {
      if (checkpoint.pinned && !confirmed && (await isPrunedWithout(checkpoint, "pinned"))) return "ask";
      await body(checkpoint.pinned ? api.DELETE(PIN, request) : api.PUT(PIN, request));
      await refreshParts(checkpoint.run);
    },
  });
}
