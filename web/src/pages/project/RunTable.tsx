import { useVirtualizer } from "@tanstack/react-virtual";
import { memo, useCallback, useEffect, useRef } from "react";
import type { TableQuery, TableRow } from "@/api/types";
import { useParam } from "@/shared/params";
import { fetchTable, useTable } from "@/shared/projects/queries";
import { RunLink } from "@/shared/runs/labels";
import { Notice } from "@/shared/ui/states";
import { TableFrame } from "@/shared/ui/Table";
import { useSettled } from "@/shared/ui/useSettled";
import type { Column } from "./columns";
import { MOST_SELECTED, useSelection } from "./selection";

const ROW_HEIGHT = 32;
const NAME_WIDTH = innerWidth < 500 ? 160 : 230;
const NAME_LETTERS = Math.floor((NAME_WIDTH - 68) / 8.6);

export const widthOf = (columns: { width: number }[]) => columns.reduce((sum, { width }) => sum + width, NAME_WIDTH);

const BLOCK = 40;
const SETTLE_MS = 60;
const NAME: Pick<Column, "label" | "operand" | "kind" | "numeric"> = { label: "Name", operand: "name" };

interface Props {
  project: string;
  search: Pick<TableQuery, "filter" | "sort">;
  total: number;
  columns: Column[];
  /** The colour that each run has in the charts, if they show it. */
  charted: ReadonlyMap<string, number>;
  onPoint: (id: string | null) => void;
}

/** Renders and fetches only the rows around those in view. */
export function RunTable({ project, search, total, columns, charted, onPoint }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: total,
    getScrollElement: () => scroller.current,
    estimateSize: useCallback(() => ROW_HEIGHT, []),
    overscan: 4,
    useFlushSync: false,
  });
  const visible = virtualizer.getVirtualItems();
  const first = visible[0]?.index ?? 0;
  const end = first + visible.length;
  const offset = useSettled(Math.max(0, Math.floor(first / BLOCK) - 1) * BLOCK, SETTLE_MS);
  const names = (...kinds: Column["kind"][]) =>
    columns.filter(({ kind }) => kinds.includes(kind)).map(({ label }) => label);
  const query = useTable(project, {
    ...search,
    offset,
    limit: (3 + Math.ceil(innerHeight / ROW_HEIGHT / BLOCK)) * BLOCK,
    config: names("config"),
    results: names("summary"),
    metrics: names("last", "min", "max"),
  });
  const { rows = [], offset: loadedFrom = 0 } = query.data ?? {};

  // biome-ignore lint/correctness/useExhaustiveDependencies: another order begins at its top
  useEffect(() => {
    scroller.current?.scrollTo({ top: 0 });
  }, [search.filter, search.sort]);

  const { selected, select, clear } = useSelection();
  const anchor = useRef<string>(null);
  const latest = useRef({ rows, select });
  latest.current = { rows, select };
  const onSelect = useCallback((id: string, on: boolean, range: boolean) => {
    const ids = latest.current.rows.map((row) => row.id);
    const [from, to] = [ids.indexOf(range ? (anchor.current ?? id) : id), ids.indexOf(id)];
    latest.current.select(from < 0 ? [id] : ids.slice(Math.min(from, to), Math.max(from, to) + 1), on);
    anchor.current = id;
  }, []);

  async function selectAll() {
    const all = await fetchTable(project, { ...search, limit: MOST_SELECTED }).catch(() => ({ rows }));
    select(
      all.rows.map((row) => row.id),
      true,
    );
  }

  return (
    <div ref={scroller} className="run-table">
      {query.error && !query.data && <Notice kind="error">{query.error.message}</Notice>}
      <TableFrame
        label="Runs"
        aria-rowcount={total + 1}
        style={{ minWidth: widthOf(columns) }}
        onPointerLeave={() => onPoint(null)}
      >
        <thead>
          <tr aria-rowindex={1}>
            <Heading column={NAME} width={NAME_WIDTH}>
              <input
                type="checkbox"
                aria-label={total > MOST_SELECTED ? `Select the first ${MOST_SELECTED}` : "Select all"}
                checked={selected.length > 0}
                ref={(box) => {
                  if (box) box.indeterminate = selected.length > 0 && selected.length < total;
                }}
                onChange={() => (selected.length ? clear() : selectAll())}
              />
            </Heading>
            {columns.map((column) => (
              <Heading key={column.id} column={column} width={column.width} />
            ))}
            <td />
          </tr>
        </thead>
        <tbody>
          <tr style={{ height: first * ROW_HEIGHT }} />
          {visible.map(({ index }) => {
            const row = rows[index - loadedFrom];
            return row ? (
              <Row
                key={row.id}
                {...{ row, index, columns, onSelect, onPoint }}
                selected={selected.includes(row.id)}
                color={charted.get(row.id)}
              />
            ) : (
              <tr key={index} aria-rowindex={index + 2}>
                <td className="muted">…</td>
                <td colSpan={columns.length + 1} />
              </tr>
            );
          })}
          <tr style={{ height: (total - end) * ROW_HEIGHT }} />
        </tbody>
      </TableFrame>
    </div>
  );
}

function Heading({ column, width, children }: { column: typeof NAME; width: number; children?: React.ReactNode }) {
  const [sort, setSort] = useParam("sort");
  const { label, kind, operand, numeric } = column;
  const order = sort === operand ? "ascending" : sort === `-${operand}` ? "descending" : undefined;
  const turns = kind === "max" || operand === "created" ? [`-${operand}`, operand, ""] : [operand, `-${operand}`, ""];
  const text = (
    <>
      {kind && <small>{kind}</small>}
      <span>{label}</span>
    </>
  );
  return (
    <th className={numeric ? "number" : undefined} style={{ width }} title={label} aria-sort={order}>
      <div>
        {children}
        {operand ? (
          <button type="button" onClick={() => setSort(turns[order ? turns.indexOf(sort) + 1 : 0] ?? "")}>
            {text}
          </button>
        ) : (
          <div>{text}</div>
        )}
      </div>
    </th>
  );
}

interface RowProps extends Pick<Props, "columns" | "onPoint"> {
  row: TableRow;
  index: number;
  selected: boolean;
  color: number | undefined;
  onSelect: (id: string, on: boolean, range: boolean) => void;
}

const Row = memo(({ row, index, columns, selected, color, onSelect, onPoint }: RowProps) => (
  <tr
    aria-rowindex={index + 2}
    className={color === undefined ? "uncharted" : undefined}
    onPointerEnter={() => onPoint(row.id)}
    onFocus={() => onPoint(row.id)}
    onBlur={() => onPoint(null)}
  >
    <td>
      <input
        type="checkbox"
        aria-label={`Select ${row.name}`}
        checked={selected}
        onChange={(event) => onSelect(row.id, event.target.checked, (event.nativeEvent as MouseEvent).shiftKey)}
      />
      <RunLink id={row.id} name={row.name} room={NAME_LETTERS} color={color ?? row.color} />
    </td>
    {columns.map(({ id, numeric, render }) => (
      <td key={id} className={numeric ? "number" : undefined}>
        {render(row)}
      </td>
    ))}
    <td />
  </tr>
));
