import { useEffect, useRef, useState } from "react";
import { Swatch } from "@/shared/runs/labels";
import { Scroller } from "@/shared/ui/Scroller";
import { TableFrame } from "@/shared/ui/Table";
import { isNumber, TableCell } from "./TableCell";
import type { Page } from "./tableQueries";

const COLUMNS_AT_A_TIME = 60;

export const namesOf = (page: Page) => [...new Set(page.tables.flatMap(({ columns }) => columns))];

/** Each name has a column for every table that has it, except the key, in which they agree. */
function groupsOf(page: Page) {
  const { key } = page.choice;
  return namesOf(page)
    .sort((a, b) => Number(b === key) - Number(a === key))
    .map((name) => {
      const own = page.tables.flatMap(({ columns, rows }, place) => {
        const [at, source] = [columns.indexOf(name), page.sources[place]];
        return at < 0 || !source ? [] : [{ place, source, cells: rows.map((row) => row?.[at]) }];
      });
      const inAny = (row: number) => own.find(({ cells }) => cells[row] !== undefined)?.cells[row];
      const merged = own.slice(0, 1).map((first) => ({ ...first, cells: first.cells.map((_, row) => inAny(row)) }));
      const present = own.flatMap(({ cells }) => cells).filter((cell) => cell !== null && cell !== undefined);
      const kind = present.length && present.every(isNumber) ? "number" : "";
      return { name, kind, split: page.tables.length > 1 && name !== key, columns: name === key ? merged : own };
    });
}

export function TableGrid({ page, name, onOrder }: { page: Page; name: string; onOrder: (order: string) => void }) {
  const [room, setRoom] = useState(COLUMNS_AT_A_TIME);
  const box = useRef<HTMLDivElement>(null);
  // Other rows start at the top. The same rows at another step stay where they are, to be compared.
  const asked = JSON.stringify([page.choice, page.offset]);
  useEffect(() => {
    if (asked) box.current?.scrollTo({ top: 0 });
  }, [asked]);
  const all = groupsOf(page);
  const groups = all.slice(0, Math.ceil(room / page.tables.length));
  const several = page.tables.length > 1;
  const { sort, sort_table, descending, key } = page.choice;
  const rows = (page.tables[0]?.numbers ?? []).map((_, row) => {
    const numbers = page.tables.map(({ numbers }) => numbers[row] ?? -1);
    return { row, id: numbers.join(), number: numbers.find((number) => number >= 0) };
  });

  function heading(column: string, place: number, className: string, run?: Page["sources"][number]["run"]) {
    const direction = sort === column && sort_table === place ? (descending ? "descending" : "ascending") : undefined;
    const next = { ascending: `${place}-${column}`, descending: "", none: `${place}+${column}` }[direction ?? "none"];
    return (
      <th key={`${place} ${column}`} rowSpan={several && !run ? 2 : 1} className={className} aria-sort={direction}>
        <button
          type="button"
          title={run ? `Sort by ${column} of ${run.name}` : `Sort by ${column}`}
          onClick={() => onOrder(next)}
        >
          {run && <Swatch color={run.color} />}
          <span className="clipped">{run?.name ?? column}</span>
          {direction && <span aria-hidden="true">{descending ? "↓" : "↑"}</span>}
        </button>
      </th>
    );
  }

  return (
    <Scroller label={`Rows of ${name}`} className="logged-rows" ref={box}>
      <TableFrame label={name}>
        <thead>
          <tr>
            {key === undefined && (
              <th rowSpan={several ? 2 : 1} className="number position" title="Its position, from 0">
                #
              </th>
            )}
            {groups.map(({ name, kind, split, columns }) =>
              split ? (
                <th key={name} scope="colgroup" colSpan={columns.length} className="first" title={name}>
                  <span className="clipped">{name}</span>
                </th>
              ) : (
                heading(name, 0, kind)
              ),
            )}
          </tr>
          {several && (
            <tr>
              {groups
                .filter(({ split }) => split)
                .flatMap(({ name, kind, columns }) =>
                  columns.map(({ place, source }, at) =>
                    heading(name, place, `${kind} ${at ? "" : "first"}`, source.run),
                  ),
                )}
            </tr>
          )}
        </thead>
        <tbody>
          {rows.map(({ row, id, number }) => (
            <tr key={id}>
              {key === undefined && <td className="number position">{number}</td>}
              {groups.flatMap(({ name, kind, split, columns }) =>
                columns.map(({ place, source, cells }, at) => {
                  const differs = at > 0 && JSON.stringify(cells[row]) !== JSON.stringify(columns[0]?.cells[row]);
                  return (
                    <td
                      key={`${place} ${name}`}
                      className={`${kind} ${split && !at ? "first" : ""} ${differs ? "differs" : ""}`}
                    >
                      <TableCell cell={cells[row]} item={source.item} />
                    </td>
                  );
                }),
              )}
            </tr>
          ))}
        </tbody>
      </TableFrame>
      {all.length > groups.length && (
        <button type="button" className="button" onClick={() => setRoom(room + 2 * COLUMNS_AT_A_TIME)}>
          More columns ({all.length - groups.length})
        </button>
      )}
    </Scroller>
  );
}
