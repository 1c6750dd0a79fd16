import { createContext, useContext } from "react";
import type { CreateToken, Identity, Run } from "@/api/types";

export const Signed = createContext<Identity | null>(null);
/** The project that a page is about. */
export const InProject = createContext<string | undefined>(undefined);

/** With no project, it is what they may do in at least one. */
function rightsIn(identity: Identity | null, project: string | undefined) {
  const own = Object.entries(identity?.rights ?? {}).filter(([name]) => project === undefined || name === project);
  const scopes = [...(identity?.everywhere ?? []), ...own.flatMap(([, held]) => held)];
  const has = (...anyOf: CreateToken["scopes"]) => anyOf.some((scope) => scopes.includes(scope));
  const owns = ({ owner }: { owner: string | null }) => has("admin") || owner === identity?.user;
  return {
    user: identity?.user,
    serverAdmin: Boolean(identity?.is_admin),
    admin: has("admin"),
    submit: has("submit"),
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

/** What the server would let the user do in the page's project, so that nothing else is offered. */
export function useRights() {
  const identity = useContext(Signed);
  return {
    ...rightsIn(identity, useContext(InProject)),
    /** For a page that lists what several projects have. */
    in: (project: string) => rightsIn(identity, project),
  };
}
