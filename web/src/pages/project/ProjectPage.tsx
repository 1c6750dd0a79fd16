import { type CSSProperties, useMemo, useState } from "react";
import { Link } from "wouter";
import { hasStatus } from "@/api/client";
import { ProjectBest } from "@/features/checkpoints/ProjectBest";
import { ProjectPolicyButton } from "@/features/checkpoints/ProjectPolicyButton";
import { FilterBox } from "@/features/filter/FilterBox";
import { SubmitButton } from "@/features/jobs/SubmitButton";
import { comparePath, membersPath, modelsPath, sweepsPath } from "@/shared/addresses";
import { formatCount, plural } from "@/shared/format/numbers";
import { shellLine } from "@/shared/format/shell";
import { useParam, useParamList } from "@/shared/params";
import { useFields } from "@/shared/projects/fields";
import { useTable } from "@/shared/projects/queries";
import { useRights } from "@/shared/rights";
import { onDemand } from "@/shared/ui/onDemand";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { useTitle } from "@/shared/ui/useTitle";
import { BulkActions } from "./BulkActions";
import { ChartChoices, MOST_CHARTED, useChartChoices } from "./ChartChoices";
import { ColumnMenu } from "./ColumnMenu";
import { columnsOf, defaultIds } from "./columns";
import { linesOfGroups, linesOfRuns, remarkOn, useGroups } from "./lines";
import { ProjectCharts } from "./ProjectCharts";
import { RunTable, widthOf } from "./RunTable";
import { SavedViews } from "./SavedViews";
import { MOST_SELECTED, useSelection } from "./selection";

const MediaPanel = onDemand(async () => (await import("@/features/media/MediaPanel")).MediaPanel);

const NOTABLE_LAG_SECONDS = 5;

export function ProjectPage({ name }: { name: string }) {
  const [filter] = useParam("filter");
  const [sort] = useParam("sort");
  const [diff, setDiff] = useParam("diff");
  const [chosen] = useParamList("col");
  const { selected, select } = useSelection();
  const rights = useRights();
  const { by, keys, count, panes } = useChartChoices();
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
  const top = useTable(name, { filter, sort, limit: count });
  const picked = useTable(name, { runs: selected, sort, limit: MOST_SELECTED }, selected.length > 0);
  const gone = selected.length && picked.data && !picked.isPlaceholderData ? selected.length - picked.data.total : 0;
  const selecting = selected.length > gone;
  const among = selecting ? { runs: selected, limit: MOST_CHARTED } : { filter, limit: count };
  const grouping = by && exists ? { by, keys, sort, ...among } : undefined;
  const groups = useGroups(name, grouping).data;
  const source = (selecting ? (picked.data ?? top.data) : top.data)?.rows;
  const { charted, lines } = useMemo(() => {
    if (by)
      return {
        charted: groups?.groups.flatMap(({ rows }) => rows) ?? [],
        lines: groups ? linesOfGroups(groups, by) : [],
      };
    const charted = source?.slice(0, MOST_CHARTED) ?? [];
    return { charted, lines: linesOfRuns(charted) };
  }, [by, groups, source]);
  const colors = useMemo(() => new Map(lines.flatMap(({ runs, color }) => runs.map((id) => [id, color]))), [lines]);
  const colored = charted.map((row) => ({ ...row, color: colors.get(row.id) ?? row.color }));
  const remark = grouping && groups ? remarkOn(groups, grouping) : undefined;

  const total = top.data?.total;
  const lag = top.data?.summary_lag ?? 0;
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
              <Link href={modelsPath(name)} className="button">
                Models
              </Link>
              <Link href={sweepsPath(name)} className="button">
                Sweeps
              </Link>
              {rights.admin && <ProjectPolicyButton project={name} metrics={everything?.metrics} />}
            </>
          )}
          {top.data && (
            <Link href={membersPath(name)} className="button">
              Members
            </Link>
          )}
          <SubmitButton project={name} />
        </div>
      </header>
      {!isBare && (
        <div className="toolbar">
          <FilterBox project={name} error={badFilter} fields={everything} />
          {exists && <SavedViews project={name} />}
          <ChartChoices fields={fields} selecting={selecting} />
        </div>
      )}
      <div className="panes" style={{ "--table-width": `${widthOf(columns)}px` } as CSSProperties}>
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
                  <ColumnMenu
                    fields={fields}
                    columns={columns}
                    ids={
                      chosen.length
                        ? chosen
                        : [...new Set([...defaultIds(fields, onlyDiffering), ...defaultIds(everything, onlyDiffering)])]
                    }
                  />
                </>
              )
            }
          >
            {gone > 0 && (
              <Notice kind="warning">
                <span>
                  {plural(gone, "selected run")} cannot be found. See the <Link href="/trash">trash</Link>.
                </span>
                <button
                  type="button"
                  className="button"
                  onClick={() =>
                    select(
                      selected.filter((id) => !picked.data?.rows.some((row) => row.id === id)),
                      false,
                    )
                  }
                >
                  Unselect
                </button>
              </Notice>
            )}
            {lag > NOTABLE_LAG_SECONDS && (
              <Notice kind="warning">The server is busy, so these metrics are up to {Math.round(lag)} s behind.</Notice>
            )}
            {remark && !charted.length && <Notice kind="info">{remark}</Notice>}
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
                charted={colors}
                onPoint={setPointed}
              />
            )}
          </Panel>
        )}
        {panes === "media" && charted.length > 0 && <MediaPanel runs={colored} sideBySide />}
        {panes !== "table" && panes !== "media" && charted.length > 0 && (
          <ProjectCharts
            project={name}
            rows={charted}
            besideTable={panes !== "charts"}
            grouped={by !== undefined}
            {...{ lines, remark, pointed }}
          />
        )}
      </div>
    </div>
  );
}
