import { useState } from "react";
import { Dialog } from "../ui/Dialog";
import { PALETTE_SIZE } from "./color";
import { Swatch } from "./labels";
import { useEdit } from "./queries";
import type { ActionProps } from "./RunActions";

const COLORS = [...Array(PALETTE_SIZE).keys()];

export function EditDialog({ run, onClose }: ActionProps) {
  const edit = useEdit(run.id);
  // Only what is touched is sent, so that a colleague's change to the rest survives.
  const [changes, setChanges] = useState<{ name?: string; color?: number; group?: string | null; tags?: string[] }>({});
  const [typed, setTyped] = useState("");
  const { name, color, group, tags } = { ...run, ...changes };
  const withTyped = typed.trim() ? { ...changes, tags: [...new Set([...tags, typed.trim()])] } : changes;
  return (
    <Dialog
      title="Edit the run"
      action="Save"
      disabled={!name.trim()}
      request={edit}
      onSubmit={() => edit.mutate(withTyped, { onSuccess: onClose })}
      onClose={onClose}
    >
      <label className="field">
        Name
        <input value={name} onChange={(event) => setChanges({ ...changes, name: event.target.value })} />
      </label>
      <fieldset className="choices">
        <legend>Colour</legend>
        {COLORS.map((choice) => (
          <label key={choice} className="color-choice">
            <input
              type="radio"
              name="color"
              aria-label={`Colour ${choice + 1}`}
              checked={choice === color % PALETTE_SIZE}
              onChange={() => setChanges({ ...changes, color: choice })}
            />
            <Swatch color={choice} />
          </label>
        ))}
      </fieldset>
      <label className="field">
        Group
        <input
          value={group ?? ""}
          onChange={(event) => setChanges({ ...changes, group: event.target.value || null })}
        />
      </label>
      <fieldset className="choices">
        <legend>Tags</legend>
        {tags.map((tag) => (
          <button
            key={tag}
            type="button"
            className="chip removable"
            aria-label={`Remove the tag ${tag}`}
            onClick={() => setChanges({ ...changes, tags: tags.filter((other) => other !== tag) })}
          >
            {tag}
          </button>
        ))}
        <input
          aria-label="Add a tag"
          placeholder="Add a tag"
          value={typed}
          onChange={(event) => setTyped(event.target.value)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || !typed.trim()) return;
            event.preventDefault();
            setChanges(withTyped);
            setTyped("");
          }}
        />
      </fieldset>
    </Dialog>
  );
}
