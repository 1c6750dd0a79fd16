import { memo, useState } from "react";
import { Dialog } from "../ui/Dialog";
import { Panel } from "../ui/Panel";
import { Scroller } from "../ui/Scroller";
import { useEdit } from "./queries";

export const NotesPanel = memo(function NotesPanel({ id, notes }: { id: string; notes: string }) {
  const [draft, setDraft] = useState<string>();
  const edit = useEdit(id);
  const close = () => {
    setDraft(undefined);
    edit.reset();
  };
  return (
    <Panel
      title="Notes"
      note={!notes && "none yet"}
      tools={
        <button type="button" className="button" onClick={() => setDraft(notes)}>
          {notes ? "Edit notes" : "Add notes"}
        </button>
      }
    >
      {notes && (
        <Scroller label="The notes" className="panel-body bounded run-notes">
          {notes}
        </Scroller>
      )}
      {draft !== undefined && (
        <Dialog
          title="Notes"
          action="Save"
          request={edit}
          onSubmit={() => edit.mutate({ notes: draft }, { onSuccess: close })}
          onClose={close}
        >
          <textarea aria-label="Text" rows={10} value={draft} onChange={(event) => setDraft(event.target.value)} />
        </Dialog>
      )}
    </Panel>
  );
});
