import { useState } from "react";
import { shellLine } from "@/shared/format/shell";
import { useParam } from "@/shared/params";
import { useProjects } from "@/shared/projects/queries";
import { useRights } from "@/shared/rights";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";
import { DeleteDialog, SetDialog } from "./dialogs";
import { useSecrets } from "./queries";

export function SecretsPage() {
  const [project, choose] = useParam("project", "");
  const rights = useRights();
  const known = useProjects().data?.items.flatMap(({ name }) => (rights.in(name).submit ? name : [])) ?? [];
  useTitle("Secrets");
  return (
    <>
      <header className="page-header spread">
        <h1>Secrets</h1>
        <select aria-label="Whose secrets" value={project} onChange={({ target }) => choose(target.value)}>
          <option value="">Your own</option>
          <optgroup label="Projects">
            {[...new Set([project, ...known])]
              .filter(Boolean)
              .sort()
              .map((name) => (
                <option key={name} value={name}>
                  {name}
                </option>
              ))}
          </optgroup>
        </select>
      </header>
      <Secrets key={project} project={project} />
    </>
  );
}

function Secrets({ project }: { project: string }) {
  const query = useSecrets(project);
  const secrets = query.data?.items;
  const rights = useRights();
  const mayChange = project ? rights.in(project).admin : rights.submit;
  const [setting, setSetting] = useState<string>();
  const [doomed, setDoomed] = useState<string>();
  const add = mayChange && secrets && (
    <button type="button" className="button primary" onClick={() => setSetting("")}>
      New secret
    </button>
  );
  return (
    <Panel
      title={project || "Your own"}
      note={project ? "Whoever may submit here can read them with a job" : "For your jobs in any project"}
      tools={add}
    >
      {!secrets && <Waiting query={query} />}
      {secrets?.length === 0 && (
        <Empty
          command={shellLine(["epochal", "secret", "set", "HF_TOKEN", ...(project ? ["--project", project] : [])])}
        >
          No secret is stored. A job asks for one by its name, with <code>--secret</code>.
        </Empty>
      )}
      {secrets && secrets.length > 0 && (
        <div className="scrolls">
          <Table
            label="Secrets"
            rows={secrets}
            keyOf={({ name }) => name}
            columns={[
              { heading: "Name", kind: "name", cell: ({ name }) => <code>{name}</code> },
              { heading: "Set", cell: ({ updated }) => <Time value={updated} /> },
              { heading: "By", kind: "wide", cell: ({ updated_by }) => updated_by },
              mayChange && {
                heading: "Actions",
                kind: "action",
                cell: ({ name }) => (
                  <>
                    <button type="button" className="button" onClick={() => setSetting(name)}>
                      Replace<span className="visually-hidden"> {name}</span>
                    </button>{" "}
                    <button type="button" className="button" onClick={() => setDoomed(name)}>
                      Delete<span className="visually-hidden"> {name}</span>
                    </button>
                  </>
                ),
              },
            ]}
          />
        </div>
      )}
      {setting !== undefined && (
        <SetDialog
          project={project}
          name={setting}
          taken={secrets?.map(({ name }) => name) ?? []}
          onClose={() => setSetting(undefined)}
        />
      )}
      {doomed && <DeleteDialog project={project} name={doomed} onClose={() => setDoomed(undefined)} />}
    </Panel>
  );
}
