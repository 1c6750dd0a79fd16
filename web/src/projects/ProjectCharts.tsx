import { useMemo, useState } from "react";
import type { TableRow } from "../api/types";
import { OverlayPanel } from "../charts/OverlayPanel";
import { Swatch } from "../runs/labels";
import { Panel } from "../ui/Panel";
import { Waiting } from "../ui/states";
import { useStable } from "../ui/useStable";
import { useFields } from "./fields";
import { type Grouping, linesOf } from "./lines";

interface Props {
  project: string;
  rows: TableRow[];
  grouping: Grouping;
  keys: string[];
  /** The run that the pointer or the focus is on in the table. */
  pointed: string | null;
  /** Whether the table is there to say which colour is which run. */
  besideTable: boolean;
}

export function ProjectCharts({ project, rows, grouping, keys, pointed, besideTable }: Props) {
  const [named, setNamed] = useState<string | null>(null);
  const lines = useStable(useMemo(() => linesOf(rows, grouping, keys), [rows, grouping, keys]));
  const fields = useFields(project, { runs: rows.map((row) => row.id).sort() });
  if (!fields.data) {
    return (
      <Panel title="Charts">
        <Waiting query={fields} />
      </Panel>
    );
  }
  return (
    <div className="project-charts">
      <OverlayPanel
        lines={lines}
        names={fields.data.metrics}
        version={rows.map((row) => `${row.attempt}.${row.revision}`).join()}
        highlighted={lines.find((line) => pointed && line.runs.includes(pointed))?.key ?? named}
      />
      {(grouping || !besideTable) && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
        <ul className="line-key" aria-label="Charted lines" tabIndex={0} onPointerLeave={() => setNamed(null)}>
          {lines.map(({ key, label, color }) => (
            <li key={key} onPointerEnter={() => setNamed(key)}>
              <Swatch color={color} />
              {label}
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}
