import { useQuery } from "@tanstack/react-query";
import { api, body, ofRun } from "@/api/client";
import { LIVE, queryClient, untilAnswered } from "@/api/polling";
import type { Run } from "@/api/types";
import { paceOf, partKey } from "@/shared/runs/queries";
import { BLANK, keepLast, type Screen, write } from "./screen";

export const CATCH_UP = 50;
const MOST_LINES = 20_000;

/** One node's output, or with `all` that of several. Undefined for a run of one node. */
export type Nodes = number | "all" | undefined;

export function readPage(run: string, nodes: Nodes, where: { cursor?: number; before?: number; tail?: boolean }) {
  const query = { ...where, node: nodes === "all" ? undefined : nodes };
  return body(api.GET("/api/v1/runs/{run_id}/console", { params: { ...ofRun(run), query } }));
}

/** A part of the output. */
export interface Stretch {
  screen: Screen;
  /** The number of the last piece read. */
  cursor: number;
  /** Whether there was more after that. */
  behind: boolean;
}

/** Where to read in the past: the page before a piece, or from a piece on, with a line of that to show. */
export type Place = { before: number } | { from: number; line?: number };

/** The piece before which all is read that the screen lacks, if it lacks any. */
export function earlierThan({ screen, cursor }: Stretch, first: number): number | undefined {
  const whole = screen.starts.find(({ line }) => line >= screen.dropped)?.piece ?? cursor + 1;
  return whole > first ? whole : undefined;
}

/** The number of a node's first piece. Pieces are numbered across all nodes. */
export function useFirst(run: Run, nodes: Nodes, hasOutput: boolean): number {
  const { data } = useQuery({
    queryKey: ["console-first", run.id, nodes],
    enabled: typeof nodes === "number" && hasOutput,
    queryFn: async () => (await readPage(run.id, nodes, {})).items[0]?.number ?? 1,
    staleTime: Number.POSITIVE_INFINITY,
    refetchInterval: untilAnswered,
  });
  return data ?? (typeof nodes === "number" ? Number.POSITIVE_INFINITY : 1);
}

/** Reads the end of a run's output, and then only what is new. */
export function useEnd(run: Run, nodes: Nodes, enabled: boolean) {
  const queryKey = partKey(run.id, "console", String(nodes));
  return useQuery({
    queryKey,
    enabled,
    queryFn: async (): Promise<Stretch> => {
      const before = queryClient.getQueryData<Stretch>(queryKey);
      const page = await readPage(run.id, nodes, before ? { cursor: before.cursor } : { tail: true });
      return {
        screen: keepLast(write(before?.screen ?? BLANK, page.items, nodes === "all"), MOST_LINES),
        cursor: page.items.at(-1)?.number ?? before?.cursor ?? 0,
        behind: page.next_cursor !== null,
      };
    },
    structuralSharing: false,
    refetchInterval: ({ state }) => (state.error ? LIVE : state.data?.behind ? CATCH_UP : paceOf(run)),
  });
}

/** Only the stretch in view is held. */
export function usePast(run: Run, nodes: Nodes, place: Place | undefined) {
  return useQuery({
    queryKey: ["console-past", run.id, nodes, place],
    enabled: place !== undefined,
    queryFn: async (): Promise<Stretch> => {
      const { before, from = 1, line = 0 }: { before?: number; from?: number; line?: number } = place ?? {};
      const stretch = { screen: BLANK, cursor: from - 1, behind: true };
      do {
        const page = await readPage(run.id, nodes, before ? { before, tail: true } : { cursor: stretch.cursor });
        stretch.screen = write(stretch.screen, page.items, nodes === "all");
        stretch.cursor = page.items.at(-1)?.number ?? stretch.cursor;
        stretch.behind = before !== undefined || page.next_cursor !== null;
      } while (!before && stretch.behind && stretch.screen.row <= line);
      return stretch;
    },
    structuralSharing: false,
    staleTime: Number.POSITIVE_INFINITY,
    gcTime: 0,
    refetchInterval: untilAnswered,
  });
}
