import { useMemo, useState } from "react";
import type { Run } from "../api/types";
import { formatCount } from "../format/numbers";
import { Facts } from "../ui/Facts";
import { Panel } from "../ui/Panel";
import { matching, Search } from "../ui/Search";
import { Empty } from "../ui/states";
import { flattenConfig } from "./config";

const SEARCH_FROM = 20;
const MOST_SHOWN = 300;

export function ConfigPanel({ config }: { config: Run["config"] }) {
  const [search, setSearch] = useState("");
  const flat = useMemo(() => flattenConfig(config), [config]);
  const keys = matching([...flat.keys()], search);
  return (
    <Panel
      title="Config"
      note={keys.length > MOST_SHOWN && `first ${MOST_SHOWN} of ${formatCount(keys.length)}`}
      tools={flat.size > SEARCH_FROM && <Search label="Find a key" value={search} onChange={setSearch} />}
    >
      {flat.size === 0 && <Empty command={'epochal.init(config={"lr": 1e-3})'}>This run has no config.</Empty>}
      {flat.size > 0 && keys.length === 0 && <Empty>No key matches.</Empty>}
      {keys.length > 0 && (
        <div className="panel-body bounded">
          <Facts facts={keys.slice(0, MOST_SHOWN).map((key) => [key, flat.get(key)])} />
        </div>
      )}
    </Panel>
  );
}
