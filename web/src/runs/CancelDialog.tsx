import type { Run } from "../api/types";
import { formatDuration } from "../format/numbers";
import { Dialog } from "../ui/Dialog";
import { useCancel } from "./queries";

export function CancelDialog({ run, onClose }: { run: Run; onClose: () => void }) {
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
