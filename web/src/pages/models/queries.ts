import { useInfiniteQuery, useMutation, useQuery } from "@tanstack/react-query";
import { api, body, cursorOf, FIRST_PAGE } from "@/api/client";
import { IDLE, queryClient, untilAnswered } from "@/api/polling";
import type { ArtifactVersion } from "@/api/types";
import { ofProject } from "@/shared/projects/queries";

const ALIAS = "/api/v1/projects/{project}/aliases/{name}";
const ARTIFACT = "/api/v1/projects/{project}/artifacts/{artifact}";
const PAGED = { initialPageParam: FIRST_PAGE, getNextPageParam: cursorOf };

export function useModels(project: string) {
  return useQuery({
    queryKey: ["models", project, "aliases"],
    queryFn: () => body(api.GET("/api/v1/projects/{project}/models", { params: ofProject(project) })),
    refetchInterval: IDLE,
  });
}

export function useMoves(project: string, name: string) {
  return useQuery({
    queryKey: ["models", project, "moves", name],
    queryFn: () => body(api.GET(`${ALIAS}/moves`, { params: { path: { project, name } } })),
    refetchInterval: IDLE,
  });
}

export function useArtifacts(project: string) {
  return useInfiniteQuery({
    queryKey: ["models", project, "artifacts"],
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET("/api/v1/projects/{project}/artifacts", { params: { ...ofProject(project), query: { cursor } } })),
    ...PAGED,
    refetchInterval: IDLE,
  });
}

export function useVersions(project: string, artifact: string) {
  return useInfiniteQuery({
    queryKey: ["models", project, "versions", artifact],
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET(`${ARTIFACT}/versions`, { params: { path: { project, artifact }, query: { cursor } } })),
    ...PAGED,
    refetchInterval: IDLE,
  });
}

export function useVersion(project: string, artifact: string, version: string) {
  const path = { project, artifact, version };
  return useQuery({
    queryKey: ["models", project, "version", artifact, version],
    queryFn: () => body(api.GET(`${ARTIFACT}/versions/{version}`, { params: { path } })),
    refetchInterval: IDLE,
  });
}

export function useVersionFiles({ id, project, name, version }: ArtifactVersion) {
  const path = { project, artifact: name, version: `v${version}` };
  return useInfiniteQuery({
    queryKey: ["version-files", id],
    queryFn: ({ pageParam: cursor }) =>
      body(api.GET(`${ARTIFACT}/versions/{version}/files`, { params: { path, query: { cursor } } })),
    ...PAGED,
    staleTime: Number.POSITIVE_INFINITY,
    refetchInterval: untilAnswered,
  });
}

export function useCheckpoint(run: string, id: string) {
  const params = { path: { run_id: run, selector: id } };
  return useQuery({
    queryKey: ["checkpoint", id],
    queryFn: () => body(api.GET("/api/v1/runs/{run_id}/checkpoints/{selector}", { params })),
    refetchInterval: IDLE,
  });
}

function useChange<T>(project: string, change: (given: T) => Promise<unknown>) {
  return useMutation({
    mutationFn: change,
    onSuccess: () => queryClient.invalidateQueries({ queryKey: ["models", project] }),
  });
}

export function useProtection(project: string, name: string) {
  const request = { params: { path: { project, name } } };
  return useChange(project, (wanted: boolean) =>
    body(wanted ? api.PUT(`${ALIAS}/protection`, request) : api.DELETE(`${ALIAS}/protection`, request)),
  );
}

export const useVersionAlias = ({ project, name: artifact, version }: ArtifactVersion) =>
  useChange(project, (name: string) =>
    body(api.PUT(`${ARTIFACT}/aliases/{name}`, { params: { path: { project, artifact, name } }, body: { version } })),
  );

export const useAliasRemoval = (project: string) =>
  useChange(project, (name: string) => body(api.DELETE(ALIAS, { params: { path: { project, name } } })));

export function useVersionTrash(project: string, artifact: string, version: number) {
  const request = { params: { path: { project, artifact, version: `v${version}` } } };
  return useChange(project, async (change: "delete" | "undelete") => {
    if (change === "delete") await body(api.DELETE(`${ARTIFACT}/versions/{version}`, request));
    else await body(api.POST(`${ARTIFACT}/versions/{version}/undelete`, request));
  });
}
