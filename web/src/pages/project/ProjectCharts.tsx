import { useState } from "react";
import type { TableRow } from "@/api/types";
import { type Line, OverlayPanel } from "@/features/charts/OverlayPanel";
import { useFields } from "@/shared/projects/fields";
import { Swatch } from "@/shared/runs/labels";
import { Panel } from "@/shared/ui/Panel";
import { Notice, Waiting } from "@/shared/ui/states";

interface Props {
  project: string;
  rows: TableRow[];
  lines: Line[];
  grouped: boolean;
  remark?: string;
  /** The run that the pointer or the focus is on in the table. */
  pointed: string | null;
  /** Whether the table is there to say which colour is which run. */
  besideTable: boolean;
}

export function ProjectCharts({ project, rows, lines, grouped, remark, pointed, besideTable }: Props) {
  const [named, setNamed] = useState<string | null>(null);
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
      {remark && <Notice kind="info">{remark}</Notice>}
      <OverlayPanel
        lines={lines}
        project={project}
        fields={fields.data}
        version={rows.map((row) => `${row.attempt}.${row.revision}`).join()}
        highlighted={lines.find((line) => pointed && line.runs.includes(pointed))?.key ?? named}
      />
      {(grouped || !besideTable) && (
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
