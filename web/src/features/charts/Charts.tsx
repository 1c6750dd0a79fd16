import { type ReactNode, useMemo, useState } from "react";
import type { Fields } from "@/api/types";
import { formatCount } from "@/shared/format/numbers";
import { orderNames } from "@/shared/metrics";
import { useParam } from "@/shared/params";
import { useViews } from "@/shared/projects/views";
import { own } from "@/shared/runs/config";
import { Panel } from "@/shared/ui/Panel";
import { matching, Search } from "@/shared/ui/Search";
import { Empty, Loading, Notice } from "@/shared/ui/states";
import { useStable } from "@/shared/ui/useStable";
import { type Arrangement, Arranging, type Editing } from "./arrangement";
import type { Subject } from "./ChartCard";
import { ChartGrid } from "./ChartGrid";
import { Controls, ResetZoom } from "./Controls";
import { Enlarged } from "./Enlarged";
import { LayoutDialog } from "./LayoutDialogs";
import { LayoutTools } from "./LayoutTools";
import { arrange, changesTo, type Section } from "./layout";

const SEARCH_FROM = 6;

interface Props {
  project: string;
  names: string[];
  /** Those of the names that are known to have one point only. */
  single: string[];
  /** Undefined until they are known. */
  definitions: Fields["definitions"] | undefined;
  subject: Subject;
  note?: ReactNode;
  /** The query string that a view which is saved from here gets. */
  queryToSave: () => string;
}

function found(sections: Section[], search: string): Section[] {
  if (!search.trim()) return sections;
  return sections
    .map((section) => ({
      ...section,
      charts: section.charts.filter(({ title, names }) => matching([title, ...names], search).length),
    }))
    .filter(({ charts }) => charts.length);
}

/** The panel of charts, of one run or of many. */
export function Charts({ project, subject, note, queryToSave, ...props }: Props) {
  const [search, setSearch] = useParam("metrics");
  const [enlarged, setEnlarged] = useParam("chart");
  const [given, singles] = [useStable(props.names), useStable(props.single)];
  const definitions = useStable(props.definitions ?? null);
  const { layout, setLayout, view, isSettled } = useViews(project);
  const [editing, setEditing] = useState<Editing | null>(null);
  const [follow, setFollow] = useState<{ cell?: string }>({});
  const single = useMemo(() => new Set(singles), [singles]);
  const names = useMemo(() => orderNames(given), [given]);
  const fixed = useMemo(() => {
    const known = new Set(names);
    const definitionOf = (name: string) => own(definitions ?? {}, name);
    const arranged = arrange(layout, names, (name) => definitionOf(name)?.hidden ?? false);
    const definesAxes = Object.values(definitions ?? {}).some(({ x }) => x);
    const changes = changesTo(layout, arranged.sections);
    return { ...arranged, names, has: (name: string) => known.has(name), definitionOf, definesAxes, changes };
  }, [layout, names, definitions]);
  const sections = useMemo(() => found(fixed.sections, search), [fixed.sections, search]);
  const arrangement: Arrangement = {
    ...fixed,
    edit: setEditing,
    apply(next, cell) {
      setLayout(next);
      setFollow({ cell });
    },
  };

  if (subject.lines.length === 0 || names.length === 0 || !isSettled || !definitions) {
    return (
      <Panel title="Charts">
        {subject.lines.length === 0 ? (
          <Empty>No runs to chart.</Empty>
        ) : names.length === 0 ? (
          <Empty command={'run.log({"loss": loss}, step=step)'}>No metrics yet.</Empty>
        ) : (
          <Loading />
        )}
      </Panel>
    );
  }
  const tools = (
    <>
      <ResetZoom />
      {(names.length > SEARCH_FROM || search) && (
        <Search label={`Find among ${formatCount(names.length)} metrics`} value={search} onChange={setSearch} />
      )}
    </>
  );
  const large =
    enlarged &&
    [...fixed.sections, ...fixed.removed, { charts: fixed.hidden }]
      .flatMap(({ charts }) => charts)
      .find(({ key }) => key === enlarged);
  return (
    <Arranging value={arrangement}>
      <Panel title="Charts" note={note || <span className="chart-keys">drag to zoom</span>} tools={tools}>
        {view?.problem && <Notice kind="error">{view.problem}</Notice>}
        <Controls>
          <LayoutTools project={project} queryToSave={queryToSave} />
        </Controls>
        {sections.length ? (
          <ChartGrid sections={sections} single={single} subject={subject} follow={follow} />
        ) : (
          <Empty>{search.trim() ? "No metric matches." : "All charts are hidden."}</Empty>
        )}
        {large && <Enlarged chart={large} subject={subject} onClose={() => setEnlarged("")} />}
        {editing && <LayoutDialog editing={editing} onClose={() => setEditing(null)} />}
      </Panel>
    </Arranging>
  );
}
