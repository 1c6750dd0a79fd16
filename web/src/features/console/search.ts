import { useQuery } from "@tanstack/react-query";
import { LIVE, queryClient } from "@/api/polling";
import type { Run } from "@/api/types";
import { paceOf, partKey } from "@/shared/runs/queries";
import { CATCH_UP, type Nodes, type Place, readPage, type Stretch } from "./queries";
import { BLANK, keepLast, plain, type Screen, write } from "./screen";

export const MOST_MATCHES = 5000;
/** Lines at the end that a progress bar may still rewrite, and which give a match its context. */
const UNSETTLED = 50;

export interface Match {
  text: string;
  /** From 1. */
  number: number;
  place: Place;
}

interface Scan extends Stretch {
  matches: Match[];
}

/** Goes through all of the output a page at a time, holding only the lines that match, and then follows it. */
export function useSearch(run: Run, nodes: Nodes, text: string) {
  const queryKey = partKey(run.id, "console-search", String(nodes), text);
  return useQuery({
    queryKey,
    enabled: text !== "",
    queryFn: async (): Promise<Scan> => {
      const before = queryClient.getQueryData<Scan>(queryKey);
      if (before && before.matches.length >= MOST_MATCHES) return before;
      const page = await readPage(run.id, nodes, { cursor: before?.cursor });
      const screen = write(before?.screen ?? BLANK, page.items, nodes === "all");
      const settled = before?.matches.filter(({ number }) => number <= screen.dropped) ?? [];
      const matches = [...settled, ...matchesIn(screen, text.toLowerCase(), MOST_MATCHES - settled.length)];
      return {
        screen: keepLast(screen, UNSETTLED),
        cursor: page.items.at(-1)?.number ?? before?.cursor ?? 0,
        behind: page.next_cursor !== null && matches.length < MOST_MATCHES,
        matches,
      };
    },
    structuralSharing: false,
    gcTime: 0,
    refetchInterval: ({ state }) => (state.error ? LIVE : state.data?.behind ? CATCH_UP : paceOf(run)),
  });
}

function matchesIn({ lines, dropped, starts }: Screen, wanted: string, most: number): Match[] {
  const matches: Match[] = [];
  let at = 0;
  for (const [row, text] of lines.entries()) {
    if (matches.length === most) break;
    if (!plain(text).toLowerCase().includes(wanted)) continue;
    const line = dropped + row;
    while ((starts[at + 1]?.line ?? line) < line - UNSETTLED / 2) at++;
    const start = starts[at];
    if (start) matches.push({ text, number: line + 1, place: { from: start.piece, line: line - start.line } });
  }
  return matches;
}
