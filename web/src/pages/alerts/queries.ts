import { useMutation, useQuery } from "@tanstack/react-query";
import { api, body } from "@/api/client";
import { IDLE, queryClient } from "@/api/polling";
import type { CreateWebhook } from "@/api/types";

const queryKey = ["webhooks"];
const refresh = () => queryClient.invalidateQueries({ queryKey });
const of = (id: string) => ({ params: { path: { webhook_id: id } } });

export const useWebhooks = () =>
  useQuery({ queryKey, queryFn: () => body(api.GET("/api/v1/webhooks")), refetchInterval: IDLE });

export const useDeliveries = (id: string) =>
  useQuery({
    queryKey: ["deliveries", id],
    queryFn: () => body(api.GET("/api/v1/webhooks/{webhook_id}/deliveries", of(id))),
    refetchInterval: IDLE,
  });

export const useCreateWebhook = () =>
  useMutation({
    mutationFn: (request: CreateWebhook) => body(api.POST("/api/v1/webhooks", { body: request })),
    onSuccess: refresh,
    // The reply holds the secret.
    gcTime: 0,
  });

export const useTestWebhook = () =>
  useMutation({ mutationFn: (id: string) => body(api.POST("/api/v1/webhooks/{webhook_id}/test", of(id))) });

export const useDeleteWebhook = (id: string) =>
  useMutation({ mutationFn: () => body(api.DELETE("/api/v1/webhooks/{webhook_id}", of(id))), onSuccess: refresh });
