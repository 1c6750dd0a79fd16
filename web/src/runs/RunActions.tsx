import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, ofRun } from "../api/client";
import type { Run } from "../api/types";
import { setParams } from "../app/params";
import { Dialog } from "../ui/Dialog";
import { CancelDialog } from "./CancelDialog";
import { EditDialog } from "./EditDialog";
import { refreshRun } from "./queries";
import { ResumeDialog } from "./ResumeDialog";
import { isActive } from "./status";

export interface ActionProps {
  run: Run;
  onClose: () => void;
}

const DIALOGS = { Edit: EditDialog, "Cancel run": CancelDialog, Resume: ResumeDialog, Delete: DeleteDialog };

export function RunActions({ run }: { run: Run }) {
  const [open, setOpen] = useState<keyof typeof DIALOGS>();
  const Opened = open && DIALOGS[open];
  const opener = (action: keyof typeof DIALOGS) => (
    <button type="button" className="button" onClick={() => setOpen(action)}>
      {action}
    </button>
  );
  // Cancelling and resuming share a button, which so keeps the focus when the status changes.
  return (
    <div className="actions">
      {opener("Edit")}
      <button type="button" className="button" onClick={() => setParams({ fork: "latest" })}>
        Fork
      </button>
      {!isActive(run) ? opener("Resume") : !run.cancel_requested && opener("Cancel run")}
      {!isActive(run) && opener("Delete")}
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
      <p>The run and its checkpoints go to the trash. Until that is emptied, this page can bring them back.</p>
    </Dialog>
  );
}
