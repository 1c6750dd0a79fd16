import { useTable } from "@tanstack/react-table";
import { useVirtualizer } from "@tanstack/react-virtual";
import { useEffect, useRef } from "react";
import { type Column, features, type Row } from "./columns";

const ROW_HEIGHT = 32;
const LOAD_AHEAD = 30;

interface Props {
  rows: Row[];
  columns: Column[];
  /** Given while there is a next page that can be asked for. */
  loadMore?: () => unknown;
}

export function RunTable({ rows: data, columns, loadMore }: Props) {
  const table = useTable({ features, columns, data, getRowId: (row) => row.run.id });
  const { rows } = table.getRowModel();
  const shown = table.getAllLeafColumns().flatMap(({ id, columnDef: { meta } }) => (meta ? [{ id, ...meta }] : []));
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 10,
  });
  const visible = virtualizer.getVirtualItems();
  const first = visible[0]?.index ?? 0;
  const end = first + visible.length;
  const nearEnd = visible.length > 0 && end + LOAD_AHEAD >= rows.length;
  useEffect(() => {
    if (nearEnd && data.length > 0) loadMore?.();
  }, [nearEnd, loadMore, data.length]);

  return (
    <div ref={scroller} className="run-table">
      <table
        className="table"
        aria-label="Runs"
        aria-rowcount={rows.length + 1}
        style={{ minWidth: shown.reduce((sum, { width }) => sum + width, 0) }}
      >
        <thead>
          <tr>
            {shown.map(({ id, label, kind, width, numeric }) => (
              <th key={id} className={numeric ? "number" : undefined} style={{ width }} title={label}>
                {kind && <small>{kind}</small>}
                {label}
              </th>
            ))}
            <td />
          </tr>
        </thead>
        <tbody>
          <tr style={{ height: first * ROW_HEIGHT }} />
          {rows.slice(first, end).map((row) => (
            <tr key={row.id} aria-rowindex={row.index + 2}>
              {shown.map(({ id, numeric, render }) => (
                <td key={id} className={numeric ? "number" : undefined}>
                  {render(row.original)}
                </td>
              ))}
              <td />
            </tr>
          ))}
          <tr style={{ height: (rows.length - end) * ROW_HEIGHT }} />
        </tbody>
      </table>
    </div>
  );
}
