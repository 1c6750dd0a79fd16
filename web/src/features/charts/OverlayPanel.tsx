import type { Fields } from "@/api/types";
import { useStable } from "@/shared/ui/useStable";
import { Charts } from "./Charts";
import type { Line } from "./curves";

export type { Line };

const NONE: never[] = [];

interface Props {
  lines: Line[];
  project: string;
  fields: Pick<Fields, "metrics" | "definitions">;
  /** Changes whenever the curves of any of the runs may have. */
  version: string;
  /** The key of a line to bring forward. */
  highlighted: string | null;
}

export function OverlayPanel({ lines: all, project, fields, version, highlighted }: Props) {
  const lines = useStable(all);
  return (
    <div className="charts overlaid">
      <Charts
        project={project}
        names={fields.metrics}
        definitions={fields.definitions}
        queryToSave={() => location.search}
        single={NONE}
        subject={{ lines, marks: NONE, systemAxis: "elapsed", highlighted, versionOf: () => version }}
      />
    </div>
  );
}
