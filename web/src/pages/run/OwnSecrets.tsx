import { useState } from "react";
import type { Run } from "@/api/types";
import { personalSecrets } from "@/features/jobs/options";
import { useRights } from "@/shared/rights";

/** A copy of a colleague's job gets none of their secrets, and gets the user's own only if they say so. */
export function useOwnSecrets(run: Run) {
  const isOwn = useRights().user === run.owner;
  const names = run.job && !isOwn ? personalSecrets(run.job) : [];
  const [agreed, setAgreed] = useState(false);
  const choice = names.length > 0 && (
    <label className="check">
      <input type="checkbox" checked={agreed} onChange={({ target }) => setAgreed(target.checked)} />
      Give {run.owner}'s code my stored {names.join(", ")}, in place of theirs
    </label>
  );
  return { choice, names: agreed ? names : [] };
}

export const asStored = (names: string[]) => Object.fromEntries(names.map((name) => [name, null]));
