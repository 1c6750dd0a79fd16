import { useState } from "react";
import type { Fields } from "../api/types";
import { setParams } from "../app/params";
import { orderNames } from "../charts/order";
import { archiveUrl } from "../checkpoints/downloads";
import { formatBytes, formatCount, formatValue, plural } from "../format/numbers";
import type { RunSelection } from "../projects/fields";
import { RunLink, RunStatus } from "../runs/labels";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import type { Ranking } from "./dimensions";
import { Picker } from "./Picker";
import { useLastDefined, useLeaderboard } from "./queries";

const PAGE = 50;
const MOST = 1000;
const SAVE = (metric: string) => `run.save(state, step=step, metrics={${JSON.stringify(metric)}: score})`;

interface Props {
  project: string;
  selection: RunSelection;
  ranking: Ranking;
  active?: string;
  onActive: (id: string) => void;
}

export function LeaderboardPanel({
  fields,
  ranking,
  ...rest
}: Omit<Props, "ranking"> & { fields: Fields; ranking?: Ranking }) {
  const tools = ranking && (
    <>
      <select aria-label="Best is" value={ranking.mode} onChange={(event) => setParams({ mode: event.target.value })}>
        <option value="max">highest</option>
        <option value="min">lowest</option>
      </select>
      <Picker
        label={
          <>
            <span className="visually-hidden">Rank by </span>
            {ranking.metric}
          </>
        }
        options={() => [...new Set([...fields.ranked.map(({ metric }) => metric), ...orderNames(fields.metrics)])]}
        onPick={(metric) => setParams({ metric, mode: null })}
      />
    </>
  );
  return (
    <Panel title="Leaderboard" tools={tools}>
      {ranking ? (
        <Standings ranking={ranking} {...rest} />
      ) : (
        <Empty command={SAVE("val/acc")}>These runs have no metric to rank by yet.</Empty>
      )}
    </Panel>
  );
}

function Standings({ project, selection, ranking, active, onActive }: Props) {
  const [limit, setLimit] = useState(PAGE);
  const query = useLeaderboard(project, { ...selection, ...ranking, limit });
  const board = useLastDefined(query.data);
  if (!board) return <Waiting query={query} />;
  const { rows, total, ranked, skipped, metric } = board;
  if (!total) return <Empty>No run is selected.</Empty>;
  if (!ranked) return <Empty command={SAVE(metric)}>No kept checkpoint has a finite score for {metric}.</Empty>;
  const unranked = total - ranked - skipped;
  const distinct = new Set(rows.map(({ score }) => score)).size;
  const digits = [4, 6].find((n) => new Set(rows.map(({ score }) => formatValue(score, n))).size === distinct) ?? 8;
  const decimals = Math.max(...rows.map(({ score }) => /\.(\d+)$/.exec(formatValue(score, digits))?.[1]?.length ?? 0));
  const aligned = (score: number) => {
    const text = formatValue(score, digits);
    return text.includes("e") ? text : score.toFixed(decimals);
  };
  return (
    <>
      <div className="standings">
        <table className="table" aria-label="Leaderboard">
          <thead>
            <tr>
              <th className="number">#</th>
              <th>Run</th>
              <th className="optional">Status</th>
              <th className="number">Score</th>
              <th className="number">Step</th>
              <td />
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={row.id} data-active={row.id === active} onPointerEnter={() => onActive(row.id)}>
                <td className="number muted">{rows.findIndex(({ score }) => score === row.score) + 1}</td>
                <th scope="row">
                  <RunLink id={row.id} name={row.name} color={row.color} />
                </th>
                <td className="optional">
                  <RunStatus run={row} />
                </td>
                <td className="number" title={`${metric} = ${row.score}`}>
                  {aligned(row.score)}
                </td>
                <td className="number">{formatCount(row.checkpoint.step)}</td>
                <td>
                  <a
                    className="button"
                    href={archiveUrl(row.checkpoint)}
                    download
                    title={formatBytes(row.checkpoint.size)}
                    aria-label={`Download ${row.name}`}
                  >
                    Download
                  </a>
                </td>
              </tr>
            ))}
          </tbody>
        </table>
        {rows.length < Math.min(ranked, MOST) && (
          <button type="button" className="button more" onClick={() => setLimit(Math.min(MOST, limit * 4))}>
            Show more
          </button>
        )}
      </div>
      <footer className="muted">
        {query.error?.message ?? `The best kept checkpoint of ${plural(ranked, "run")}.`}
        {unranked > 0 && ` ${formatCount(unranked)} more ${unranked === 1 ? "has" : "have"} none with a finite score.`}
        {skipped > 0 && ` Not ranked: ${plural(skipped, "older run")}. Use a filter to reach them.`}
      </footer>
    </>
  );
}
