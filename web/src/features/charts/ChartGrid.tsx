import { useVirtualizer } from "@tanstack/react-virtual";
import {
  type DragEvent,
  type FocusEvent,
  useCallback,
  useEffect,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import { useParamList } from "@/shared/params";
import { chartCell, DRAGGED, sectionCell, useArrangement } from "./arrangement";
import { ChartCard, type Subject, ValueCard } from "./ChartCard";
import type { Chart, Section } from "./layout";
import { SectionHeading } from "./SectionHeading";
import { toggled } from "./view";

const HEIGHTS = { heading: 28, values: 64, charts: 224 };
const NARROWEST = 300;

interface Row {
  kind: keyof typeof HEIGHTS;
  section: Section;
  charts: Chart[];
}

/** As few rows as hold the charts, of about equal length. */
function rowsOf(kind: Row["kind"], section: Section, charts: Chart[], fitting: number): Row[] {
  const count = Math.ceil(charts.length / fitting);
  const start = (row: number) => Math.ceil((row * charts.length) / count);
  return Array.from({ length: count }, (_, row) => ({
    kind,
    section,
    charts: charts.slice(start(row), start(row + 1)),
  }));
}

/** The row that has the cell, or for a chart in a folded section its heading, and the cell that is there. */
function locate(rows: Row[], cell: string): [row: number, cell: string] {
  const holds = (charts: Chart[]) => charts.some(({ key }) => chartCell(key) === cell);
  const own = rows.findIndex(({ charts }) => holds(charts));
  if (own >= 0) return [own, cell];
  const heading = rows.findIndex(({ section }) => sectionCell(section.id) === cell || holds(section.charts));
  return [rows[heading]?.kind === "heading" ? heading : -1, sectionCell(rows[heading]?.section.id ?? "")];
}

/** With the grid's scroll padding, this brings in the next row, which Tab could not reach until it is rendered. */
function revealNeighbours({ target }: FocusEvent) {
  if (target.matches(":focus-visible")) target.closest(".chart-grid > * > *")?.scrollIntoView({ block: "nearest" });
}

interface Props {
  sections: Section[];
  /** A new object asks for its cell to be brought into view, with the focus. */
  follow: { cell?: string };
  /** The series that have one point only. */
  single: ReadonlySet<string>;
  subject: Subject;
}

/** Renders, and so fetches, only the charts that are scrolled into view. */
export function ChartGrid({ sections, single, subject, follow }: Props) {
  const { changes, apply } = useArrangement();
  const scroller = useRef<HTMLElement>(null);
  const [fitting, setFitting] = useState(0);
  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element) return;
    const measure = () => setFitting(Math.max(1, Math.floor(element.offsetWidth / NARROWEST)));
    measure();
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);

  const [closed, setClosed] = useParamList("closed");
  const rows = useMemo(
    () =>
      (fitting ? sections : []).flatMap((section): Row[] => {
        const isBare = section.id === "" && section.title === "metrics" && sections.length === 1;
        const heading: Row[] = isBare ? [] : [{ kind: "heading", section, charts: [] }];
        if (heading.length && closed.includes(section.id)) return heading;
        const values = section.charts.filter(({ key }) => single.has(key));
        const charts = section.charts.filter(({ key }) => !single.has(key));
        return [
          ...heading,
          ...rowsOf("charts", section, charts, fitting),
          ...rowsOf("values", section, values, fitting),
        ];
      }),
    [sections, closed, single, fitting],
  );
  const virtual = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: (index) => HEIGHTS[rows[index]?.kind ?? "charts"],
    // A new function has the rows measured again.
    getItemKey: useCallback((index: number) => `${rows[index]?.kind} ${index}`, [rows]),
    overscan: 0,
  });

  // A cell that has moved far is rendered only once it has been scrolled to.
  const followed = useRef<Props["follow"]>(null);
  useEffect(() => {
    if (followed.current === follow || !follow.cell || !rows.length) return;
    const [index, cell] = locate(rows, follow.cell);
    const cells = scroller.current?.querySelectorAll<HTMLElement>("[data-cell]") ?? [];
    const element = [...cells].find(({ dataset }) => dataset.cell === cell);
    if (index >= 0 && !element) return virtual.scrollToIndex(index);
    followed.current = follow;
    element?.scrollIntoView({ block: "nearest" });
    element?.querySelector<HTMLElement>(".chart-options")?.focus();
  });

  const [target, setTarget] = useState<string | null>(null);
  function cellProps(cell: string, section: Section, key?: string) {
    return {
      "data-cell": cell,
      "data-drop": target === cell || undefined,
      onDragOver(event: DragEvent) {
        if (!event.dataTransfer.types.includes(DRAGGED)) return;
        event.preventDefault();
        setTarget(cell);
      },
      onDragLeave: () => setTarget(null),
      onDrop(event: DragEvent) {
        event.preventDefault();
        setTarget(null);
        const dragged = event.dataTransfer.getData(DRAGGED);
        if (dragged && dragged !== key) apply(changes.drop(dragged, section.id, key));
      },
    };
  }

  function cells({ kind, section, charts }: Row, top: number) {
    const height = HEIGHTS[kind];
    if (kind === "heading") {
      const cell = sectionCell(section.id);
      return (
        <div key={cell} style={{ top, height, width: "100%" }} {...cellProps(cell, section)}>
          <SectionHeading
            section={section}
            isOpen={!closed.includes(section.id)}
            onToggle={() => setClosed(toggled(closed, section.id))}
          />
        </div>
      );
    }
    // Cells are not nested in rows, so that a chart which moves to another row keeps its canvas and the focus.
    return charts.map((chart, column) => {
      const summary = kind === "values" && subject.summaryOf?.(chart.key);
      const [cell, share] = [chartCell(chart.key), 100 / charts.length];
      const style = { top, height, left: `${column * share}%`, width: `${share}%` };
      return (
        <div key={cell} style={style} {...cellProps(cell, section, chart.key)}>
          {summary ? <ValueCard chart={chart} summary={summary} /> : <ChartCard chart={chart} subject={subject} />}
        </div>
      );
    });
  }

  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <section ref={scroller} aria-label="Metrics" className="chart-grid" tabIndex={0} onFocus={revealNeighbours}>
      <div className="virtual" style={{ height: virtual.getTotalSize() }}>
        {virtual.getVirtualItems().flatMap(({ index, start }) => rows[index] && cells(rows[index], start))}
      </div>
    </section>
  );
}
