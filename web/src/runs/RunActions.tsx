import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, ofRun } from "../api/client";
import type { Run } from "../api/types";
import { setParams } from "../app/params";
import { formatDuration } from "../format/numbers";
import { Dialog } from "../ui/Dialog";
import { EditDialog } from "./EditDialog";
import { isActive, refreshRun, useCancel } from "./queries";
import { ResumeDialog } from "./ResumeDialog";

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

function CancelDialog({ run, onClose }: ActionProps) {
  const cancel = useCancel(run.id);
  const running = run.job
    ? `The job is told to stop, and has ${formatDuration(run.job.grace)} to save before it is killed.`
    : "The script is told to stop, through run.should_stop.";
  return (
    <Dialog
      title={`Cancel ${run.name}?`}
      action="Yes, cancel it"
      danger
      request={cancel}
      onSubmit={() => cancel.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>{run.status === "queued" ? "It will not start." : running} You can resume it later.</p>
    </Dialog>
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
