import { useDeferredValue, useMemo, useState } from "react";
import { Link } from "wouter";
import { hasStatus } from "@/api/client";
import type { Fields } from "@/api/types";
import { FilterBox } from "@/features/filter/FilterBox";
import { MediaPanel } from "@/features/media/MediaPanel";
import { projectPath } from "@/shared/addresses";
import { formatCount, plural } from "@/shared/format/numbers";
import { shellLine } from "@/shared/format/shell";
import { useParam, useParamList } from "@/shared/params";
import { type RunSelection, useFields } from "@/shared/projects/fields";
import { own } from "@/shared/runs/config";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { useTitle } from "@/shared/ui/useTitle";
import { keeps, readBrushes } from "./brushes";
import { DiffPanel } from "./DiffPanel";
import { columnsFor, mainMetric, type Ranking, read, tellingKeys } from "./dimensions";
import { LeaderboardPanel } from "./LeaderboardPanel";
import { MOST_AXES, ParallelPanel } from "./ParallelPanel";
import { useLastDefined, useRows } from "./queries";
import { ScatterPanel } from "./ScatterPanel";

/** The server's bounds on the runs whose fields it reads. */
const [MOST_RUNS, MOST_VALUES] = [500, 100_000];

export function ComparePage({ project }: { project: string }) {
  const [filter] = useParam("filter");
  const [ids, setIds] = useParamList("run");
  const asked = useMemo(() => ({ filter: filter || undefined, runs: ids.length ? ids : undefined }), [filter, ids]);
  const query = useFields(project, asked);
  const fields = query.isPlaceholderData ? undefined : query.data;
  // A wrong filter leaves the last good comparison in place.
  const good = useLastDefined(useMemo(() => fields && { fields, selection: asked }, [fields, asked]));
  const wrong = useLastDefined(query.error ? query.error : fields && null);
  useTitle(`Compare · ${project}`);
  const nothing = (
    <Empty command={shellLine(["epochal", "submit", "classify", "--project", project])}>
      {filter || ids.length ? "No run matches." : "This project has no runs to compare yet."}
    </Empty>
  );
  return (
    <>
      <header className="page-header">
        <Link href={projectPath(project)} className="crumb">
          {project}
        </Link>
        <h1>Compare</h1>
        <div className="compare-filter">
          {ids.length > 0 && (
            <button type="button" className="button" title="Compare all runs" onClick={() => setIds([])}>
              {formatCount(ids.length)} chosen ✕
            </button>
          )}
          <FilterBox project={project} error={hasStatus(wrong, 422) ? wrong : null} fields={good?.fields} />
        </div>
      </header>
      {good?.fields.runs ? (
        <Comparison project={project} {...good} />
      ) : (
        !hasStatus(wrong, 422) && (
          <div className="panel">{good || hasStatus(wrong, 404) ? nothing : <Waiting query={query} />}</div>
        )
      )}
    </>
  );
}

/** The choices in the address, with defaults that suit the runs. */
function useChoices(fields: Fields) {
  const [chosenMetric] = useParam("metric");
  const [chosenMode] = useParam("mode");
  const [chosenAxes] = useParamList("axis");
  const metric = chosenMetric || mainMetric(fields);
  const mode = chosenMode === "min" || chosenMode === "max" ? chosenMode : own(fields.modes, metric ?? "");
  const ranking: Ranking | undefined = metric ? { metric, mode } : undefined;
  const result = metric ? `${mode ?? "last"}:${metric}` : "run:duration";
  const defaults = useMemo(() => [...tellingKeys(fields, 6), result], [fields, result]);
  const axes = useMemo(
    () => (chosenAxes.length ? [...new Set(chosenAxes)].slice(0, MOST_AXES) : defaults),
    [chosenAxes, defaults],
  );
  const [x] = useParam("x", (defaults.length > 1 && defaults[0]) || "run:duration");
  const [y] = useParam("y", result);
  return { ranking, plots: useMemo(() => ({ axes, x, y }), [axes, x, y]) };
}

function Comparison({ project, fields, selection }: { project: string; fields: Fields; selection: RunSelection }) {
  const { ranking, plots: wanted } = useChoices(fields);
  const limit = Math.min(MOST_RUNS, Math.max(fields.runs, Math.floor(MOST_VALUES / fields.config.length)));
  const query = useRows(project, { ...selection, limit, ...columnsFor([...wanted.axes, wanted.x, wanted.y]) });
  // The plots keep their old axes until the values for the new ones have come.
  const table = query.isPlaceholderData ? undefined : query.data;
  // Deferred, so that React renders hundreds of marks in slices between which the page responds.
  const shown = useDeferredValue(useLastDefined(useMemo(() => table && { ...table, ...wanted }, [table, wanted])));

  const [latestBrushes, setBrushTexts] = useParamList("brush");
  const brushTexts = useDeferredValue(latestBrushes);
  const brushes = useMemo(
    () => new Map([...readBrushes(brushTexts)].filter(([id]) => shown?.axes.includes(id))),
    [brushTexts, shown],
  );
  const kept = useMemo(() => {
    const passing = shown?.rows.filter((run) => [...brushes].every(([id, brush]) => keeps(brush, read(run, id))));
    return new Set(passing?.map(({ id }) => id));
  }, [shown, brushes]);
  // It stays the same element while the pointer moves over the plots.
  const media = useMemo(
    () => <MediaPanel runs={shown?.rows.filter(({ id }) => kept.has(id)) ?? []} sideBySide optional />,
    [shown, kept],
  );
  const [activeId, setActive] = useState<string>();

  if (!shown) {
    return (
      <div className="panel">
        <Waiting query={query} />
      </div>
    );
  }
  const { rows: runs, total, axes, x, y } = shown;
  const plotted = { fields, runs, kept, active: runs.find(({ id }) => id === activeId), onActive: setActive };
  const narrowed = brushes.size > 0;
  return (
    <>
      {hasStatus(query.error, 422) && <Notice kind="error">{query.error?.message}</Notice>}
      <p className="compared">
        <span role="status">
          {narrowed && `${formatCount(kept.size)} of `}
          {runs.length < total
            ? `${narrowed ? "the" : "The"} newest ${formatCount(runs.length)} of ${plural(total, "matching run")}. Use a filter to reach the others.`
            : plural(total, "run")}
        </span>
        {narrowed && (
          <button type="button" className="button" onClick={() => setBrushTexts([])}>
            Keep all runs
          </button>
        )}
      </p>
      <div className="comparison" onPointerLeave={() => setActive(undefined)}>
        <LeaderboardPanel
          {...{ project, fields, ranking }}
          selection={narrowed ? { runs: [...kept] } : selection}
          active={activeId}
          onActive={setActive}
        />
        <ScatterPanel {...plotted} x={x} y={y} />
        <ParallelPanel {...plotted} axes={axes} brushes={brushes} />
      </div>
      {media}
      <DiffPanel {...{ project, fields, selection, limit }} kept={narrowed ? kept : undefined} />
    </>
  );
}
