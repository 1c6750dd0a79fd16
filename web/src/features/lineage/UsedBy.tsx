import type { ComponentProps } from "react";
import type { Use } from "@/api/types";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Empty } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { How, ItemLink, RunLabel } from "./labels";

interface Props {
  project: string;
  query: ComponentProps<typeof MoreButton>["query"] & { data?: { pages: { used_by: Use[] }[] } };
  /** What would make a run read it. */
  command: string;
  withItems?: boolean;
}

const keyOf = ({ run, item, time }: Use) => `${run.id} ${item.id} ${time}`;

export function UsedBy({ project, query, command, withItems = false }: Props) {
  // A use that arrives between two pages repeats a row.
  const uses = [...new Map(query.data?.pages.flatMap((page) => page.used_by).map((use) => [keyOf(use), use])).values()];
  return (
    <Panel title="Used by">
      {uses.length === 0 ? (
        <Empty command={command}>
          No other run has loaded or downloaded {withItems ? "what this one made" : "it"}.
        </Empty>
      ) : (
        <div className="scrolls">
          <Table
            label="Runs that used it"
            rows={uses}
            keyOf={keyOf}
            columns={[
              { heading: "Run", kind: "name", cell: ({ run }) => <RunLabel run={run} here={project} /> },
              withItems && { heading: "Item", cell: ({ item }) => <ItemLink item={item} here={project} /> },
              { heading: "How", kind: "wide", cell: (use) => <How use={use} /> },
              { heading: "Owner", cell: ({ run }) => run.owner },
              { heading: "When", kind: "number", cell: ({ time }) => <Time value={time} /> },
            ]}
          />
          <MoreButton query={query} />
        </div>
      )}
    </Panel>
  );
}
