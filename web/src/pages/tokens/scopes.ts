import type { Identity } from "@/api/types";

/** A token neither makes nor revokes one that is wider than itself. */
export const mayGive = ({ scopes }: Identity, scope: string) => scopes.includes("admin") || scopes.includes(scope);

/** Whether the user has that right in any project. */
export const holds = ({ everywhere, rights }: Identity, scope: string) =>
  [everywhere, ...Object.values(rights)].some((held) => held.includes(scope));
