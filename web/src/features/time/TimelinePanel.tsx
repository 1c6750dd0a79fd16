import { useState } from "react";
import type { Timeline, TimelineEntry } from "@/api/types";
import { formatCount, formatDuration, plural } from "@/shared/format/numbers";
import { Disclosure } from "@/shared/ui/Disclosure";
import { Panel } from "@/shared/ui/Panel";
import { Time } from "@/shared/ui/Time";
import { formatShare, nameOf, PartKey, PartsBar, partsIn } from "./parts";
import { Stacks } from "./Stacks";

const MOST_SHOWN = 12;

export function TimelinePanel({ run, timeline }: { run: string; timeline: Timeline }) {
  const [all, setAll] = useState(false);
  const { entries, spans, parts, goodput, seconds } = timeline;
  const notable = entries.filter((entry) => entry.notable);
  const ending = notable.length && entries.at(-1)?.kind === "ended" ? entries.slice(-1) : [];
  const shown = all ? entries : [...notable.slice(-MOST_SHOWN), ...ending];
  const earlier = all ? 0 : notable.length - MOST_SHOWN;
  const lost = entries.reduce((sum, { cost }) => sum + (cost ?? 0), 0);
  const pieces = spans.map(({ part, attempt, start, end }) => {
    const size = (Date.parse(end) - Date.parse(start)) / 1000;
    const when = `${attempt ? `attempt ${attempt}, ` : ""}from ${new Date(start).toLocaleString()}`;
    return { part, size, title: `${formatDuration(size)} ${nameOf(part)}: ${when}` };
  });
  const note = goodput !== null && (
    <span title="Goodput is the kept share of the time for which it held its resources">
      <strong className="goodput">{formatShare(goodput)} goodput</strong>
      {lost > 0 && ` · ${formatDuration(lost)} of ${formatDuration(seconds)} lost to the events below`}
    </span>
  );
  const tools = (
    <button type="button" className="button" aria-pressed={all} onClick={() => setAll(!all)}>
      All {plural(entries.length, "event")}
    </button>
  );
  return (
    <Panel title="Timeline" note={note} tools={tools}>
      <div className="panel-body run-time">
        <PartsBar label={`${formatDuration(seconds)} from its start`} pieces={pieces} />
        <ul className="part-keys">
          {partsIn(parts).map(([part, amount]) => (
            <li key={part}>
              <PartKey part={part} /> <span className="muted">{formatDuration(amount)}</span>
            </li>
          ))}
        </ul>
      </div>
      {shown.length > 0 && (
        <ol className="run-events">
          {earlier > 0 && <li className="muted">{formatCount(earlier)} earlier ones are under “All”.</li>}
          {shown.map((entry) => (
            <Entry key={entry.event} run={run} entry={entry} />
          ))}
        </ol>
      )}
    </Panel>
  );
}

function Entry({ run, entry }: { run: string; entry: TimelineEntry }) {
  const parts = partsIn(entry.cost_parts).filter(([, amount]) => amount >= 0.05);
  return (
    <li className={entry.notable ? undefined : "muted"}>
      <Time value={entry.time} precise />
      <div className="event-text">
        {entry.text}
        {entry.has_stacks && (
          <Disclosure summary="Stacks">
            <Stacks run={run} event={entry.event} />
          </Disclosure>
        )}
      </div>
      {entry.cost !== null && (
        <span className="event-cost">
          <strong>Cost {formatDuration(entry.cost)}</strong>{" "}
          <span className="muted">
            {parts.map(([part, amount]) => `${formatDuration(amount)} ${nameOf(part)}`).join(", ")}
          </span>
        </span>
      )}
    </li>
  );
}
