import { useMemo } from "react";
import type { TableRow } from "../api/types";
import { OverlayPanel } from "../charts/OverlayPanel";
import { Panel } from "../ui/Panel";
import { Waiting } from "../ui/states";
import { useFields } from "./fields";
import { type Grouping, linesOf } from "./lines";

interface Props {
  project: string;
  rows: TableRow[];
  grouping: Grouping;
  keys: string[];
  /** The run that the pointer or the focus is on in the table. */
  pointed: string | null;
}

/** Keeps a value's identity for as long as it is equal, so that a poll that changes nothing draws nothing. */
function useStable<T>(value: T): T {
  const json = JSON.stringify(value);
  return useMemo(() => JSON.parse(json) as T, [json]);
}

export function ProjectCharts({ project, rows, grouping, keys, pointed }: Props) {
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
    <OverlayPanel
      lines={lines}
      names={fields.data.metrics}
      version={rows.map((row) => `${row.attempt}.${row.revision}`).join()}
      highlighted={lines.find((line) => pointed && line.runs.includes(pointed))?.key ?? null}
    />
  );
}
