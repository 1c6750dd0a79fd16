import { useState } from "react";
import type { Sweep, Trial } from "../api/types";
import { useParam } from "../app/params";
import { formatCount, formatValue } from "../format/numbers";
import { RunLink } from "../runs/labels";
import { MoreButton } from "../ui/MoreButton";
import { Panel } from "../ui/Panel";
import { Scroller } from "../ui/Scroller";
import { Empty } from "../ui/states";
import { formatParameter, TrialStatus } from "./labels";

const PAGE = 200;

function ranked({ trials, mode }: Sweep): Trial[] {
  const loss = ({ score }: Trial) => (score === null ? Number.MAX_VALUE : mode === "min" ? score : -score);
  return trials.toSorted((a, b) => loss(a) - loss(b));
}

/** The same number of decimals all down the column, unless the scores lie too far apart for that. */
function scoreFormat({ trials }: Sweep): (score: number) => string {
  const sizes = trials.flatMap(({ score }) => (score ? Math.abs(score) : []));
  const [least, most] = [Math.min(...sizes), Math.max(...sizes)];
  if (least < 0.01 || most >= 1000) return (score) => formatValue(score);
  return (score) => score.toFixed(least >= 10 ? 2 : 4);
}

export function TrialsPanel({ sweep }: { sweep: Sweep }) {
  const [order, setOrder] = useParam("order");
  const [shown, setShown] = useState(PAGE);
  const byScore = order !== "number";
  const trials = byScore ? ranked(sweep) : sweep.trials;
  const formatScore = scoreFormat(sweep);
  const names = Object.keys(sweep.parameters);
  const alignment = (name: string) =>
    (sweep.parameters[name]?.values ?? []).every((value) => typeof value === "number") ? "number" : undefined;
  const more = {
    hasNextPage: shown < trials.length,
    isFetchingNextPage: false,
    fetchNextPage: () => setShown(shown + PAGE),
  };
  return (
    <Panel
      title="Trials"
      note={formatCount(trials.length)}
      tools={
        <label className="check">
          <input type="checkbox" checked={byScore} onChange={() => setOrder(byScore ? "number" : "")} />
          Best first
        </label>
      }
    >
      {trials.length === 0 ? (
        <Empty>{sweep.ended ? "It ended before its first trial." : "The first trials are being made."}</Empty>
      ) : (
        <Scroller label="Table of trials" className="scrolls">
          <table className="table trials">
            <thead>
              <tr>
                <th>Trial</th>
                <th>Status</th>
                <th className="number">{sweep.metric}</th>
                {names.map((name) => (
                  <th key={name} className={alignment(name)}>
                    {name}
                  </th>
                ))}
                <th className="wide">Remark</th>
              </tr>
            </thead>
            <tbody>
              {trials.slice(0, shown).map((trial) => (
                <tr key={trial.number}>
                  <td>
                    {trial.run ? (
                      <RunLink id={trial.run} name={trial.name} color={trial.color ?? undefined} />
                    ) : (
                      <span className="muted">{trial.name}</span>
                    )}
                  </td>
                  <td>
                    <TrialStatus status={trial.status} />
                  </td>
                  <td className="number score">{trial.score === null ? "–" : formatScore(trial.score)}</td>
                  {names.map((name) => (
                    <td key={name} className={alignment(name)} title={JSON.stringify(trial.parameters[name])}>
                      {formatParameter(trial.parameters[name])}
                    </td>
                  ))}
                  <td className="wide muted">
                    {trial.run === sweep.best?.run && <span className="chip">best checkpoint</span>} {trial.reason}
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </Scroller>
      )}
      <MoreButton query={more} />
    </Panel>
  );
}
