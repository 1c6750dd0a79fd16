import { useLayoutEffect, useMemo } from "react";
import type { Run, TimelineEntry } from "@/api/types";
import { Charts } from "@/features/charts/Charts";
import type { Mark } from "@/features/charts/scene";
import { CHART_PARAMS, useSettings } from "@/features/charts/view";
import { useKept } from "@/features/checkpoints/queries";
import { formatCount } from "@/shared/format/numbers";
import { setParams } from "@/shared/params";
import { useFields } from "@/shared/projects/fields";
import { useViews } from "@/shared/projects/views";
import { useAttempts } from "@/shared/runs/queries";
import { useStable } from "@/shared/ui/useStable";

/** An alert has no step, and each of the others lies beside another event that is marked. */
const UNMARKED = ["alert", "progressing", "preempting", "rolled_back", "node_stopped", "host_set_aside"];

const seconds = (moment: string) => Date.parse(moment) / 1000;

function useMarks(run: Run, entries: TimelineEntry[]): Mark[] {
  const kept = useKept(run).data?.items ?? [];
  const attempts = useAttempts(run).data?.items ?? [];
  return useStable([
    ...entries
      .filter(({ notable, kind }) => notable && !UNMARKED.includes(kind))
      .map(({ text, step, time }): Mark => ({ kind: "mishap", label: text, step, time: seconds(time) })),
    ...attempts
      .filter(({ number }) => number > 1)
      .map(({ number, restored_step: step, started }): Mark => {
        const label = `Attempt ${number} ${step === null ? "started" : `resumed from step ${formatCount(step)}`}`;
        return { kind: "resume", label, step, time: seconds(started) };
      }),
    ...kept.map(({ step, created, superseded }): Mark => {
      const label = `${superseded ? "Superseded checkpoint" : "Checkpoint"} at step ${formatCount(step)}`;
      return { kind: "checkpoint", label, step, time: seconds(created) };
    }),
  ]);
}

/** Takes the charts' settings from the project's default view. Returns the query for saving them in a view again. */
function useDefaultView(project: string) {
  const { view, isAsked } = useViews(project);
  useLayoutEffect(() => {
    if (!view || isAsked) return;
    const [here, saved] = [new URLSearchParams(location.search), new URLSearchParams(view.query)];
    const unset = CHART_PARAMS.filter((name) => !here.has(name));
    setParams({ view: String(view.id), ...Object.fromEntries(unset.map((name) => [name, saved.getAll(name)])) });
  }, [view, isAsked]);
  return () => {
    const others = [...new URLSearchParams(view?.query)].filter(([name]) => !CHART_PARAMS.includes(name));
    const own = [...new URLSearchParams(location.search)].filter(([name]) => CHART_PARAMS.includes(name));
    return new URLSearchParams([...others, ...own]).toString();
  };
}

export function ChartsPanel({ run, entries = [] }: { run: Run; entries?: TimelineEntry[] }) {
  const lines = useStable([{ key: run.id, label: run.name, color: run.color, runs: [run.id] }]);
  const marks = useMarks(run, entries);
  // A series of one point may have had many more before a resume.
  const tails = useSettings().superseded && run.attempt > 1;
  const names = useMemo(() => Object.keys(run.summary), [run.summary]);
  const single = useMemo(
    () => (tails ? [] : names.filter((name) => run.summary[name]?.count === 1)),
    [names, run.summary, tails],
  );
  const queryToSave = useDefaultView(run.project);
  const defines = Object.keys(run.definitions).length > 0;
  const fields = useFields(run.project, { runs: [run.id] }, defines);
  const definitions = fields.data?.definitions ?? (defines && !fields.isFetched ? undefined : {});
  const summaryOf = (name: string) => run.summary[name];
  const versionOf = (name: string) => JSON.stringify([run.attempt, run.status, summaryOf(name)]);
  const has = (kind: Mark["kind"]) => marks.some((mark) => mark.kind === kind);
  return (
    <div className="charts">
      <Charts
        project={run.project}
        definitions={definitions}
        queryToSave={queryToSave}
        names={names}
        single={single}
        subject={{ lines, marks, systemAxis: "time", highlighted: null, versionOf, summaryOf }}
        note={
          <span className="chart-keys">
            drag to zoom
            {has("checkpoint") && <span className="chart-key checkpoint-key">checkpoint</span>}
            {has("resume") && <span className="chart-key resume-key">resume</span>}
            {has("mishap") && <span className="chart-key mishap-key">event</span>}
          </span>
        }
      />
    </div>
  );
}
