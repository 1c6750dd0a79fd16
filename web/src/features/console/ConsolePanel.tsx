import { useState } from "react";
import type { Run } from "@/api/types";
import { formatCount, plural } from "@/shared/format/numbers";
import { useParam } from "@/shared/params";
import { useAttempts } from "@/shared/runs/queries";
import { Panel } from "@/shared/ui/Panel";
import { Search } from "@/shared/ui/Search";
import { Empty, Waiting } from "@/shared/ui/states";
import { useSettled } from "@/shared/ui/useSettled";
import { AnsiLine } from "./AnsiLine";
import { Lines } from "./Lines";
import { earlierThan, type Place, type Stretch, useEnd, useFirst, usePast } from "./queries";
import { type Match, MOST_MATCHES, useSearch } from "./search";

/** Shows the live end of the output, or a stretch of its past, or the lines that match a search. */
export function ConsolePanel({ run }: { run: Run }) {
  const [typed, setTyped] = useParam("grep");
  const wanted = useSettled(typed.trim());
  const [place, setPlace] = useState<Place>();
  const [asked, setNode] = useParam("node");
  const attempts = useAttempts(run).data?.items ?? [];
  const count = Math.max(run.job?.nodes ?? 1, ...attempts.map((attempt) => attempt.nodes.length));
  const ranks = Array.from({ length: count }, (_, node) => node);
  const nodes = count > 1 ? (ranks.find((node) => String(node) === asked) ?? "all") : undefined;
  const end = useEnd(run, nodes, !place && !wanted);
  const past = usePast(run, nodes, place);
  const search = useSearch(run, nodes, wanted);
  const listing = wanted !== "" && !place;
  const query = place ? past : listing ? search : end;
  const stretch = listing ? undefined : query.data;
  const first = useFirst(run, nodes, Boolean(stretch?.cursor));
  const before = stretch && earlierThan(stretch, first);
  const go = (label: string, to: Place | undefined, enabled: boolean) => (
    <button type="button" className="button" aria-disabled={!enabled} onClick={() => enabled && setPlace(to)}>
      {label}
    </button>
  );
  const matches = listing ? search.data?.matches : undefined;
  const found =
    matches && (matches.length < MOST_MATCHES ? "" : "the first ") + plural(matches.length, "matching line");
  return (
    <Panel
      title="Console"
      note={<span role="status">{found && search.data?.behind ? `${found} so far…` : found}</span>}
      tools={
        <>
          {count > 1 && (
            <select
              aria-label="Node"
              value={nodes === "all" ? "" : nodes}
              onChange={(event) => {
                setNode(event.target.value);
                setPlace(undefined);
              }}
            >
              <option value="">All nodes</option>
              {ranks.map((node) => (
                <option key={node} value={node}>
                  Node {node}
                </option>
              ))}
            </select>
          )}
          <Search
            label="Search all output"
            value={typed}
            onChange={(text) => {
              setTyped(text);
              setPlace(undefined);
            }}
          />
        </>
      }
    >
      {!listing && (place || before) && (
        <div className="actions console-pages">
          {go("Start", { from: 1 }, before !== undefined)}
          {go("Earlier", { before: before ?? 1 }, before !== undefined)}
          {go("Later", { from: (stretch?.cursor ?? 0) + 1 }, Boolean(place && stretch?.behind))}
          {go(wanted ? "Back to the matches" : "Latest", undefined, place !== undefined)}
          <span className="muted note">{place ? "Not following new output" : "Showing the end of the output"}</span>
        </div>
      )}
      {!query.data && <Waiting query={query} />}
      {stretch?.cursor === 0 && (
        <Empty command={'print("epoch", epoch)'}>
          This {typeof nodes === "number" ? "node" : "run"} has printed nothing yet.
        </Empty>
      )}
      {stretch && stretch.cursor > 0 && (
        <Output key={JSON.stringify([nodes, place])} stretch={stretch} place={place} mark={wanted} />
      )}
      {matches?.length === 0 && !search.data?.behind && <Empty>No line matches.</Empty>}
      {matches && matches.length > 0 && <Matches key={wanted} matches={matches} mark={wanted} onOpen={setPlace} />}
    </Panel>
  );
}

function Output({ stretch, place, mark }: { stretch: Stretch; place: Place | undefined; mark: string }) {
  const { lines, dropped } = stretch.screen;
  const forwards = place && "from" in place ? place : undefined;
  return (
    <Lines
      count={lines.length - (lines.at(-1) ? 0 : 1)}
      dropped={dropped}
      start={forwards ? (forwards.line ?? 0) : "end"}
    >
      {(index) => (
        <span className={index === forwards?.line ? "console-found" : undefined}>
          <AnsiLine text={lines[index] ?? ""} mark={mark} />
        </span>
      )}
    </Lines>
  );
}

function Matches({ matches, mark, onOpen }: { matches: Match[]; mark: string; onOpen: (place: Place) => void }) {
  return (
    <Lines count={matches.length} start={0}>
      {(index) => {
        const match = matches[index];
        return (
          match && (
            <button type="button" className="console-match" title="Show in context" onClick={() => onOpen(match.place)}>
              <span className="console-number">{formatCount(match.number)}</span>
              <AnsiLine text={match.text} mark={mark} />
            </button>
          )
        );
      }}
    </Lines>
  );
}
