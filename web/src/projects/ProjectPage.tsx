import { useMemo, useState } from "react";
import { Link } from "wouter";
import { hasStatus } from "../api/client";
import { comparePath, sweepsPath } from "../app/addresses";
import { useParam, useParamList } from "../app/params";
import { ProjectBest } from "../checkpoints/ProjectBest";
import { ProjectPolicyButton } from "../checkpoints/ProjectPolicyButton";
import { FilterBox } from "../filter/FilterBox";
import { formatCount } from "../format/numbers";
import { shellLine } from "../format/shell";
import { SubmitButton } from "../queue/SubmitButton";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { useTitle } from "../ui/useTitle";
import { BulkActions } from "./BulkActions";
import { ChartChoices, MOST_CHARTED, useChartChoices } from "./ChartChoices";
import { ColumnMenu } from "./ColumnMenu";
import { columnsOf, defaultIds } from "./columns";
import { useFields } from "./fields";
import { ProjectCharts } from "./ProjectCharts";
import { useTable } from "./queries";
import { RunTable } from "./RunTable";
import { SavedViews } from "./SavedViews";
import { MOST_SELECTED, useSelection } from "./selection";

const LABEL_KEYS = 20;

export function ProjectPage({ name }: { name: string }) {
  const [filter] = useParam("filter");
  const [sort] = useParam("sort");
  const [diff, setDiff] = useParam("diff");
  const [chosen] = useParamList("col");
  const { selected } = useSelection();
  const { grouping, count, panes } = useChartChoices();
  const [pointed, setPointed] = useState<string | null>(null);
  useTitle(name);

  // Completion needs the whole project's fields, and the columns those of the runs that match.
  const [exists, setExists] = useState(false);
  const everything = useFields(name, { filter: "" }, exists).data;
  const fields = useFields(name, { filter }, exists).data;
  const onlyDiffering = diff !== "off";
  const columns = useMemo(
    () => columnsOf(chosen.length ? chosen : defaultIds(fields, onlyDiffering), fields, onlyDiffering),
    [chosen, fields, onlyDiffering],
  );
  const keys = useMemo(() => {
    if (grouping !== "seed") return grouping.startsWith("config:") ? [grouping.replace("config:", "")] : [];
    return (everything?.config ?? []).flatMap(({ key, differs }) => (differs ? key : [])).slice(0, LABEL_KEYS);
  }, [grouping, everything]);

  const top = useTable(name, { filter, sort, limit: count, config: keys });
  const picked = useTable(name, { runs: selected, sort, limit: MOST_SELECTED, config: keys }, selected.length > 0);
  const source = (selected.length ? (picked.data ?? top.data) : top.data)?.rows;
  const charted = useMemo(() => source?.slice(0, MOST_CHARTED) ?? [], [source]);
  const chartedIds = useMemo(() => new Set(charted.map((row) => row.id)), [charted]);
  const total = top.data?.total;
  if (!exists && (total || (filter && (top.data || top.error)))) setExists(true);

  const badFilter = hasStatus(top.error, 422) && top.error.problem?.field === "filter" ? top.error : null;
  const ranked = fields?.ranked.find(({ metric }) => fields.metrics.includes(metric));
  const compared = new URLSearchParams(selected.length ? selected.map((id) => ["run", id]) : filter && { filter });
  const isBare = total === 0 && !filter;

  return (
    <div className="project">
      <header className="page-header">
        <Link href="/" className="crumb">
          Projects
        </Link>
        <h1>{name}</h1>
        <span className="spacer" />
        {ranked && <ProjectBest project={name} {...ranked} filter={filter} />}
        <div className="actions">
          {exists && (
            <>
              <Link href={comparePath(name) + (compared.size ? `?${compared}` : "")} className="button">
                Compare
              </Link>
              <Link href={sweepsPath(name)} className="button">
                Sweeps
              </Link>
              <ProjectPolicyButton project={name} metrics={everything?.metrics} />
            </>
          )}
          <SubmitButton project={name} />
        </div>
      </header>
      {!isBare && (
        <div className="toolbar">
          <FilterBox project={name} error={badFilter} fields={everything} />
          {exists && <SavedViews project={name} />}
          <ChartChoices fields={fields} selecting={selected.length > 0} />
        </div>
      )}
      <div className="panes">
        {(panes !== "charts" || !charted.length) && (
          <Panel
            title="Runs"
            note={total ? formatCount(total) + (filter && (total === 1 ? " matches" : " match")) : undefined}
            tools={
              !isBare && (
                <>
                  <label className="check">
                    <input
                      type="checkbox"
                      checked={onlyDiffering}
                      onChange={() => setDiff(onlyDiffering ? "off" : "")}
                    />
                    Only config that differs
                  </label>
                  <ColumnMenu fields={fields} columns={columns} />
                </>
              )
            }
          >
            <BulkActions
              project={name}
              rows={picked.data?.rows.filter((row) => selected.includes(row.id)) ?? []}
              tags={everything?.tags ?? []}
            />
            {total === undefined && (badFilter ? <Empty>Correct the filter.</Empty> : <Waiting query={top} />)}
            {isBare && (
              <Empty command={shellLine(["epochal", "submit", "classify", "--project", name])}>No runs yet.</Empty>
            )}
            {total === 0 && !isBare && <Empty>No run matches the filter.</Empty>}
            {total !== undefined && total > 0 && (
              <RunTable
                project={name}
                search={{ filter, sort }}
                {...{ total, columns }}
                charted={chartedIds}
                onPoint={setPointed}
              />
            )}
          </Panel>
        )}
        {panes !== "table" && charted.length > 0 && (
          <ProjectCharts
            project={name}
            rows={charted}
            besideTable={panes !== "charts"}
            {...{ grouping, keys, pointed }}
          />
        )}
      </div>
    </div>
  );
}
