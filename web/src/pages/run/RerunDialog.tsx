import { useState } from "react";
import { useLocation } from "wouter";
import { api, body, ofRun } from "@/api/client";
import { ChangeDialog } from "@/features/jobs/ChangeDialog";
import type { JobChanges } from "@/features/jobs/options";
import { runPath } from "@/shared/addresses";
import { useRequestKey } from "@/shared/useRequestKey";
import type { ActionProps } from "./actions";
import { OverrideFields } from "./OverrideFields";
import { asStored, useOwnSecrets } from "./OwnSecrets";
import { configOf, type Override } from "./overrides";

export function RerunDialog({ run, onClose }: ActionProps) {
  const [, navigate] = useLocation();
  const header = useRequestKey();
  const [name, setName] = useState("");
  const [overrides, setOverrides] = useState<Override[]>([]);
  const own = useOwnSecrets(run);
  async function send(changes: JobChanges) {
    const secrets = { ...asStored(own.names.filter((name) => !changes.unset?.includes(name))), ...changes.secrets };
    const request = { ...changes, secrets, name: name.trim() || undefined, config: configOf(overrides, run.config) };
    const params = { ...ofRun(run.id), header };
    navigate(runPath((await body(api.POST("/api/v1/runs/{run_id}/rerun", { params, body: request }))).id));
  }
  return (
    run.job && (
      <ChangeDialog title={`Rerun ${run.name}`} action="Queue the new job" job={run.job} send={send} onClose={onClose}>
        <p>A new job starts from the beginning, with the same code, packages, secrets and inputs.</p>
        <OverrideFields config={run.config} overrides={overrides} onChange={setOverrides} />
        {own.choice}
        <label className="field">
          Name
          <input
            placeholder={run.name === run.id ? "optional" : `${run.name.split("-rerun")[0]}-rerun`}
            value={name}
            onChange={(event) => setName(event.target.value)}
          />
        </label>
      </ChangeDialog>
    )
  );
}
