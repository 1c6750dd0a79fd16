import { createContext, useContext } from "react";
import type { CreateToken, Identity, Run } from "@/api/types";

export const Signed = createContext<Identity | null>(null);

/** What the server would let the user do, so that nothing else is offered. */
export function useRights() {
  const identity = useContext(Signed);
  const has = (...anyOf: CreateToken["scopes"]) => ["admin", ...anyOf].some((s) => identity?.scopes.includes(s));
  const owns = ({ owner }: { owner: string | null }) => has() || owner === identity?.user;
  return {
    admin: has(),
    submit: has("submit"),
    work: has("work"),
    /** Pin and name anyone's checkpoints. */
    annotate: has("log", "submit"),
    owns,
    /** Edit, cancel and delete a run, and let its checkpoints go. */
    manage: (run: { owner: string | null }) => has("log", "submit") && owns(run),
    /** Change a waiting job's priority, queue and resources. */
    update: (run: Run) => run.job !== null && run.status === "queued" && has("submit") && owns(run),
    fork: (run: { job: unknown }) => has(run.job ? "submit" : "log"),
  };
}
