import { useState } from "react";
import { SECRET_NAME } from "@/features/jobs/options";
import { Dialog } from "@/shared/ui/Dialog";
import { type ByField, type Form, FormField } from "@/shared/ui/FormField";
import { useDeleteSecret, useSetSecret } from "./queries";

interface Props {
  project: string;
  /** Empty for a new secret. */
  name: string;
  onClose: () => void;
}

export function SetDialog({ project, name: existing, taken, onClose }: Props & { taken: string[] }) {
  const request = useSetSecret(project);
  const [texts, setTexts] = useState<ByField>(new Map());
  const [isShown, setShown] = useState(false);
  const name = existing || (texts.get("name")?.trim() ?? "");
  const text = texts.get("value") ?? "";
  const isValid = SECRET_NAME.test(name);
  const errors = new Map(name && !isValid ? [["name", "Use letters, digits and _, with no digit first."]] : []);
  const form: Form = { texts, errors, set: (field, text) => setTexts(new Map(texts).set(field, text)) };

  function submit() {
    // Several lines are a file, which ssh refuses without its last newline.
    const line = text.replace(/\n+$/, "");
    request.mutate({ name, value: line.includes("\n") ? text : line }, { onSuccess: onClose });
  }

  return (
    <Dialog
      title={existing ? `Replace ${existing}` : project ? `New secret of ${project}` : "New secret"}
      action={taken.includes(name) ? "Replace" : "Store"}
      disabled={!isValid || !text.trim()}
      request={request}
      onSubmit={submit}
      onClose={onClose}
    >
      {!existing && <FormField form={form} field="name" label="Name" placeholder="HF_TOKEN" />}
      <div className={isShown ? undefined : "concealed"}>
        <FormField
          form={form}
          field="value"
          label="Value"
          rows={4}
          help={`It is not shown again. ${project && `Whoever may submit to ${project} can read it with a job.`}`}
        />
      </div>
      <label className="check">
        <input type="checkbox" checked={isShown} onChange={({ target }) => setShown(target.checked)} />
        Show what I type
      </label>
    </Dialog>
  );
}

export function DeleteDialog({ project, name, onClose }: Props) {
  const request = useDeleteSecret(project, name);
  return (
    <Dialog
      title={`Delete ${name}?`}
      action="Delete"
      danger
      request={request}
      onSubmit={() => request.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>Attempts that are running keep it. Further ones wait until it is set again.</p>
    </Dialog>
  );
}
