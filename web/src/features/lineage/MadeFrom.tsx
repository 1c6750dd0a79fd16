import { Link } from "wouter";
import { ROOT_URL } from "@/api/root";
import type { Origin, Use } from "@/api/types";
import { runPath } from "@/shared/addresses";
import { plural } from "@/shared/format/numbers";
import { Panel } from "@/shared/ui/Panel";
import { Table } from "@/shared/ui/Table";
import { Hidden, How, ItemLink, RunLabel } from "./labels";

interface Props {
  project: string;
  origins: Origin[];
  complete: boolean;
}

/** One row for the item, and one for each that went into it. Chains can be long, so nothing is indented. */
export function MadeFrom({ project, origins, complete }: Props) {
  const firstUses = new Map<string, Use>(
    origins.toReversed().flatMap(({ inputs }) => inputs.map((use) => [use.item.id, use])),
  );
  firstUses.delete(origins[0]?.item.id ?? "");
  return (
    <Panel title="Made from" note={!complete && "cut short: open the last items for the rest"}>
      <div className="scrolls">
        <Table
          label="What it was made from"
          rows={origins}
          keyOf={({ item }) => item.id}
          columns={[
            { heading: "Item", kind: "name", cell: ({ item }) => <ItemLink item={item} here={project} /> },
            { heading: "Made by", cell: ({ item }) => <RunLabel run={item.run} here={project} /> },
            { heading: "Code", cell: (origin) => <CodeLinks {...origin} /> },
            { heading: "Packages", cell: (origin) => <Packages {...origin} /> },
            {
              heading: "Read by",
              kind: "wide",
              cell: ({ item }) => {
                const use = firstUses.get(item.id);
                return (
                  use && (
                    <span className="muted">
                      <How use={use} /> {use.how === "input" ? "of" : "by"} {use.run.name}
                    </span>
                  )
                );
              },
            },
          ]}
        />
      </div>
      <Hidden count={origins.reduce((sum, origin) => sum + origin.hidden_inputs, 0)} />
    </Panel>
  );
}

/** The attempt that made the item, which need not be the run's newest. */
const detailsOf = ({ item: { run }, code }: Origin) =>
  run?.state === "present" && code && `${runPath(run.id)}?tab=details&attempt=${code.attempt}`;

function CodeLinks(origin: Origin) {
  const { item, code } = origin;
  if (!code) return null;
  const details = detailsOf(origin);
  const commit = code.commit && `${code.commit.slice(0, 8)}${code.has_diff ? " + diff" : ""}`;
  const text = commit || (code.recipe && `recipe ${code.recipe}`);
  const snapshot = details && code.snapshot && `${ROOT_URL}/api/v1/runs/${item.run?.id}/code?attempt=${code.attempt}`;
  return (
    <span className="scores">
      {text && (details ? <Link href={details}>{text}</Link> : <span title={code.commit ?? undefined}>{text}</span>)}
      {snapshot && (
        <a href={snapshot} download>
          snapshot
        </a>
      )}
      {!text && !snapshot && <span className="muted">not recorded</span>}
    </span>
  );
}

function Packages(origin: Origin) {
  const details = detailsOf(origin);
  const count = origin.code?.packages;
  if (!count) return null;
  return details ? <Link href={details}>{plural(count, "package")}</Link> : plural(count, "package");
}
