import { useState } from "react";
import { formatCount, plural } from "@/shared/format/numbers";
import { useParam } from "@/shared/params";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Search } from "@/shared/ui/Search";
import { Empty, Waiting } from "@/shared/ui/states";
import { MediaCard } from "./MediaCard";
import { type MediaRun, useStrips } from "./queries";

const MOST_RUNS = 12;
const SEARCH_FROM = 6;
const KINDS = ["image", "video", "audio", "table", "text", "file"];

interface Props {
  runs: MediaRun[];
  /** Whether the page is about several runs, even if only one is left to show. */
  sideBySide?: boolean;
  /** Whether it is left out until there is something to show. */
  optional?: boolean;
}

export function MediaPanel({ runs: asked, sideBySide = false, optional = false }: Props) {
  const runs = asked.slice(0, MOST_RUNS);
  const query = useStrips(runs);
  const [search, setSearch] = useParam("media");
  const [earlier, setEarlier] = useParam("earlier");
  const [pages, setPages] = useState(1);
  const all = query.data;
  if (optional && !all?.length) return null;
  const shown = pages * (sideBySide ? 4 : 12);
  const strips = (all ?? [])
    .filter(({ name }) => name.toLowerCase().includes(search.trim().toLowerCase()))
    .sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind) || a.name.localeCompare(b.name));
  const note = `The first ${formatCount(runs.length)} of ${plural(asked.length, "run")}. Select or filter for others.`;
  return (
    <Panel
      title="Media"
      note={asked.length > runs.length && note}
      tools={
        <>
          {sideBySide && Boolean(all?.length) && (
            <label className="check" title="A run that has nothing at the step shows what it logged last before it">
              <input type="checkbox" checked={earlier !== ""} onChange={() => setEarlier(earlier ? "" : "on")} />
              Fill gaps
            </label>
          )}
          {(search || (all?.length ?? 0) > SEARCH_FROM) && (
            <Search label="Find a name" value={search} onChange={setSearch} />
          )}
        </>
      }
    >
      {!all && <Waiting query={query} />}
      {all?.length === 0 && (
        <Empty command={'run.log_image("samples", images, step=step)'}>
          Nothing yet. What log_image, log_video, log_audio, log_figure, log_table, log_text and log_file record appears
          here.
        </Empty>
      )}
      {all && all.length > 0 && strips.length === 0 && <Empty>No name matches.</Empty>}
      <div className="media-grid">
        {strips.slice(0, shown).map((strip) => (
          <MediaCard
            key={strip.name}
            {...{ runs, strip }}
            labelled={sideBySide}
            orEarlier={sideBySide && earlier !== ""}
          />
        ))}
        {strips.length > shown && <MoreButton onClick={() => setPages(pages + 1)} />}
      </div>
    </Panel>
  );
}
