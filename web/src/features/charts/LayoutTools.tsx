import { useState } from "react";
import { formatCount } from "@/shared/format/numbers";
import { SaveViewDialog } from "@/shared/projects/SaveViewDialog";
import { PLAIN, useViews } from "@/shared/projects/views";
import { Menu, MenuItem } from "@/shared/ui/Menu";
import { matching, Search } from "@/shared/ui/Search";
import { chartCell, sectionCell, useArrangement } from "./arrangement";

const LISTED = 40;

export function LayoutTools({ project, queryToSave }: { project: string; queryToSave: () => string }) {
  const { hidden, removed, edit } = useArrangement();
  const { layout, setLayout, isChanged } = useViews(project);
  const [query, setQuery] = useState<string | null>(null);
  const tucked = hidden.length + removed.length;
  return (
    <span className="layout-tools">
      {tucked > 0 && <Menu label={`${formatCount(tucked)} hidden`}>{() => <Hidden />}</Menu>}
      <Menu label="Arrange">
        {() => (
          <>
            <MenuItem onClick={() => edit({ section: null })}>Add a section…</MenuItem>
            <MenuItem onClick={() => edit({ chart: null })}>Add a chart of several series…</MenuItem>
            {isChanged && <MenuItem onClick={() => setLayout(null)}>Discard the changes</MenuItem>}
            {JSON.stringify(layout) !== JSON.stringify(PLAIN) && (
              <MenuItem onClick={() => setLayout(PLAIN)}>Arrange by prefix again</MenuItem>
            )}
            <MenuItem onClick={() => setQuery(queryToSave())}>Save in a view…</MenuItem>
          </>
        )}
      </Menu>
      {isChanged && (
        <button
          type="button"
          className="button primary"
          title="Until it is saved in a view, this arrangement is only in your browser"
          onClick={() => setQuery(queryToSave())}
        >
          Save…
        </button>
      )}
      {query !== null && <SaveViewDialog project={project} query={query} onClose={() => setQuery(null)} />}
    </span>
  );
}

function Hidden() {
  const { hidden, removed, changes, apply, definitionOf } = useArrangement();
  const [search, setSearch] = useState("");
  const charts = hidden.filter(({ title }) => matching([title], search).length);
  return (
    <div className="axis-choices">
      {hidden.length > LISTED && <Search label="Find a hidden chart" value={search} onChange={setSearch} />}
      {removed.map(({ id, title }) => (
        <MenuItem key={id} onClick={() => apply(changes.restoreSection(id), sectionCell(id))}>
          Show the section {title}
        </MenuItem>
      ))}
      {charts.slice(0, LISTED).map(({ key, title }) => (
        <MenuItem
          key={key}
          onClick={() => apply(changes.show(key, definitionOf(key)?.hidden ?? false), chartCell(key))}
        >
          Show {title}
        </MenuItem>
      ))}
      {charts.length > LISTED && <p className="muted">Type to find {formatCount(charts.length - LISTED)} more.</p>}
    </div>
  );
}
