import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, body, hasStatus } from "@/api/client";
import { untilAnswered } from "@/api/polling";
import { ROOT_URL } from "@/api/root";
import type { Media, RowsQuery } from "@/api/types";
import { setParams, useParam } from "@/shared/params";
import type { MediaRun } from "./queries";

export const PAGE_ROWS = 50;
/** As many as the server lines up. */
export const MOST_TABLES = 10;

export interface Source {
  run: MediaRun;
  item: Media;
}

export type Choice = Pick<RowsQuery, "filter" | "key" | "differing" | "sort" | "sort_table" | "descending">;

export function downloadUrl(item: Media, format: string, { filter, sort, descending }: Partial<Choice>) {
  const params = new URLSearchParams({ format });
  if (filter) params.set("filter", filter);
  if (typeof sort === "string") params.set("sort", sort);
  if (descending) params.set("descending", "true");
  return `${ROOT_URL}/api/v1/runs/${item.run}/media/${item.id}/table?${params}`;
}

const PARTS = ["where", "order", "key", "differing"] as const;

/** It lives in the address. A column's name follows a sign there, since the name may be empty. */
export function useChoice(name: string, sources: Source[]) {
  const [filter] = useParam(`where.${name}`);
  const [order] = useParam(`order.${name}`);
  const [key] = useParam(`key.${name}`);
  const [differing] = useParam(`differing.${name}`);
  const [, place = "0", sign, sort] = /^(\d+)([+-])(.*)$/s.exec(order) ?? [];
  const ofSeveral = (column: string) => (sources.length > 1 && column ? column.slice(1) : undefined);
  const choice: Choice = {
    filter: filter || undefined,
    key: ofSeveral(key),
    differing: ofSeveral(differing),
    sort,
    sort_table: Number(place) < sources.length ? Number(place) : 0,
    descending: sign === "-",
  };
  const set = (part: (typeof PARTS)[number], value: string) => setParams({ [`${part}.${name}`]: value });
  const reset = () => setParams(Object.fromEntries(PARTS.map((part) => [`${part}.${name}`, null])));
  return { choice, set, reset };
}

export function fetchRows(sources: Source[], choice: Choice, offset: number, limit: number) {
  const tables = sources.map(({ item }) => ({ run: item.run, id: item.id }));
  return body(api.POST("/api/v1/tables/rows", { body: { tables, ...choice, offset, limit } }));
}

/** The page comes with what it is of, since the last one stays in view while the next is read. */
export function useRows(sources: Source[], choice: Choice, offset: number) {
  return useQuery({
    queryKey: ["table-rows", sources.map(({ item }) => [item.run, item.id]), choice, offset],
    queryFn: async () => ({ ...(await fetchRows(sources, choice, offset, PAGE_ROWS)), sources, choice, offset }),
    placeholderData: keepPreviousData,
    staleTime: Number.POSITIVE_INFINITY,
    gcTime: 5000,
    refetchInterval: (query) => !hasStatus(query.state.error, 422) && untilAnswered(query),
  });
}

export type Page = NonNullable<ReturnType<typeof useRows>["data"]>;
