import { useMutation } from "@tanstack/react-query";
import { Link } from "wouter";
import { api, body, ofRun } from "@/api/client";
import type { Trashed } from "@/api/types";
import { projectPath } from "@/shared/addresses";
import { useRights } from "@/shared/rights";
import { refreshRun } from "@/shared/runs/queries";
import { Notice } from "@/shared/ui/states";
import { Time } from "@/shared/ui/Time";

const focus = (element: HTMLElement | null) => element?.focus();

export function InTrash({ id, entry }: { id: string; entry: Trashed }) {
  const undo = useMutation({
    mutationFn: () => body(api.POST("/api/v1/runs/{run_id}/undelete", { params: ofRun(id) })),
    onSuccess: () => refreshRun(id),
  });
  const rights = useRights().in(entry.project);
  return (
    <>
      <header className="page-header">
        <Link href={projectPath(entry.project)} className="crumb">
          {entry.project}
        </Link>
        <h1>{entry.name}</h1>
      </header>
      <div className="panel state">
        <p role="status">
          This run is in the trash. It will be deleted for good after <Time value={entry.purged_after} />.
        </p>
        {rights.manage(entry) && (
          <button ref={focus} type="button" className="button" disabled={undo.isPending} onClick={() => undo.mutate()}>
            Bring it back
          </button>
        )}
        {undo.error && <Notice kind="error">{undo.error.message}</Notice>}
      </div>
    </>
  );
}
