import { Link } from "wouter";
import type { Item, Use } from "@/api/types";
import { modelsPath } from "@/shared/addresses";
import { archiveUrl, versionUrl } from "@/shared/downloads";
import { formatCount, formatValue, plural } from "@/shared/format/numbers";
import { RunLink } from "@/shared/runs/labels";

const STATES = { kept: "", present: "", pruned: "pruned", trashed: "in the trash", purged: "purged" };
const HOWS = { fork: "forked", input: "job input", use: "used", load: "loaded", download: "downloaded" };
const MOST_SCORES = 3;

export const nameOf = ({ kind, step, artifact, version }: Item) =>
  kind === "checkpoint" ? `step ${formatCount(step ?? 0)}` : `${artifact}:v${version}`;

/** An artifact's alias carries the artifact's name instead. */
export const spellAlias = (alias: string) => (alias.includes(":") ? alias : `@${alias}`);

function Aside({ children }: { children: string }) {
  return children ? <span className="muted"> {children}</span> : null;
}

/** `here` is the project of the page, which is not repeated. */
export function ItemLink({ item, here }: { item: Item; here: string }) {
  const { project, id, state } = item;
  const name = `${item.kind === "artifact" && project && project !== here ? `${project}/` : ""}${nameOf(item)}`;
  return (
    <span>
      {project === null ? name : <Link href={modelsPath(project, { item: id })}>{name}</Link>}
      <Aside>{STATES[state]}</Aside>
    </span>
  );
}

/** A purged run has no page, and its id may be another's by now. */
export function RunLabel({ run, here }: { run: Item["run"]; here: string }) {
  if (!run) return null;
  return (
    <span>
      {run.state === "purged" ? (
        run.name
      ) : (
        <RunLink id={run.id} name={run.name} color={run.color ?? undefined} room={36} />
      )}
      <Aside>
        {[run.project !== here && run.project && `in ${run.project}`, STATES[run.state]].filter(Boolean).join(", ")}
      </Aside>
    </span>
  );
}

export function How({ use: { how, ref, item } }: { use: Use }) {
  const selector = ref?.replace(`${item.run?.id}:`, "");
  const isTelling = selector && selector !== item.id && selector !== nameOf(item) && !selector.startsWith("step:");
  return (
    <span>
      {HOWS[how]}
      {isTelling && (
        <>
          {" "}
          as <code>{selector}</code>
        </>
      )}
    </span>
  );
}

export function Scores({ item }: { item: Item | null }) {
  const all = Object.entries(item?.metrics ?? {});
  if (all.length === 0) return null;
  return (
    <span className="scores">
      {all.slice(0, MOST_SCORES).map(([name, value]) => (
        <span key={name}>
          <span className="muted">{name}</span> {formatValue(value)}
        </span>
      ))}
      {all.length > MOST_SCORES && <span className="muted">and {all.length - MOST_SCORES} more</span>}
    </span>
  );
}

export function Chips({ names = [] }: { names?: string[] }) {
  if (names.length === 0) return null;
  return (
    <span className="item-chips">
      {names.map((name) => (
        <span key={name} className="chip">
          {name}
        </span>
      ))}
    </span>
  );
}

export function DownloadButton({ item }: { item: Item | null }) {
  if (item?.state !== "kept" || item.project === null) return null;
  const href =
    item.kind === "checkpoint"
      ? archiveUrl({ run: item.run?.id ?? "", id: item.id })
      : `${versionUrl(item.project, item.artifact ?? "", item.version ?? 0)}/archive`;
  return (
    <a className="button" href={href} aria-label={`Download ${nameOf(item)}`} download>
      Download
    </a>
  );
}

export function Hidden({ count }: { count: number }) {
  return (
    count > 0 && <footer className="muted">And {plural(count, "input")} from projects that you may not read.</footer>
  );
}
