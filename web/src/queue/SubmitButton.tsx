import { lazy, Suspense, useState } from "react";
import { Boundary } from "../ui/Boundary";

const SubmitDialog = lazy(() => import("./SubmitDialog"));

export function SubmitButton({ project }: { project?: string }) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button type="button" className="button" aria-haspopup="dialog" onClick={() => setOpen(true)}>
        Submit a job
      </button>
      {open && (
        <Boundary>
          <Suspense>
            <SubmitDialog project={project} onClose={() => setOpen(false)} />
          </Suspense>
        </Boundary>
      )}
    </>
  );
}
