import { useMutation } from "@tanstack/react-query";
import { useId, useState } from "react";
import { hasStatus } from "@/api/client";
import { formatCount, plural } from "@/shared/format/numbers";
import { FilterFault } from "@/shared/ui/FilterFault";
import { Menu } from "@/shared/ui/Menu";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { namesOf, TableGrid } from "./TableGrid";
import {
  downloadUrl,
  fetchRows,
  MOST_TABLES,
  PAGE_ROWS,
  type Page,
  type Source,
  useChoice,
  useRows,
} from "./tableQueries";

/** One logged table, or those of several runs with their rows lined up. */
export function TableView({ items }: { items: Source[] }) {
  const sources = items.slice(0, MOST_TABLES);
  const name = sources[0]?.item.name ?? "";
  const { choice, set, reset } = useChoice(name, sources);
  // Where each page so far began. Long rows come fewer to a page, so the way back cannot be worked out.
  const asked = JSON.stringify(choice);
  const [paging, setPaging] = useState({ asked, starts: [0] });
  if (paging.asked !== asked) setPaging({ asked, starts: [0] });
  const starts = paging.asked === asked ? paging.starts : [0];
  const query = useRows(sources, choice, starts.at(-1) ?? 0);
  const page = query.data;
  const names = page ? namesOf(page) : [];
  const shared = names.filter((name) => page?.tables.every(({ columns }) => columns.includes(name)));
  const go = (starts: number[]) => setPaging({ asked, starts });
  if (page && !query.isPlaceholderData && page.offset > 0 && page.offset >= page.total) go([0]);
  return (
    <div className="logged-table" aria-busy={query.isFetching}>
      <div className="logged-tools">
        <Filter
          name={name}
          value={choice.filter ?? ""}
          example={exampleOf(page)}
          check={(filter) => fetchRows(sources, { ...choice, filter }, 0, 0)}
          onChange={(filter) => set("where", filter)}
        />
        {sources.length > 1 && (
          <>
            <ColumnChoice
              label="Line up by"
              none="position"
              value={choice.key}
              names={shared}
              onChange={(key) => set("key", key)}
            />
            <ColumnChoice
              label="Differing in"
              none="all rows"
              value={choice.differing}
              names={shared}
              onChange={(column) => set("differing", column)}
            />
          </>
        )}
        <Menu label="Download" name={`Download ${name}`}>
          {(close) =>
            sources.flatMap(({ run, item }) =>
              ["CSV", "Parquet"].map((format) => (
                <a
                  key={`${run.id} ${item.id} ${format}`}
                  className="menu-item"
                  href={downloadUrl(item, format.toLowerCase(), sources.length > 1 || !page ? {} : choice)}
                  download
                  onClick={close}
                >
                  {sources.length > 1
                    ? `${format} of ${run.name}`
                    : choice.filter
                      ? `${format} of the matching rows`
                      : format}
                </a>
              )),
            )
          }
        </Menu>
      </div>
      {hasStatus(query.error, 422) ? (
        <Notice kind="error">
          {query.error.message}{" "}
          {query.error.problem?.field && (
            <button type="button" className="link-button" onClick={reset}>
              Show all rows
            </button>
          )}
        </Notice>
      ) : page ? (
        <>
          {names.length > 0 && <TableGrid page={page} name={name} onOrder={(order) => set("order", order)} />}
          {page.total === 0 ? (
            <Empty>{page.tables.some(({ count }) => count) ? "No row matches." : "This table has no rows."}</Empty>
          ) : (
            <Pager page={page} starts={starts} waiting={query.isPlaceholderData} onGo={go} />
          )}
        </>
      ) : (
        <Waiting query={query} />
      )}
      {items.length > sources.length && (
        <p className="muted">
          These are the tables of the first {MOST_TABLES} of {items.length} runs.
        </p>
      )}
    </div>
  );
}

/** A filter that would work on this table. */
function exampleOf(page: Page | undefined) {
  const { columns = [], rows = [] } = page?.tables[0] ?? {};
  const column = columns.findLast((name, at) => /^[a-z_]\w*$/i.test(name) && typeof rows[0]?.[at] === "number");
  return `Filter, such as ${column ? `${column} > 0.5, or ` : ""}"any text"`;
}

interface FilterProps {
  name: string;
  value: string;
  example: string;
  check: (filter: string) => Promise<unknown>;
  onChange: (filter: string) => void;
}

/** A filter that the server cannot read does not replace the one in force. */
function Filter({ name, value, example, check, onChange }: FilterProps) {
  const id = useId();
  const [draft, setDraft] = useState({ of: value, text: value });
  if (draft.of !== value) setDraft({ of: value, text: value });
  const applying = useMutation({ mutationFn: (text: string) => check(text).then(() => onChange(text.trim())) });
  const { text } = draft;
  const fault = text === applying.variables && applying.error;
  return (
    <div className="filter">
      <input
        aria-label={`Filter ${name}`}
        aria-invalid={Boolean(fault)}
        aria-describedby={fault ? id : undefined}
        placeholder={example}
        spellCheck={false}
        autoComplete="off"
        autoCapitalize="off"
        value={text}
        onChange={({ target }) => {
          setDraft({ of: value, text: target.value });
          if (!target.value) onChange("");
        }}
        onKeyDown={(event) => event.key === "Enter" && !event.nativeEvent.isComposing && applying.mutate(text)}
      />
      {text.trim() !== value && !fault && <kbd>{applying.isPending ? "…" : "Enter"}</kbd>}
      {fault && <FilterFault id={id} text={text} error={fault} />}
    </div>
  );
}

interface ChoiceProps {
  label: string;
  none: string;
  value: string | null | undefined;
  names: string[];
  onChange: (value: string) => void;
}

function ColumnChoice({ label, none, value, names, onChange }: ChoiceProps) {
  const chosen = typeof value === "string" ? [value] : [];
  return (
    <label className="check">
      {label}
      <select value={chosen.length ? `.${value}` : ""} onChange={({ target }) => onChange(target.value)}>
        <option value="">{none}</option>
        {[...new Set([...names, ...chosen])].map((name) => (
          <option key={name} value={`.${name}`}>
            {name}
          </option>
        ))}
      </select>
    </label>
  );
}

interface PagerProps {
  page: Page;
  starts: number[];
  waiting: boolean;
  onGo: (starts: number[]) => void;
}

function Pager({ page: { offset, total, tables, choice }, starts, waiting, onGo }: PagerProps) {
  const end = offset + (tables[0]?.rows.length ?? 0);
  const noun = choice.filter || typeof choice.differing === "string" ? "matching row" : "row";
  const isWhole = offset === 0 && end === total;
  const before = starts.at(-2) ?? 0;
  const back = offset - before > PAGE_ROWS ? [0, offset - PAGE_ROWS] : starts.slice(0, -1);
  const moves: [string, boolean, number[]][] = [
    ["First", offset > 0, [0]],
    ["Previous", offset > 0, back],
    ["Next", end < total, [...starts, end]],
    ["Last", end < total, [0, Math.max(end, total - PAGE_ROWS)]],
  ];
  return (
    <div className="logged-pager">
      <span role="status">
        {!isWhole && `${formatCount(offset + 1)}–${formatCount(end)} of `}
        {plural(total, noun)}
      </span>
      {!isWhole &&
        moves.map(([label, possible, next]) => (
          <button
            key={label}
            type="button"
            className="button"
            disabled={!possible}
            onClick={() => waiting || onGo(next)}
          >
            {label}
          </button>
        ))}
    </div>
  );
}
