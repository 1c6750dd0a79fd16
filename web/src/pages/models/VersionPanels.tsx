import { useState } from "react";
import { Link } from "wouter";
import type { ArtifactVersion } from "@/api/types";
import { Chips } from "@/features/lineage/labels";
import { modelsPath } from "@/shared/addresses";
import { encodePath, versionUrl } from "@/shared/downloads";
import { formatBytes, formatCount, plural } from "@/shared/format/numbers";
import { pythonString } from "@/shared/format/python";
import { useRights } from "@/shared/rights";
import { Dialog } from "@/shared/ui/Dialog";
import { type Fact, Facts } from "@/shared/ui/Facts";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Snippet } from "@/shared/ui/Snippet";
import { Notice, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useModels, useVersion, useVersionAlias, useVersionFiles, useVersions, useVersionTrash } from "./queries";

interface Props {
  project: string;
  artifact: string;
}

export function VersionPanel({ project, artifact, version }: Props & { version: number }) {
  const query = useVersion(project, artifact, `v${version}`);
  const [naming, setNaming] = useState(false);
  const [deleting, setDeleting] = useState(false);
  const trash = useVersionTrash(project, artifact, version);
  const rights = useRights();
  const found = query.data;
  if (!found) return <Waiting query={query} />;
  const tools = (
    <>
      {rights.annotate && (
        <button type="button" className="button" onClick={() => setNaming(true)}>
          Alias
        </button>
      )}
      {rights.manage({ owner: found.user }) && found.aliases.length === 0 && (
        <button type="button" className="button" onClick={() => setDeleting(true)}>
          Delete
        </button>
      )}
    </>
  );
  const metadata = Object.entries(found.metadata).map(
    ([key, value]): Fact => [key, typeof value === "string" ? value : JSON.stringify(value)],
  );
  return (
    <>
      <Panel title="Version" note={found.type} tools={tools}>
        <div className="panel-body stack">
          <Facts
            facts={[
              ["Description", found.description],
              ["Logged", <Time key="time" value={found.created} />],
              ["By", found.user],
              ["Digest", <code key="digest">{found.digest}</code>],
            ]}
          />
          {metadata.length > 0 && <Facts facts={metadata} />}
          <Snippet label="the Python code">{`run.use_artifact(${pythonString(`${artifact}:v${version}`)}).download("data")`}</Snippet>
        </div>
      </Panel>
      <Files version={found} />
      {deleting && (
        <Dialog
          title={`Delete ${artifact}:v${version}?`}
          action="Move to the trash"
          danger
          request={trash}
          onSubmit={() => trash.mutate("delete")}
          onClose={() => setDeleting(false)}
        >
          <p>Programs will no longer find it. Until the trash is emptied, this page can bring it back.</p>
        </Dialog>
      )}
      {naming && <AliasDialog version={found} onClose={() => setNaming(false)} />}
    </>
  );
}

export function BringBack({ project, artifact, version }: Props & { version: number }) {
  const trash = useVersionTrash(project, artifact, version);
  if (!useRights().annotate) return null;
  return (
    <>
      {" "}
      <button type="button" className="link-button" onClick={() => trash.mutate("undelete")}>
        Bring it back
      </button>
      {trash.error && <span role="alert"> {trash.error.message}</span>}
    </>
  );
}

function Files({ version }: { version: ArtifactVersion }) {
  const query = useVersionFiles(version);
  const files = query.data?.pages.flatMap((page) => page.items);
  const root = versionUrl(version.project, version.name, version.version);
  return (
    <Panel title="Files" note={`${plural(version.file_count, "file")}, ${formatBytes(version.size)}`}>
      {!files && <Waiting query={query} />}
      {files && (
        <div className="bounded">
          <Table
            label="Files of the version"
            rows={files}
            keyOf={({ path }) => path}
            columns={[
              {
                heading: "Path",
                kind: "wide",
                cell: ({ path, sha256 }) => (
                  <a
                    href={`${root}/files/${encodePath(path)}`}
                    download={path.split("/").at(-1)}
                    title={`SHA-256 ${sha256}`}
                  >
                    {path}
                  </a>
                ),
              },
              { heading: "Size", kind: "number", cell: ({ size }) => formatBytes(size) },
            ]}
          />
          <MoreButton query={query} />
        </div>
      )}
    </Panel>
  );
}

export function Versions({ project, artifact, current }: Props & { current: string }) {
  const query = useVersions(project, artifact);
  const versions = query.data?.pages.flatMap((page) => page.items);
  return (
    <Panel title="Versions">
      {!versions && <Waiting query={query} />}
      {versions && (
        <div className="bounded">
          <Table
            label="Versions of the artifact"
            rows={versions}
            keyOf={({ id }) => id}
            rowProps={({ id }) => ({ "aria-current": id === current || undefined })}
            columns={[
              {
                heading: "Version",
                kind: "name",
                cell: ({ id, version }) => <Link href={modelsPath(project, { item: id })}>v{version}</Link>,
              },
              {
                heading: "Aliases",
                cell: ({ aliases, latest }) => <Chips names={latest ? ["latest", ...aliases] : aliases} />,
              },
              { heading: "Files", kind: "number", cell: ({ file_count }) => formatCount(file_count) },
              { heading: "Size", kind: "number", cell: ({ size }) => formatBytes(size) },
              { heading: "Logged", kind: "number", cell: ({ created }) => <Time value={created} /> },
            ]}
          />
          <MoreButton query={query} />
        </div>
      )}
    </Panel>
  );
}

function AliasDialog({ version, onClose }: { version: ArtifactVersion; onClose: () => void }) {
  const [typed, setTyped] = useState("");
  const name = typed.trim().replace(/^@/, "");
  const set = useVersionAlias(version);
  const model = useModels(version.project).data?.items.find(({ alias }) => alias === `${version.name}:${name}`);
  const holder = model?.item?.id === version.id ? undefined : model?.item;
  const isBarred = !useRights().admin && model?.protected;
  return (
    <Dialog
      title={`Give ${version.name}:v${version.version} an alias`}
      action={holder ? "Move the alias" : "Set the alias"}
      disabled={!name || isBarred}
      request={set}
      onSubmit={() => set.mutate(name, { onSuccess: onClose })}
      onClose={onClose}
    >
      <label className="field">
        Alias
        <input placeholder="production" value={typed} onChange={(event) => setTyped(event.target.value)} />
      </label>
      <p className="muted">An alias names one version of this artifact, which then cannot be deleted.</p>
      {isBarred && <Notice kind="warning">{model.alias} is protected. Only an admin may move it.</Notice>}
      {holder && !isBarred && (
        <Notice kind="warning">
          {model?.alias} now names v{holder.version}.
        </Notice>
      )}
    </Dialog>
  );
}
