import { useMutation } from "@tanstack/react-query";
import { useLayoutEffect, useState } from "react";
import { navigate, useSearch } from "wouter/use-browser-location";
import { api, body } from "@/api/client";
import type { View } from "@/api/types";
import { ofProject } from "@/shared/projects/queries";
import { SaveViewDialog } from "@/shared/projects/SaveViewDialog";
import { canonical, NO_VIEW, refreshViews, useSaveView, useViews } from "@/shared/projects/views";
import { useRights } from "@/shared/rights";
import { Menu, MenuItem } from "@/shared/ui/Menu";
import { Notice, Waiting } from "@/shared/ui/states";

const show = ({ id, query }: View, replace = false) =>
  navigate(`${location.pathname}?${[`view=${id}`, canonical(query)].filter(Boolean).join("&")}`, { replace });

/** A view is the page's query string and the charts' layout under a name. Everyone who reads the project sees it. */
export function SavedViews({ project }: { project: string }) {
  const search = useSearch();
  const { query: views, items, view, isChanged } = useViews(project);
  const [isSaving, setSaving] = useState(false);
  const onSuccess = () => refreshViews(project);
  const restore = useSaveView(project);
  const remove = useMutation({
    mutationFn: ({ id: view_id }: View) =>
      body(api.DELETE("/api/v1/projects/{project}/views/{view_id}", { params: { path: { project, view_id } } })),
    onSuccess,
  });
  const choose = useMutation({
    mutationFn: (id: number | null) =>
      body(api.PUT("/api/v1/projects/{project}/default-view", { params: ofProject(project), body: { id } })),
    onSuccess,
  });
  const rights = useRights();
  useLayoutEffect(() => {
    if (!search && view) show(view, true);
  }, [search, view]);

  const deleted = remove.isSuccess && !remove.variables.problem ? remove.variables : undefined;
  const isAsSaved = view && !isChanged && canonical(view.query) === canonical(search);
  const error = restore.error ?? remove.error ?? choose.error;
  const plain = location.pathname + (items.some((one) => one.is_default) ? `?view=${NO_VIEW}` : "");
  return (
    <>
      <Menu
        label={<span className="clipped">{view ? `View: ${view.name}${isAsSaved ? "" : ", changed"}` : "Views"}</span>}
      >
        {() => (
          <div className="chooser">
            <MenuItem onClick={() => navigate(plain)}>No view</MenuItem>
            {!views.data && <Waiting query={views} />}
            {items.map((one) => (
              <div key={one.id} className="actions" title={`Saved by ${one.owner}`}>
                <MenuItem onClick={() => show(one)}>{one.name}</MenuItem>
                {(one.is_default || (rights.annotate && !one.problem)) && (
                  <button
                    type="button"
                    className="button"
                    aria-label={`Default: ${one.name}`}
                    aria-pressed={one.is_default}
                    title="The project and its runs open in the default view"
                    disabled={!rights.annotate}
                    onClick={() => choose.mutate(one.is_default ? null : one.id)}
                  >
                    {one.is_default ? "★" : "☆"}
                  </button>
                )}
                {rights.owns(one) && (
                  <button
                    type="button"
                    className="button"
                    aria-label={`Delete the view ${one.name}`}
                    onClick={() => remove.mutate(one)}
                  >
                    Delete
                  </button>
                )}
              </div>
            ))}
            {deleted && !items.some((one) => one.name === deleted.name) && (
              <div className="actions" role="status">
                <span className="menu-item muted">Deleted {deleted.name}</span>
                <button
                  type="button"
                  className="button"
                  onClick={() => {
                    const { name, query, layout, is_default } = deleted;
                    restore.mutate({ name, query, layout, is_default: is_default && rights.annotate });
                  }}
                >
                  Undo
                </button>
              </div>
            )}
            {error && <Notice kind="error">{error.message}</Notice>}
            <hr />
            <MenuItem onClick={() => setSaving(true)}>Save this view…</MenuItem>
          </div>
        )}
      </Menu>
      {isSaving && <SaveViewDialog project={project} query={search} onClose={() => setSaving(false)} />}
    </>
  );
}
