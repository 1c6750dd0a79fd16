import { Link } from "wouter";
import type { UsageRow } from "@/api/types";
import { formatShare, nameOf, type Part, PartKey, PartsBar, partsIn } from "@/features/time/parts";
import { type Grouping, useUsage } from "@/features/time/queries";
import { projectPath } from "@/shared/addresses";
import { useParam } from "@/shared/params";
import { Empty, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { useTitle } from "@/shared/ui/useTitle";

const GROUPINGS = { owner: "Owner", project: "Project", worker: "Worker" };
const PERIODS = { 1: "24 hours", 7: "7 days", 30: "30 days", 365: "A year", all: "All time" };
const NAMELESS = { owner: "", project: "Purged projects", worker: "No worker" };
const ALWAYS_SHOWN: Part[] = ["kept", "redone", "stalled", "setup"];
const HOURS = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

const formatHours = (hours: number) => (hours > 0 && hours < 0.005 ? "< 0.01" : HOURS.format(hours));
const capitalized = (word: string) => word.charAt(0).toUpperCase() + word.slice(1);

function useChoice(name: string, label: string, choices: Record<string, string>, fallback: string) {
  const [asked, choose] = useParam(name, fallback);
  const chosen = Object.hasOwn(choices, asked) ? asked : fallback;
  const control = (
    <fieldset className="segments" aria-label={label}>
      {Object.entries(choices).map(([value, text]) => (
        <button
          key={value}
          type="button"
          className="button"
          aria-pressed={value === chosen}
          onClick={() => choose(value)}
        >
          {text}
        </button>
      ))}
    </fieldset>
  );
  return [chosen, control] as const;
}

export function UsagePage() {
  const [by, groupings] = useChoice("by", "Group by", GROUPINGS, "owner");
  const [days, periods] = useChoice("days", "Period", PERIODS, "30");
  const query = useUsage(by as Grouping, days === "all" ? null : Number(days));
  const usage = query.data;
  useTitle("Usage");
  return (
    <>
      <header className="page-header spread">
        <h1>Usage</h1>
        <div className="choices">
          {groupings}
          {periods}
        </div>
      </header>
      <div className="panel scrolls usage" aria-busy={query.isPlaceholderData}>
        {!usage && <Waiting query={query} />}
        {usage?.items.length === 0 && (
          <Empty command="epochal submit --gpus 1 -- python train.py">Nothing ran in this period.</Empty>
        )}
        {usage && usage.items.length > 0 && <UsageTable {...usage} />}
      </div>
    </>
  );
}

function UsageTable({ by, items, total }: { by: Grouping; items: UsageRow[]; total: UsageRow }) {
  const hasGpus = total.gpu_hours > 0;
  const whole = (row: UsageRow) => (hasGpus ? row.gpu_hours : row.hours);
  const split = (row: UsageRow) => (hasGpus ? row.gpu_parts : row.parts);
  const parts = [...new Set([...ALWAYS_SHOWN, ...partsIn(split(total)).map(([part]) => part)])];
  const number = (heading: string, of: (row: UsageRow) => number): Column<UsageRow> => ({
    heading,
    kind: "number",
    cell: (row) => formatHours(of(row)),
  });
  const name = (row: UsageRow) => {
    if (row === total) return "Total";
    if (row.name === null) return <span className="muted">{NAMELESS[by]}</span>;
    return by === "project" ? <Link href={projectPath(row.name)}>{row.name}</Link> : row.name;
  };
  const bar = (row: UsageRow) => {
    const pieces = partsIn(split(row)).map(([part, size]) => ({
      part,
      size,
      title: `${formatHours(size)} ${nameOf(part)}`,
    }));
    return (
      <PartsBar
        label={`${formatShare(whole(row) / whole(total))} of all`}
        pieces={pieces}
        width={whole(row) / whole(total)}
      />
    );
  };
  const columns: (Column<UsageRow> | false)[] = [
    { heading: GROUPINGS[by], kind: "name", cell: name },
    { heading: "Share", kind: "wide", cell: bar },
    number(hasGpus ? "GPU-hours" : "Run-hours", whole),
    ...parts.map((part) => number(capitalized(nameOf(part)), (row) => split(row)[part] ?? 0)),
    { heading: "Goodput", kind: "number", cell: ({ goodput }) => goodput !== null && formatShare(goodput) },
    hasGpus && number("Run-hours", (row) => row.hours),
  ];
  return (
    <>
      <Table
        label="Usage"
        columns={columns}
        rows={[...items, total]}
        keyOf={(row) => (row === total ? 0 : `/${row.name ?? ""}`)}
      />
      <footer>
        <ul className="part-keys">
          {parts.map((part) => (
            <li key={part}>
              <PartKey part={part} />
            </li>
          ))}
        </ul>
        <p className="muted">
          {hasGpus
            ? "Run-hours also count the runs that held no GPU"
            : "No job held a GPU, so these are the hours for which runs ran"}
          . Epochal does not know which GPUs a script outside a job uses.
        </p>
      </footer>
    </>
  );
}
