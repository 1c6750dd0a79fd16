import { useState } from "react";
import { useRights } from "@/shared/rights";
import { onDemand } from "@/shared/ui/onDemand";

const SubmitDialog = onDemand(async () => (await import("./SubmitDialog")).SubmitDialog, null);

export function SubmitButton({ project, sweep = false }: { project?: string; sweep?: boolean }) {
  const [open, setOpen] = useState(false);
  if (!useRights().submit) return null;
  return (
    <>
      <button type="button" className="button" aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {sweep ? "Start a sweep" : "Submit a job"}
      </button>
      {open && <SubmitDialog project={project} sweep={sweep} onClose={() => setOpen(false)} />}
    </>
  );
}
