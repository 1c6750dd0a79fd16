import type { AuditEntry } from "@/api/types";
import { setParams, useParam } from "@/shared/params";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Search } from "@/shared/ui/Search";
import { Empty, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useSettled } from "@/shared/ui/useSettled";
import { useTitle } from "@/shared/ui/useTitle";
import "@/styles/audit.css";
import { csvUrl, type Filters, useActions, useEntries } from "./queries";

/** The start of a day, or of the one after it, in the browser's time zone. */
function startOf(day: string, later = 0): string {
  const time = new Date(`${day}T00:00`);
  time.setDate(time.getDate() + later);
  return time.getFullYear() > 1970 && time.getFullYear() < 2100 ? time.toISOString() : "";
}

export function AuditPage() {
  const [user, setUser] = useParam("user");
  const [project, setProject] = useParam("project");
  const [action, setAction] = useParam("action");
  const [target, setTarget] = useParam("target");
  const [from, setFrom] = useParam("from");
  const [to, setTo] = useParam("to");
  const asked = { user, project, action, target, since: startOf(from), until: startOf(to, 1) };
  const given = Object.fromEntries(Object.entries(asked).filter(([, value]) => value));
  const filters: Filters = JSON.parse(useSettled(JSON.stringify(given)));
  const query = useEntries(filters);
  const actions = useActions().data?.items ?? [];
  const entries = query.data?.pages.flatMap((page) => page.items);
  const days = query.data?.pages[0]?.kept_days;
  const isFiltered = Object.keys(filters).length > 0;
  useTitle("Audit log");
  return (
    <>
      <header className="page-header spread">
        <h1>Audit log</h1>
        <div className="choices audit-filters">
          <Search label="User" value={user} onChange={setUser} />
          <Search label="Project" value={project} onChange={setProject} />
          <select aria-label="Action" value={action} onChange={(event) => setAction(event.target.value)}>
            <option value="">Any action</option>
            {action && !actions.some(({ name }) => name === action) && <option>{action}</option>}
            {actions.map(({ name, text }) => (
              <option key={name} value={name}>
                {text}
              </option>
            ))}
          </select>
          <Search label="Target" value={target} onChange={setTarget} />
          <input type="date" aria-label="From" value={from} onChange={(event) => setFrom(event.target.value)} />
          <span className="muted">to</span>
          <input type="date" aria-label="To" value={to} onChange={(event) => setTo(event.target.value)} />
          {entries && (
            <a className="button" href={csvUrl(filters)} download>
              Download CSV
            </a>
          )}
        </div>
      </header>
      <div className="panel scrolls audit" aria-busy={query.isPlaceholderData}>
        {!entries && <Waiting query={query} />}
        {entries?.length === 0 &&
          (isFiltered ? (
            <Empty>No entry matches. A filter takes a whole name or id.</Empty>
          ) : (
            <Empty command="epochal submit -- python train.py">Nobody has changed anything yet.</Empty>
          ))}
        {entries && entries.length > 0 && (
          <>
            <Table label="Audit log" columns={COLUMNS} rows={entries} keyOf={(entry) => entry.id} />
            <MoreButton query={query} />
            <footer className="muted">Entries are kept for {days ? `${days} days` : "ever"}.</footer>
          </>
        )}
      </div>
    </>
  );
}

function Narrow({ by, value, text = value }: { by: string; value: string; text?: string }) {
  return (
    <button type="button" className="narrow" title={`Only this ${by}`} onClick={() => setParams({ [by]: value })}>
      {text}
    </button>
  );
}

function Who({ user, job, address }: AuditEntry) {
  if (user === null) return <span className="muted">{address ? "Unknown" : "The server's host"}</span>;
  return (
    <>
      <Narrow by="user" value={user} />
      {job && <span className="muted"> by job {job}</span>}
    </>
  );
}

function What({ text, target_id, remarks }: AuditEntry) {
  return (
    <span className="what">
      {target_id === null ? text : <Narrow by="target" value={target_id} text={text} />}{" "}
      <span className="muted">{remarks.join(" · ")}</span>
    </span>
  );
}

const COLUMNS: Column<AuditEntry>[] = [
  { heading: "When", kind: "name", cell: ({ time }) => <Time value={time} precise /> },
  { heading: "Who", cell: (entry) => <Who {...entry} /> },
  { heading: "Project", cell: ({ project }) => project && <Narrow by="project" value={project} /> },
  { heading: "What", kind: "wide", cell: (entry) => <What {...entry} /> },
  { heading: "Token", cell: ({ token_id }) => token_id && <code className="muted">{token_id}</code> },
  { heading: "From", cell: ({ address }) => address && <span className="muted">{address}</span> },
];
