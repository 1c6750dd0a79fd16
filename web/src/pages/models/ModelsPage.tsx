import { Link } from "wouter";
import type { Model } from "@/api/types";
import { DownloadButton, nameOf, RunLabel, Scores, spellAlias } from "@/features/lineage/labels";
import { modelsPath, projectPath } from "@/shared/addresses";
import { formatBytes, formatCount } from "@/shared/format/numbers";
import { useParam } from "@/shared/params";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";
import { AliasView } from "./AliasView";
import { ItemView, NamedVersion } from "./ItemView";
import { useArtifacts, useModels } from "./queries";

/** The lists, or what the address names: an alias, or a checkpoint or a version by its id. */
export function ModelsPage({ project }: { project: string }) {
  const [alias] = useParam("alias");
  const [item] = useParam("item");
  const [version] = useParam("version");
  if (version) return <NamedVersion project={project} name={version} />;
  if (alias) return <AliasView key={alias} project={project} alias={alias} />;
  if (item) return <ItemView key={item} project={project} id={item} />;
  return <Lists project={project} />;
}

function Lists({ project }: { project: string }) {
  useTitle(`Models of ${project}`);
  return (
    <>
      <header className="page-header">
        <Link href={projectPath(project)} className="crumb">
          {project}
        </Link>
        <h1>Models</h1>
      </header>
      <Aliases project={project} />
      <Artifacts project={project} />
    </>
  );
}

function Aliases({ project }: { project: string }) {
  const query = useModels(project);
  const models = query.data?.items;
  const name = (model: Model) => (
    <>
      <Link href={modelsPath(project, { alias: model.alias })} title={spellAlias(model.alias)}>
        {model.alias}
      </Link>
      {model.protected && <span className="chip protected">protected</span>}
    </>
  );
  return (
    <Panel title="Aliases">
      {!models && <Waiting query={query} />}
      {models?.length === 0 && (
        <Empty command="epochal alias production RUN best">
          No aliases yet. An alias names a checkpoint or a version of an artifact, and keeps it.
        </Empty>
      )}
      {models && models.length > 0 && (
        <div className="scrolls lineage">
          <Table
            label="Aliases"
            rows={models}
            keyOf={({ alias }) => alias}
            columns={[
              { heading: "Alias", kind: "name", cell: name },
              { heading: "Names", cell: ({ item }) => (item ? nameOf(item) : <span className="muted">removed</span>) },
              { heading: "Run", cell: ({ item }) => item && <RunLabel run={item.run} here={project} /> },
              { heading: "Scores", kind: "wide", cell: ({ item }) => <Scores item={item} /> },
              { heading: "Size", kind: "number", cell: ({ item }) => item && formatBytes(item.size ?? 0) },
              { heading: "Moved", cell: ({ moved }) => <Time value={moved} /> },
              { heading: "By", cell: ({ user }) => user },
              { heading: "Download", kind: "action", cell: ({ item }) => <DownloadButton item={item} /> },
            ]}
          />
        </div>
      )}
    </Panel>
  );
}

function Artifacts({ project }: { project: string }) {
  const query = useArtifacts(project);
  const artifacts = query.data?.pages.flatMap((page) => page.items);
  return (
    <Panel title="Artifacts">
      {!artifacts && <Waiting query={query} />}
      {artifacts?.length === 0 && (
        <Empty command='run.log_artifact("NAME", "FOLDER", type="dataset")'>
          No artifacts yet. An artifact is a named folder with numbered versions, such as a data set.
        </Empty>
      )}
      {artifacts && artifacts.length > 0 && (
        <div className="scrolls lineage">
          <Table
            label="Artifacts"
            rows={artifacts}
            keyOf={({ name }) => name}
            columns={[
              {
                heading: "Artifact",
                kind: "name",
                cell: ({ name, latest }) => <Link href={modelsPath(project, { item: latest.id })}>{name}</Link>,
              },
              { heading: "Type", cell: ({ type }) => type },
              { heading: "Latest", cell: ({ latest }) => `v${latest.version}` },
              { heading: "Description", kind: "wide", cell: ({ latest }) => latest.description?.slice(0, 160) },
              { heading: "Versions", kind: "number", cell: ({ versions }) => formatCount(versions) },
              { heading: "Files", kind: "number", cell: ({ latest }) => formatCount(latest.file_count) },
              { heading: "Size", kind: "number", cell: ({ latest }) => formatBytes(latest.size) },
              { heading: "Logged", cell: ({ latest }) => <Time value={latest.created} /> },
            ]}
          />
          <MoreButton query={query} />
        </div>
      )}
    </Panel>
  );
}
