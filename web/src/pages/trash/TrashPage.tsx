import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, ofRun } from "@/api/client";
import { IDLE, queryClient } from "@/api/polling";
import type { Trashed } from "@/api/types";
import { formatCount } from "@/shared/format/numbers";
import { ofProject } from "@/shared/projects/queries";
import { useRights } from "@/shared/rights";
import { Dialog } from "@/shared/ui/Dialog";
import { Search } from "@/shared/ui/Search";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";

const MOST_SHOWN = 200;
const refresh = () => queryClient.invalidateQueries();

const VERSION = "/api/v1/projects/{project}/artifacts/{artifact}/versions/{version}";
const ofVersion = ({ project, artifact, version }: Trashed) =>
  artifact && { path: { project, artifact, version: `v${version}` } };

function bringBack(entry: Trashed): Promise<unknown> {
  const params = ofVersion(entry);
  if (params) return body(api.POST(`${VERSION}/undelete`, { params }));
  if (entry.run) return body(api.POST("/api/v1/runs/{run_id}/undelete", { params: ofRun(entry.run) }));
  return body(api.POST("/api/v1/projects/{project}/undelete", { params: ofProject(entry.project) }));
}

function purge(entry: Trashed): Promise<unknown> {
  const query = { purge: true, if_trashed: true };
  const params = ofVersion(entry);
  if (params) return body(api.DELETE(VERSION, { params: { ...params, query } }));
  if (entry.run) return body(api.DELETE("/api/v1/runs/{run_id}", { params: { ...ofRun(entry.run), query } }));
  return body(api.DELETE("/api/v1/projects/{project}", { params: { ...ofProject(entry.project), query } }));
}

function describe({ run, artifact, project, owner }: Trashed) {
  if (artifact) return { what: `A version logged by ${owner} in ${project}`, lost: "The version and its files" };
  if (run) return { what: `A run of ${owner} in ${project}`, lost: "The run, its curves and its checkpoints" };
  return { what: "A whole project", lost: "The project and all its runs" };
}

export function TrashPage() {
  const query = useQuery({
    queryKey: ["trash"],
    queryFn: () => body(api.GET("/api/v1/trash", { params: { query: { versions: true } } })),
    refetchInterval: IDLE / 2,
  });
  const undo = useMutation({ mutationFn: bringBack, onSuccess: refresh });
  const [doomed, setDoomed] = useState<Trashed>();
  const [search, setSearch] = useState("");
  const rights = useRights();
  useTitle("Trash");
  const all = query.data?.items;
  const wanted = search.trim().toLowerCase();
  const found =
    all?.filter(({ name, project, run }) => `${name} ${project} ${run ?? ""}`.toLowerCase().includes(wanted)) ?? [];
  const columns: Column<Trashed>[] = [
    { heading: "Name", kind: "name", cell: ({ name }) => name },
    { heading: "What", kind: "wide", cell: (entry) => describe(entry).what },
    { heading: "Deleted", cell: ({ deleted }) => <Time value={deleted} /> },
    { heading: "Kept until", cell: ({ purged_after }) => <Time value={purged_after} /> },
    {
      heading: "Actions",
      kind: "action",
      cell: (entry) =>
        rights.in(entry.project).manage(entry) && (
          <div className="actions">
            <button
              type="button"
              className="button"
              aria-label={`Bring back ${entry.name}`}
              disabled={undo.isPending}
              onClick={() => undo.mutate(entry)}
            >
              Bring back
            </button>
            <button
              type="button"
              className="button"
              aria-label={`Purge ${entry.name}`}
              onClick={() => setDoomed(entry)}
            >
              Purge
            </button>
          </div>
        ),
    },
  ];
  return (
    <>
      <header className="page-header spread">
        <h1>Trash</h1>
        {Boolean(all?.length) && <Search label="Find a run or project" value={search} onChange={setSearch} />}
      </header>
      {undo.error && <Notice kind="error">{undo.error.message}</Notice>}
      {undo.isSuccess && <Notice kind="info">Brought back {undo.variables.name}.</Notice>}
      <div className="panel scrolls">
        {!all && <Waiting query={query} />}
        {all && !found.length && (
          <Empty>
            {all.length ? "Nothing matches." : "The trash is empty. Deleted runs, projects and artifacts wait here."}
          </Empty>
        )}
        {found.length > 0 && (
          <Table
            label="Trash"
            columns={columns}
            rows={found.slice(0, MOST_SHOWN)}
            keyOf={({ run, project, name }) => run ?? `/${project}/${name}`}
          />
        )}
        {found.length > MOST_SHOWN && (
          <footer className="muted">Search to reach {formatCount(found.length - MOST_SHOWN)} more.</footer>
        )}
      </div>
      {doomed && <PurgeDialog entry={doomed} onClose={() => setDoomed(undefined)} />}
    </>
  );
}

function PurgeDialog({ entry, onClose }: { entry: Trashed; onClose: () => void }) {
  const request = useMutation({ mutationFn: () => purge(entry), onSuccess: () => refresh().then(onClose) });
  return (
    <Dialog
      title={`Purge ${entry.name}?`}
      action="Delete for good"
      danger
      request={request}
      onSubmit={() => request.mutate()}
      onClose={onClose}
    >
      <p>{describe(entry).lost} cannot be brought back after this.</p>
    </Dialog>
  );
}
