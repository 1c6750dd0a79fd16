import { useMutation } from "@tanstack/react-query";
import { api, body, ofRun } from "@/api/client";
import { refreshParts } from "@/shared/runs/queries";
import { Dialog } from "@/shared/ui/Dialog";
import type { ActionProps } from "./actions";

export function SaveDialog({ run, onClose }: ActionProps) {
  const ask = useMutation({
    mutationFn: () => body(api.POST("/api/v1/runs/{run_id}/save", { params: ofRun(run.id) })),
    onSuccess: () => refreshParts(run.id),
  });
  return (
    <Dialog
      title={`Save ${run.name} now?`}
      action="Ask for a checkpoint"
      request={ask}
      onSubmit={() => ask.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>The script saves after its current step, and goes on training. The result shows under Checkpoints.</p>
    </Dialog>
  );
}
