import { MutationCache, QueryCache, QueryClient } from "@tanstack/react-query";
import { hasStatus } from "./client";

/** Milliseconds between polls of what is changing, and of what seldom does. */
export const LIVE = 1500;
export const IDLE = 10_000;

/** The interval for what is read once. */
export const untilAnswered = ({ state }: { state: { error: Error | null } }) => (state.error ? LIVE : false);

export const IDENTITY_KEY = ["identity"];

/** Shows the sign-in page, and drops all that the session has read. */
export function forgetSession() {
  queryClient.setQueryData(IDENTITY_KEY, null);
  queryClient.removeQueries({ predicate: (query) => query.queryKey[0] !== IDENTITY_KEY[0] });
}

function onError(error: Error) {
  if (hasStatus(error, 401)) forgetSession();
  // The identity's poll drives the connection banner, so it should notice as soon as any other does.
  if (hasStatus(error, 0) && queryClient.getQueryState(IDENTITY_KEY)?.status === "success") {
    void queryClient.refetchQueries({ queryKey: IDENTITY_KEY }, { cancelRefetch: false });
  }
}

/** The default copies objects key by key, which would lose a metric or config key named `__proto__`. */
const structuralSharing = (old: unknown, next: unknown) => (JSON.stringify(old) === JSON.stringify(next) ? old : next);

export const queryClient: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError }),
  mutationCache: new MutationCache({ onError }),
  defaultOptions: {
    // The next poll is the retry. A server on this machine answers even when the browser believes it is offline.
    queries: { retry: false, refetchInterval: LIVE, networkMode: "always", gcTime: 60_000, structuralSharing },
    mutations: { networkMode: "always" },
  },
});
