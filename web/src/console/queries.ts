import { useQuery } from "@tanstack/react-query";
import { api, body, ofRun } from "../api/client";
import { LIVE, queryClient } from "../api/polling";
import type { Run } from "../api/types";
import { paceOf, partKey } from "../runs/queries";
import { BLANK, type Screen, write } from "./screen";

const CATCH_UP = 100;

interface Followed {
  screen: Screen;
  /** The number of the last piece read. */
  cursor: number;
  /** Whether reading began after the start of the output. */
  skipped: boolean;
  behind: boolean;
}

/** Reads the end of a run's output, and then only what is new. */
export function useConsole(run: Run) {
  const queryKey = partKey(run.id, "console");
  return useQuery({
    queryKey,
    queryFn: async (): Promise<Followed> => {
      const before = queryClient.getQueryData<Followed>(queryKey);
      const query = before ? { cursor: before.cursor } : { tail: true };
      const page = await body(api.GET("/api/v1/runs/{run_id}/console", { params: { ...ofRun(run.id), query } }));
      const screen = before?.screen ?? BLANK;
      return {
        screen: page.items.length ? write(screen, page.items.map((piece) => piece.text).join("")) : screen,
        cursor: page.items.at(-1)?.number ?? before?.cursor ?? 0,
        skipped: before?.skipped ?? (page.items[0]?.number ?? 1) > 1,
        behind: page.next_cursor !== null,
      };
    },
    structuralSharing: false,
    refetchInterval: ({ state }) => (state.error ? LIVE : state.data?.behind ? CATCH_UP : paceOf(run)),
  });
}
