import { useState } from "react";
import { Link } from "wouter";
import type { Model } from "@/api/types";
import { UnaliasDialog } from "@/features/checkpoints/holds";
import { DownloadButton, nameOf, RunLabel, spellAlias } from "@/features/lineage/labels";
import { modelsPath } from "@/shared/addresses";
import { formatCount } from "@/shared/format/numbers";
import { useRights } from "@/shared/rights";
import { Dialog } from "@/shared/ui/Dialog";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { Header } from "./Header";
import { ItemPanels } from "./ItemView";
import { useAliasRemoval, useCheckpoint, useModels, useMoves, useProtection } from "./queries";

export function AliasView({ project, alias }: { project: string; alias: string }) {
  const query = useModels(project);
  const model = query.data?.items.find((one) => one.alias === alias);
  const protection = useProtection(project, alias);
  const [removing, setRemoving] = useState(false);
  const rights = useRights();
  if (!query.data) return <Waiting query={query} />;
  if (!model) return <Empty command="epochal alias NAME RUN">This project has no alias {spellAlias(alias)}.</Empty>;
  const { item } = model;
  const history = <History project={project} model={model} />;
  async function close() {
    setRemoving(false);
    await query.refetch();
  }
  return (
    <>
      <Header project={project} title={alias}>
        <span className="muted">{item ? nameOf(item) : "removed"}</span>
        {item && <RunLabel run={item.run} here={project} />}
        {model.protected && <span className="chip">protected</span>}
        <div className="actions model-actions">
          {rights.admin && (
            <button type="button" className="button" onClick={() => protection.mutate(!model.protected)}>
              {model.protected ? "Unprotect" : "Protect"}
            </button>
          )}
          {item && (model.protected ? rights.admin : rights.annotate) && (
            <button type="button" className="button" onClick={() => setRemoving(true)}>
              Remove alias
            </button>
          )}
          <DownloadButton item={item} />
        </div>
      </Header>
      {protection.error && <Notice kind="error">{protection.error.message}</Notice>}
      {item ? <ItemPanels key={item.id} project={project} id={item.id} history={history} /> : history}
      {removing && item?.kind === "artifact" && <RemoveFromVersion project={project} alias={alias} onClose={close} />}
      {removing && item?.kind === "checkpoint" && (
        <RemoveFromCheckpoint run={item.run?.id ?? ""} id={item.id} alias={alias} onClose={close} />
      )}
    </>
  );
}

function History({ project, model }: { project: string; model: Model }) {
  const query = useMoves(project, model.alias);
  const moves = query.data?.items.map((move, number) => ({ ...move, number })).toReversed();
  return (
    <Panel title="History">
      {!moves && <Waiting query={query} />}
      {moves && (
        <div className="bounded lineage">
          <Table
            label="Moves of the alias"
            rows={moves}
            keyOf={({ number }) => number}
            columns={[
              {
                heading: "To",
                kind: "name",
                cell: ({ item, checkpoint, step, version }) =>
                  item ? (
                    <Link href={modelsPath(project, { item })}>
                      {checkpoint ? `step ${formatCount(step ?? 0)}` : `v${version}`}
                    </Link>
                  ) : (
                    <span className="muted">removed</span>
                  ),
              },
              { heading: "Run", cell: ({ run, run_name }) => run && <span title={run}>{run_name ?? run}</span> },
              { heading: "By", cell: ({ user }) => user },
              { heading: "When", kind: "number", cell: ({ time }) => <Time value={time} /> },
            ]}
          />
        </div>
      )}
    </Panel>
  );
}

interface Removal {
  alias: string;
  onClose: () => void;
}

function RemoveFromCheckpoint({ run, id, ...rest }: Removal & { run: string; id: string }) {
  const checkpoint = useCheckpoint(run, id).data;
  return checkpoint && <UnaliasDialog checkpoint={checkpoint} {...rest} />;
}

function RemoveFromVersion({ project, alias, onClose }: Removal & { project: string }) {
  const remove = useAliasRemoval(project);
  return (
    <Dialog
      title={`Remove the alias ${alias}?`}
      action="Remove"
      danger
      request={remove}
      onSubmit={() => remove.mutate(alias, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>Programs that use {alias} will no longer find it. The version stays.</p>
    </Dialog>
  );
}
