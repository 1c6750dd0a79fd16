import type { Run } from "@/api/types";
import { formatBytes } from "@/shared/format/numbers";
import { shellLine } from "@/shared/format/shell";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { Chips, DownloadButton, Hidden, How, ItemLink, RunLabel, Scores } from "./labels";
import { useRunLineage } from "./queries";
import { UsedBy } from "./UsedBy";

export function RunLineage({ run }: { run: Run }) {
  const query = useRunLineage(run);
  const lineage = query.data?.pages[0];
  if (!lineage) return <Waiting query={query} />;
  const { inputs, outputs, hidden_inputs } = lineage;
  const here = run.project;
  const submit = ["epochal", "submit", "-p", here, "--input", `model=${run.id}:latest`, "--", "python", "evaluate.py"];
  return (
    <div className="stack lineage">
      <Panel title="Inputs">
        {inputs.length + hidden_inputs === 0 && (
          <Empty command='run.use_artifact("NAME:latest").download("data")'>
            This run has loaded no artifact, and no checkpoint of another run.
          </Empty>
        )}
        {inputs.length > 0 && (
          <div className="scrolls">
            <Table
              label="What the run read"
              rows={inputs}
              keyOf={({ item }) => item.id}
              columns={[
                { heading: "Item", kind: "name", cell: ({ item }) => <ItemLink item={item} here={here} /> },
                { heading: "Made by", cell: ({ item }) => <RunLabel run={item.run} here={here} /> },
                { heading: "How", kind: "wide", cell: (use) => <How use={use} /> },
                run.attempt > 1 && { heading: "Attempt", kind: "number", cell: ({ attempt }) => attempt },
                { heading: "When", kind: "number", cell: ({ time }) => <Time value={time} /> },
              ]}
            />
          </div>
        )}
        <Hidden count={hidden_inputs} />
      </Panel>
      <Panel title="Outputs" note="artifacts, and checkpoints with an alias or a use">
        {outputs.length === 0 ? (
          <Empty command='run.log_artifact("NAME", "FOLDER")'>This run has logged no artifact.</Empty>
        ) : (
          <div className="scrolls">
            <Table
              label="What the run made"
              rows={outputs}
              keyOf={({ id }) => id}
              columns={[
                { heading: "Item", kind: "name", cell: (item) => <ItemLink item={item} here={here} /> },
                { heading: "Aliases", cell: ({ aliases }) => <Chips names={aliases} /> },
                {
                  heading: "Details",
                  kind: "wide",
                  cell: (item) =>
                    item.run?.id === run.id ? (
                      (item.type ?? <Scores item={item} />)
                    ) : (
                      <span className="muted">logged again, unchanged</span>
                    ),
                },
                { heading: "Size", kind: "number", cell: ({ size }) => typeof size === "number" && formatBytes(size) },
                { heading: "Download", kind: "action", cell: (item) => <DownloadButton item={item} /> },
              ]}
            />
          </div>
        )}
      </Panel>
      <UsedBy project={here} query={query} command={shellLine(submit)} withItems />
    </div>
  );
}
