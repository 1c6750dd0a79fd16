import { useMutation, useQuery } from "@tanstack/react-query";
import { useMemo, useSyncExternalStore } from "react";
import { api, body } from "@/api/client";
import { IDLE, queryClient } from "@/api/polling";
import type { Layout, SaveView } from "@/api/types";
import { useParam } from "@/shared/params";
import { ofProject } from "./queries";

export const VIEW_VERSION = 2;
export const PLAIN: Layout = { sections: [], charts: [], hidden: [], shown: [], removed: [] };
/** As `view` in the address, it asks for no view although the project has a default. */
export const NO_VIEW = "none";

/** A query string as a view stores it. */
export function canonical(query: string) {
  const params = new URLSearchParams(query);
  params.delete("view");
  params.sort();
  return params.toString();
}

export const refreshViews = (project: string) => queryClient.invalidateQueries({ queryKey: ["views", project] });

export const useSaveView = (project: string) =>
  useMutation({
    mutationFn: async (view: Omit<SaveView, "version">) => {
      const request = { params: ofProject(project), body: { ...view, version: VIEW_VERSION } };
      const saved = await body(api.POST("/api/v1/projects/{project}/views", request));
      await refreshViews(project);
      return saved;
    },
  });

const listeners = new Set<() => void>();
/** For a browser that refuses storage. */
const unstored = new Map<string, string>();

function subscribe(listener: () => void) {
  listeners.add(listener);
  addEventListener("storage", listener);
  return () => {
    listeners.delete(listener);
    removeEventListener("storage", listener);
  };
}

function readDraft(key: string) {
  try {
    return unstored.get(key) ?? localStorage.getItem(key);
  } catch {
    return null;
  }
}

function writeDraft(key: string, layout: Layout | null) {
  const text = layout && JSON.stringify(layout);
  unstored.delete(key);
  try {
    if (text) localStorage.setItem(key, text);
    else localStorage.removeItem(key);
  } catch {
    if (text) unstored.set(key, text);
  }
  for (const listener of listeners) listener();
}

/**
 * The view that the page is in, which is the one in its address or else the project's default, and its layout.
 * Changes to the layout would not fit in an address, so they wait in the browser until they are saved.
 */
export function useViews(project: string) {
  const query = useQuery({
    queryKey: ["views", project],
    queryFn: () => body(api.GET("/api/v1/projects/{project}/views", { params: ofProject(project) })),
    refetchInterval: 3 * IDLE,
  });
  const [asked] = useParam("view");
  const items = query.data?.items;
  const view = items?.find(({ id, is_default }) => (asked ? String(id) === asked : is_default));
  const key = `epochal layout ${VIEW_VERSION} ${view?.id ?? NO_VIEW} ${project}`;
  const draft = useSyncExternalStore(subscribe, () => readDraft(key));
  const saved = view?.layout ?? PLAIN;
  return {
    query,
    items: items ?? [],
    view,
    isAsked: asked !== "",
    isSettled: query.isFetched || items !== undefined,
    isChanged: draft !== null,
    layout: useMemo(() => (draft ? (JSON.parse(draft) as Layout) : saved), [draft, saved]),
    setLayout: (layout: Layout | null) =>
      writeDraft(key, JSON.stringify(layout) === JSON.stringify(saved) ? null : layout),
  };
}
