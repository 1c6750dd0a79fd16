import { useMutation, useQuery } from "@tanstack/react-query";
import { api, body } from "@/api/client";
import { IDLE, queryClient } from "@/api/polling";

// An empty `project` stands for the user's own secrets.

const refresh = () => queryClient.invalidateQueries({ queryKey: ["secrets"] });

export const useSecrets = (project: string) =>
  useQuery({
    queryKey: ["secrets", project],
    queryFn: () =>
      project
        ? body(api.GET("/api/v1/projects/{project}/secrets", { params: { path: { project } } }))
        : body(api.GET("/api/v1/secrets")),
    refetchInterval: IDLE,
  });

export const useSetSecret = (project: string) =>
  useMutation({
    mutationFn: ({ name, value }: { name: string; value: string }) =>
      project
        ? body(
            api.PUT("/api/v1/projects/{project}/secrets/{secret}", {
              params: { path: { project, secret: name } },
              body: { value },
            }),
          )
        : body(api.PUT("/api/v1/secrets/{secret}", { params: { path: { secret: name } }, body: { value } })),
    onSuccess: refresh,
    // The request holds the value.
    gcTime: 0,
  });

export const useDeleteSecret = (project: string, name: string) =>
  useMutation({
    mutationFn: () =>
      project
        ? body(
            api.DELETE("/api/v1/projects/{project}/secrets/{secret}", { params: { path: { project, secret: name } } }),
          )
        : body(api.DELETE("/api/v1/secrets/{secret}", { params: { path: { secret: name } } })),
    onSuccess: refresh,
  });
