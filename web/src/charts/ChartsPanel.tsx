import { useMemo, useState } from "react";
import type { Run } from "../api/types";
import { formatCount } from "../format/numbers";
import { Panel } from "../ui/Panel";
import { matching, Search } from "../ui/Search";
import { Empty } from "../ui/states";
import { ChartCard } from "./ChartCard";
import { ChartGrid } from "./ChartGrid";
import { orderNames } from "./order";
import type { StepRange } from "./trace";

const SEARCH_FROM = 6;

export function ChartsPanel({ run }: { run: Run }) {
  const [search, setSearch] = useState("");
  const [range, setRange] = useState<StepRange | null>(null);
  const all = useMemo(() => orderNames(Object.keys(run.summary)), [run.summary]);
  const names = matching(all, search);

  function chart(name: string) {
    const summary = run.summary[name];
    return summary && <ChartCard key={name} run={run} name={name} summary={summary} range={range} onZoom={setRange} />;
  }

  return (
    <Panel
      title="Charts"
      note={range ? `steps ${range.map(formatCount).join(" to ")}` : all.length > 0 && "by step · drag to zoom"}
      tools={
        <>
          {range && (
            <button type="button" className="button" onClick={() => setRange(null)}>
              Reset zoom
            </button>
          )}
          {all.length > SEARCH_FROM && (
            <Search label={`Find among ${formatCount(all.length)} metrics`} value={search} onChange={setSearch} />
          )}
        </>
      }
    >
      {all.length === 0 && <Empty command={'run.log({"loss": loss}, step=step)'}>No metrics yet.</Empty>}
      {all.length > 0 && names.length === 0 && <Empty>No metric matches.</Empty>}
      {names.length > 0 && <ChartGrid names={names} chart={chart} />}
    </Panel>
  );
}
