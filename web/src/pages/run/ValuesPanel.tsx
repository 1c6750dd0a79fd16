import { memo, useMemo, useState } from "react";
import type { Run } from "@/api/types";
import { formatCount, plural } from "@/shared/format/numbers";
import { flattenConfig } from "@/shared/runs/config";
import { Disclosure } from "@/shared/ui/Disclosure";
import { Facts } from "@/shared/ui/Facts";
import { Panel } from "@/shared/ui/Panel";
import { Scroller } from "@/shared/ui/Scroller";
import { Search } from "@/shared/ui/Search";
import { Empty } from "@/shared/ui/states";

const SEARCH_FROM = 12;
const AT_A_TIME = 150;
const LONGEST_VALUE = 200;
const NEAR_THE_END = 400;

interface Props {
  title: "Config" | "Summary";
  values: Run["config"];
}

export const ValuesPanel = memo(function ValuesPanel({ title, values }: Props) {
  const [search, setSearch] = useState("");
  const all = useMemo(() => [...flattenConfig(values)], [values]);
  const wanted = search.trim().toLowerCase();
  const found = wanted ? all.filter((entry) => entry.some((text) => text.toLowerCase().includes(wanted))) : all;
  const long = all.length > SEARCH_FROM;
  return (
    <Panel
      title={title}
      note={long && (wanted ? `${formatCount(found.length)} of ${formatCount(all.length)}` : plural(all.length, "key"))}
      tools={long && <Search label="Find a key or value" value={search} onChange={setSearch} />}
    >
      {all.length === 0 && <Empty command={'epochal.init(config={"lr": 1e-3})'}>This run has no config.</Empty>}
      {all.length > 0 && found.length === 0 && <Empty>No key or value matches.</Empty>}
      {found.length > 0 && (
        <Entries key={wanted} label={title === "Config" ? "Keys and values" : "Summary values"} entries={found} />
      )}
    </Panel>
  );
});

/** More are rendered as the end comes near. */
function Entries({ label, entries }: { label: string; entries: [string, string][] }) {
  const [shown, setShown] = useState(AT_A_TIME);
  return (
    <Scroller
      label={label}
      className="panel-body run-config"
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        if (shown < entries.length && scrollHeight - scrollTop - clientHeight < NEAR_THE_END) {
          setShown(shown + AT_A_TIME);
        }
      }}
    >
      <Facts facts={entries.slice(0, shown).map(([key, value]) => [key, folded(value)])} />
    </Scroller>
  );
}

const folded = (value: string) =>
  value.length > LONGEST_VALUE ? <Disclosure summary={`${value.slice(0, 40)}…`}>{value}</Disclosure> : value;
