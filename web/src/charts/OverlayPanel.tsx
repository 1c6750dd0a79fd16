import { useStable } from "../ui/useStable";
import { Charts } from "./Charts";
import type { Line } from "./curves";

export type { Line };

/** As many as one request for a chart may name. */
const MOST_RUNS = 500;
const NONE: never[] = [];

interface Props {
  lines: Line[];
  names: string[];
  /** Changes whenever the curves of any of the runs may have. */
  version: string;
  /** The key of a line to bring forward. */
  highlighted: string | null;
}

export function OverlayPanel({ lines: all, names, version, highlighted }: Props) {
  let room = MOST_RUNS;
  const fitted = all.map((line) => {
    const runs = line.runs.slice(0, Math.max(0, room));
    room -= line.runs.length;
    return { ...line, runs };
  });
  const lines = useStable(fitted.filter((line) => line.runs.length));
  return (
    <div className="charts overlaid">
      <Charts
        names={names}
        single={NONE}
        subject={{ lines, marks: NONE, systemAxis: "elapsed", highlighted, versionOf: () => version }}
        note={room < 0 && `only the first ${MOST_RUNS} runs`}
      />
    </div>
  );
}
