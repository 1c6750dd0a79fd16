import { useState } from "react";
import type { CustomChart } from "@/api/types";
import { formatCount } from "@/shared/format/numbers";
import { Dialog } from "@/shared/ui/Dialog";
import { chartCell, type Editing, sectionCell, useArrangement } from "./arrangement";
import { MOST_SERIES, namesMatching, newId, type Section } from "./layout";

const NAMED = 8;
const LONGEST_NAME = 512;

/** The server takes no control characters in a name. */
const cleaned = (text: string) => text.replace(/\p{Cc}/gu, " ").trim();

export const LayoutDialog = ({ editing, onClose }: { editing: Editing; onClose: () => void }) =>
  "section" in editing ? (
    <SectionDialog {...editing} onClose={onClose} />
  ) : (
    <ChartDialog {...editing} onClose={onClose} />
  );

function SectionDialog({ section, onClose }: { section: Section | null; onClose: () => void }) {
  const { changes, apply } = useArrangement();
  const [name, setName] = useState(section?.title ?? "");
  function submit() {
    const id = section?.id ?? newId("section");
    apply((section ? changes.renameSection : changes.addSection)(id, cleaned(name)), sectionCell(id));
    onClose();
  }
  return (
    <Dialog
      title={section ? "Rename the section" : "Add a section"}
      action={section ? "Rename" : "Add"}
      onSubmit={submit}
      onClose={onClose}
    >
      <label className="field">
        Name
        <input required pattern=".*\S.*" maxLength={256} value={name} onChange={(e) => setName(e.target.value)} />
      </label>
    </Dialog>
  );
}

function ChartDialog({ chart, into, onClose }: { chart: CustomChart | null; into?: string; onClose: () => void }) {
  const { names, sections, changes, apply } = useArrangement();
  const [title, setTitle] = useState(chart?.title ?? "");
  const [text, setText] = useState(chart?.series.join("\n") ?? "");
  const [home, setHome] = useState(into ?? sections[0]?.id ?? "");
  const series = [...new Set(text.split("\n").map(cleaned).filter(Boolean))];
  const fits = series.length <= MOST_SERIES && series.every((line) => line.length <= LONGEST_NAME);
  const found = fits ? namesMatching(series, names) : [];
  const more = found.length > NAMED ? ` and ${formatCount(found.length - NAMED)} more` : "";
  const shown = found.length > MOST_SERIES ? ` It shows the first ${MOST_SERIES}.` : "";
  function submit() {
    const made = { id: chart?.id ?? newId("chart"), title: cleaned(title) || series.join(", ").slice(0, 200), series };
    apply(chart ? changes.editChart(made) : changes.addChart(made, home), chartCell(made.id));
    onClose();
  }
  return (
    <Dialog
      title={chart ? "Edit the chart" : "Add a chart"}
      action={chart ? "Apply" : "Add"}
      disabled={!series.length || !fits}
      onSubmit={submit}
      onClose={onClose}
    >
      <label className="field">
        Series, one a line. A * stands for any text.
        <textarea
          rows={4}
          placeholder="*/loss"
          spellCheck={false}
          value={text}
          onChange={(e) => setText(e.target.value)}
        />
      </label>
      <p className="muted matched" role="status">
        {!fits
          ? `A chart takes ${MOST_SERIES} lines of up to ${LONGEST_NAME} characters.`
          : found.length
            ? `It matches ${found.slice(0, NAMED).join(", ")}${more}.${shown}`
            : "It matches no series yet."}
      </p>
      <label className="field">
        Title
        <input
          maxLength={256}
          placeholder={series.join(", ")}
          value={title}
          onChange={(e) => setTitle(e.target.value)}
        />
      </label>
      {!chart && sections.length > 1 && (
        <label className="field">
          Section
          <select value={home} onChange={(e) => setHome(e.target.value)}>
            {sections.map(({ id, title }) => (
              <option key={id} value={id}>
                {title}
              </option>
            ))}
          </select>
        </label>
      )}
    </Dialog>
  );
}
