import { Panel } from "../ui/Panel";

/** One line of a chart. Several runs give their mean, with a band from the lowest to the highest. */
export interface Line {
  key: string;
  label: string;
  color: number;
  runs: string[];
}

interface Props {
  lines: Line[];
  names: string[];
  /** Changes whenever the curves of any of the runs may have. */
  version: string;
  /** The key of a line to bring forward. */
  highlighted: string | null;
}

export function OverlayPanel({ lines, names }: Props) {
  return (
    <Panel title="Charts">
      {lines.length} lines, {names.length} metrics
    </Panel>
  );
}
