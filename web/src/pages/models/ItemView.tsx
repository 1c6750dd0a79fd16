import { type ReactNode, useState } from "react";
import { Redirect } from "wouter";
import type { Item } from "@/api/types";
import { Contents } from "@/features/checkpoints/Contents";
import { AliasDialog } from "@/features/checkpoints/holds";
import { Chips, DownloadButton, nameOf, RunLabel } from "@/features/lineage/labels";
import { MadeFrom } from "@/features/lineage/MadeFrom";
import { useItemLineage } from "@/features/lineage/queries";
import { UsedBy } from "@/features/lineage/UsedBy";
import { modelsPath } from "@/shared/addresses";
import { pythonString } from "@/shared/format/python";
import { shellLine } from "@/shared/format/shell";
import { useRights } from "@/shared/rights";
import { Panel } from "@/shared/ui/Panel";
import { Notice, Waiting } from "@/shared/ui/states";
import { Header } from "./Header";
import { useCheckpoint, useVersion } from "./queries";
import { BringBack, VersionPanel, Versions } from "./VersionPanels";

const GONE = {
  pruned: "This checkpoint has been pruned, so its files are gone.",
  trashed: "This is in the trash.",
  purged: "This has been deleted for good.",
};

/** For a link that knows only `NAME:VERSION`. */
export function NamedVersion({ project, name }: { project: string; name: string }) {
  const [artifact = "", version = "latest"] = name.split(":");
  const query = useVersion(project, artifact, version);
  return query.data ? (
    <Redirect href={modelsPath(project, { item: query.data.id })} replace />
  ) : (
    <Waiting query={query} />
  );
}

export function ItemView({ project, id }: { project: string; id: string }) {
  const item = useItemLineage(project, id).data?.pages[0]?.made_from[0]?.item;
  return (
    <>
      <Header project={project} title={item ? nameOf(item) : "Lineage"}>
        {item && <RunLabel run={item.run} here={project} />}
        <Chips names={item?.aliases} />
        <div className="actions model-actions">
          <DownloadButton item={item ?? null} />
        </div>
      </Header>
      <ItemPanels project={project} id={id} />
    </>
  );
}

export function ItemPanels({ project, id, history }: { project: string; id: string; history?: ReactNode }) {
  const query = useItemLineage(project, id);
  const lineage = query.data?.pages[0];
  const item = lineage?.made_from[0]?.item;
  if (!lineage || !item) return <Waiting query={query} />;
  const { state, artifact, version, run } = item;
  const isKept = state === "kept";
  return (
    <div className="stack lineage">
      {!isKept && (
        <Notice kind="info">
          {GONE[state]} What it was made from and what used it stay on record.
          {state === "trashed" && artifact && (
            <BringBack project={project} artifact={artifact} version={version ?? 0} />
          )}
        </Notice>
      )}
      <MadeFrom project={project} origins={lineage.made_from} complete={lineage.complete} />
      <div className="model-columns">
        <div className="stack">
          {isKept && artifact && <VersionPanel project={project} artifact={artifact} version={version ?? 0} />}
          {isKept && !artifact && run && <CheckpointPanel run={run.id} id={id} />}
          <UsedBy project={project} query={query} command={usingCommand(item, project)} />
        </div>
        {(history || (artifact && isKept)) && (
          <div className="stack">
            {history}
            {artifact && isKept && <Versions project={project} artifact={artifact} current={id} />}
          </div>
        )}
      </div>
    </div>
  );
}

const usingCommand = (item: Item, project: string) =>
  item.kind === "artifact"
    ? `run.use_artifact(${pythonString(nameOf(item))})`
    : shellLine([
        "epochal",
        "submit",
        "-p",
        project,
        "--input",
        `model=${item.run?.id}:${item.id}`,
        "--",
        "python",
        "evaluate.py",
      ]);

function CheckpointPanel({ run, id }: { run: string; id: string }) {
  const query = useCheckpoint(run, id);
  const [naming, setNaming] = useState(false);
  const button = useRights().annotate && (
    <button type="button" className="button" onClick={() => setNaming(true)}>
      Alias
    </button>
  );
  return (
    <Panel title="Checkpoint" tools={button}>
      {query.data ? <Contents checkpoint={query.data} /> : <Waiting query={query} />}
      {naming && query.data && <AliasDialog checkpoint={query.data} onClose={() => setNaming(false)} />}
    </Panel>
  );
}
