import { keepPreviousData, useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { api, body } from "@/api/client";
import { IDLE } from "@/api/polling";
import { ROOT_URL } from "@/api/root";

export type Filters = Partial<Record<"user" | "project" | "action" | "target" | "since" | "until", string>>;

export function useEntries(filters: Filters) {
  return useInfiniteQuery({
    queryKey: ["audit", filters],
    queryFn: ({ pageParam }) =>
      body(api.GET("/api/v1/audit", { params: { query: { ...filters, cursor: pageParam } } })),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.next_cursor ?? undefined,
    placeholderData: keepPreviousData,
    // Someone who has paged back is reading, and a poll would fetch every page again.
    refetchInterval: ({ state }) => (state.data?.pages.length ?? 0) <= 1 && IDLE,
  });
}

export function useActions() {
  return useQuery({
    queryKey: ["audit actions"],
    queryFn: () => body(api.GET("/api/v1/audit/actions")),
    refetchInterval: false,
  });
}

export const csvUrl = (filters: Filters) => `${ROOT_URL}/api/v1/audit/csv?${new URLSearchParams(filters)}`;
