import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { ApiError, api, body, ofRun } from "@/api/client";
import { queryClient } from "@/api/polling";
import type { Job, Run } from "@/api/types";
import { refreshRun } from "@/shared/runs/queries";
import { Dialog } from "@/shared/ui/Dialog";
import type { ByField } from "@/shared/ui/FormField";
import { OptionFields } from "./OptionFields";
import { fieldAt, type JobChanges, OPTION_FIELDS, readChanges, textsOf } from "./options";

interface Props {
  title: string;
  action: string;
  job: Job;
  send: (changes: JobChanges) => Promise<unknown>;
  onClose: () => void;
  children: ReactNode;
}

/** A job's settings, filled in as they were when it opened, of which it sends those that were edited. */
export function ChangeDialog({ title, action, send, onClose, children, ...given }: Props) {
  const [job] = useState(given.job);
  const [texts, setTexts] = useState(() => textsOf(job));
  const [errors, setErrors] = useState<ByField>(new Map());
  const request = useMutation({
    mutationFn: send,
    onSuccess: () => {
      void queryClient.invalidateQueries({ queryKey: ["jobs"] });
      onClose();
    },
    onError: (error) => {
      const faulty = (error instanceof ApiError && error.problem?.field) || "";
      const field = fieldAt(OPTION_FIELDS, faulty);
      if (field) setErrors(new Map([[field, error.message.replace(`${faulty}: `, "")]]));
    },
  });
  function set(field: string, text: string) {
    setTexts((before) => new Map(before).set(field, text));
    if (!errors.has(field)) return;
    setErrors(new Map([...errors].filter(([name]) => name !== field)));
    request.reset();
  }
  function submit() {
    const { changes, errors } = readChanges(texts, job);
    setErrors(errors);
    if (!errors.size) request.mutate(changes);
  }
  const shown = { isPending: request.isPending, error: errors.size ? null : request.error };
  return (
    <Dialog title={title} action={action} request={shown} onSubmit={submit} onClose={onClose}>
      {children}
      <div className="job-options">
        <OptionFields form={{ texts, errors, set }} />
      </div>
    </Dialog>
  );
}

export function UpdateDialog({ run, onClose }: { run: Run; onClose: () => void }) {
  async function send(changes: JobChanges) {
    await body(api.PATCH("/api/v1/runs/{run_id}", { params: ofRun(run.id), body: changes }));
    await refreshRun(run.id);
  }
  return (
    run.job && (
      <ChangeDialog title={`Reprioritise ${run.name}`} action="Apply" job={run.job} send={send} onClose={onClose}>
        <p>A higher priority starts first. You can also move the job to another queue, or change what it needs.</p>
      </ChangeDialog>
    )
  );
}
