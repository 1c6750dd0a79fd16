import { useMemo, useState } from "react";
import { Link } from "wouter";
import { ProjectBest } from "../checkpoints/ProjectBest";
import { formatCount, plural } from "../format/numbers";
import { shellLine } from "../format/shell";
import { useRuns } from "../runs/queries";
import { Panel } from "../ui/Panel";
import { Search } from "../ui/Search";
import { Empty, Waiting } from "../ui/states";
import { useTitle } from "../ui/useTitle";
import { layOut } from "./columns";
import { RunTable } from "./RunTable";

export function ProjectPage({ name }: { name: string }) {
  const { query, runs } = useRuns({ project: name });
  const [search, setSearch] = useState("");
  const layout = useMemo(() => layOut(runs ?? [], search), [runs, search]);
  const notes = [
    runs?.length &&
      (query.hasNextPage ? `the newest ${formatCount(runs.length)}` : `${formatCount(runs.length)} in all`),
    layout.hidden && `${plural(layout.hidden, "more column")} can be found by name`,
  ];
  useTitle(name);
  return (
    <>
      <header className="page-header">
        <Link href="/" className="crumb">
          Projects
        </Link>
        <h1>{name}</h1>
        {runs?.some((run) => run.policy?.best.length) && <ProjectBest project={name} />}
      </header>
      <Panel
        title="Runs"
        note={notes.filter(Boolean).join(" · ")}
        tools={Boolean(runs?.length) && <Search label="Find a column" value={search} onChange={setSearch} />}
      >
        {!runs && <Waiting query={query} />}
        {runs?.length === 0 && (
          <Empty command={shellLine(["epochal", "submit", "classify", "--project", name])}>No runs yet.</Empty>
        )}
        {layout.rows.length > 0 && (
          <RunTable
            rows={layout.rows}
            columns={layout.columns}
            loadMore={query.hasNextPage && !query.isFetching && !query.error ? query.fetchNextPage : undefined}
          />
        )}
      </Panel>
    </>
  );
}
