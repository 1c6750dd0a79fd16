import { useMutation, useQuery } from "@tanstack/react-query";
import { api, body, hasStatus } from "@/api/client";
import { IDENTITY_KEY, IDLE, queryClient } from "@/api/polling";
import type { Invite, Role, User } from "@/api/types";
import { ofProject } from "@/shared/projects/queries";

/** The change may be to one's own rights. */
const refresh = () =>
  Promise.all([["people"], IDENTITY_KEY].map((queryKey) => queryClient.invalidateQueries({ queryKey })));
const ofUser = (user: string) => ({ path: { user } });

export const useUsers = (enabled = true) =>
  useQuery({
    queryKey: ["people", "users"],
    queryFn: () => body(api.GET("/api/v1/users")),
    refetchInterval: IDLE,
    enabled,
  });

export const useWork = (user: string) =>
  useQuery({
    queryKey: ["work", user],
    queryFn: () => body(api.GET("/api/v1/users/{user}/work", { params: ofUser(user) })),
    refetchInterval: IDLE,
    gcTime: 0,
  });

export const useEditUser = (user: string) =>
  useMutation({
    mutationFn: (rights: Pick<User, "is_admin" | "everywhere" | "runs_workers">) =>
      body(api.PATCH("/api/v1/users/{user}", { params: ofUser(user), body: rights })),
    onSuccess: refresh,
  });

export const useDisable = (user: string) =>
  useMutation({
    mutationFn: (stop_jobs: boolean) =>
      body(api.POST("/api/v1/users/{user}/disable", { params: ofUser(user), body: { stop_jobs } })),
    onSuccess: refresh,
  });

export const useEnable = () =>
  useMutation({
    mutationFn: (user: string) => body(api.POST("/api/v1/users/{user}/enable", { params: ofUser(user) })),
    onSuccess: refresh,
  });

/** A project that has yet to be made has none. */
export const useMembers = (project: string) =>
  useQuery({
    queryKey: ["people", "members", project],
    queryFn: () =>
      body(api.GET("/api/v1/projects/{project}/members", { params: ofProject(project) })).catch((error: unknown) => {
        if (hasStatus(error, 404) && error.problem?.code === "not_found") return { items: [], has_admin: true };
        throw error;
      }),
    refetchInterval: IDLE,
  });

const MEMBER = "/api/v1/projects/{project}/members/{user}";

export const useSetMember = (project: string) =>
  useMutation({
    mutationFn: ({ user, role }: { user: string; role: Role }) =>
      body(api.PUT(MEMBER, { params: { path: { project, user } }, body: { role } })),
    onSuccess: refresh,
  });

export const useRemoveMember = (project: string, user: string) =>
  useMutation({
    mutationFn: () => body(api.DELETE(MEMBER, { params: { path: { project, user } } })),
    onSuccess: refresh,
  });

export const useInvitations = () =>
  useQuery({
    queryKey: ["people", "invitations"],
    queryFn: () => body(api.GET("/api/v1/invitations")),
    refetchInterval: IDLE,
  });

export const useInvite = () =>
  useMutation({
    mutationFn: (request: Invite) => body(api.POST("/api/v1/invitations", { body: request })),
    onSuccess: refresh,
    gcTime: 0,
  });

export const useWithdraw = () =>
  useMutation({
    mutationFn: (invitation_id: string) =>
      body(api.DELETE("/api/v1/invitations/{invitation_id}", { params: { path: { invitation_id } } })),
    onSettled: refresh,
  });
