import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, ofRun } from "@/api/client";
import type { Run } from "@/api/types";
import { UpdateDialog } from "@/features/jobs/ChangeDialog";
import { setParams } from "@/shared/params";
import { useRights } from "@/shared/rights";
import { CancelDialog } from "@/shared/runs/CancelDialog";
import { refreshRun } from "@/shared/runs/queries";
import { isActive } from "@/shared/runs/status";
import { Dialog } from "@/shared/ui/Dialog";
import type { ActionProps } from "./actions";
import { EditDialog } from "./EditDialog";
import { RerunDialog } from "./RerunDialog";
import { ResumeDialog } from "./ResumeDialog";
import { SaveDialog } from "./SaveDialog";

const DIALOGS = {
  Edit: EditDialog,
  "Save now": SaveDialog,
  "Cancel run": CancelDialog,
  Resume: ResumeDialog,
  Rerun: RerunDialog,
  Reprioritise: UpdateDialog,
  Delete: DeleteDialog,
};

export function RunActions({ run }: { run: Run }) {
  const [open, setOpen] = useState<keyof typeof DIALOGS>();
  const rights = useRights();
  const manages = rights.manage(run);
  const Opened = open && DIALOGS[open];
  const opener = (action: keyof typeof DIALOGS) => (
    <button type="button" className="button" onClick={() => setOpen(action)}>
      {action}
    </button>
  );
  // Cancelling and resuming share a button, which so keeps the focus when the status changes.
  return (
    <div className="actions">
      {manages && opener("Edit")}
      {manages && run.status === "running" && !run.cancel_requested && opener("Save now")}
      {rights.update(run) && opener("Reprioritise")}
      {run.job && rights.submit && opener("Rerun")}
      {rights.fork(run) && (
        <button type="button" className="button" onClick={() => setParams({ fork: "latest" })}>
          Fork
        </button>
      )}
      {manages &&
        (!isActive(run) ? rights.fork(run) && opener("Resume") : !run.cancel_requested && opener("Cancel run"))}
      {manages && !isActive(run) && opener("Delete")}
      {Opened && <Opened run={run} onClose={() => setOpen(undefined)} />}
    </div>
  );
}

function DeleteDialog({ run, onClose }: ActionProps) {
  const remove = useMutation({
    mutationFn: () => body(api.DELETE("/api/v1/runs/{run_id}", { params: ofRun(run.id) })),
    onSuccess: () => refreshRun(run.id),
  });
  return (
    <Dialog
      title={`Delete ${run.name}?`}
      action="Move to the trash"
      danger
      request={remove}
      onSubmit={() => remove.mutate()}
      onClose={onClose}
    >
      <p>
        The run and its checkpoints go to the trash. Until that is emptied, this page or the trash's can bring them
        back.
      </p>
    </Dialog>
  );
}
