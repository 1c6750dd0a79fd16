import { useState } from "react";
import { setParams } from "@/shared/params";
import { useRights } from "@/shared/rights";
import { Dialog } from "@/shared/ui/Dialog";
import { canonical, useSaveView, useViews } from "./views";

export function SaveViewDialog({ project, query, onClose }: { project: string; query: string; onClose: () => void }) {
  const { items, view, layout, setLayout } = useViews(project);
  const rights = useRights();
  const save = useSaveView(project);
  const [name, setName] = useState(view && rights.owns(view) && !view.problem ? view.name : "");
  const [ticked, setTicked] = useState<boolean>();
  const replaced = items.find((other) => other.name === name.trim());
  const isDefault = ticked ?? replaced?.is_default ?? false;
  async function submit() {
    const request = { name: name.trim(), query: canonical(query), layout, is_default: isDefault };
    const saved = await save.mutateAsync(request).catch(() => null);
    if (!saved) return;
    setLayout(null);
    setParams({ view: String(saved.id) });
    onClose();
  }
  return (
    <Dialog
      title="Save this view"
      action={replaced ? "Replace" : "Save"}
      request={save}
      onSubmit={submit}
      onClose={onClose}
    >
      <label className="field">
        Name
        <input required pattern=".*\S.*" maxLength={256} value={name} onChange={(e) => setName(e.target.value)} />
      </label>
      {rights.annotate && (
        <label className="check">
          <input type="checkbox" checked={isDefault} onChange={({ target }) => setTicked(target.checked)} />
          Open the project and its runs in it
        </label>
      )}
      <p className="muted">
        It keeps the filter, order, columns, selection, and the charts' settings and sections, for the whole team.
      </p>
    </Dialog>
  );
}
