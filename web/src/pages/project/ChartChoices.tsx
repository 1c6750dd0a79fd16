import type { Fields, GroupQuery } from "@/api/types";
import { setParams, useParam, useParamList } from "@/shared/params";
import { Menu } from "@/shared/ui/Menu";

export const MOST_CHARTED = 100;
const MOST_OFFERED = 50;
const COUNTS = [5, 10, 20, 50, MOST_CHARTED];
const PANES = { table: "Table", "": "Both", charts: "Charts", media: "Media" };

export function useChartChoices() {
  const [asked] = useParam("group");
  const [chosenKeys, setKeys] = useParamList("by");
  const [top, setTop] = useParam("top", "10");
  const [panes, setPanes] = useParam("panes");
  const count = Math.min(MOST_CHARTED, Math.max(1, Number.parseInt(top, 10) || 10));
  // `config:KEY` names the first key, and `by` any more.
  const keys = asked.startsWith("config:") ? [asked.slice("config:".length), ...chosenKeys] : [];
  const by: GroupQuery["by"] | undefined = keys.length
    ? "config"
    : asked === "seed" || asked === "group"
      ? asked
      : undefined;
  return { asked, by, keys, setKeys, count, setTop, panes, setPanes };
}

/** Which runs the charts show, how they are grouped, and how the page is shared with the table. */
export function ChartChoices({ fields, selecting }: { fields: Fields | undefined; selecting: boolean }) {
  const { asked, by, keys, setKeys, count, setTop, panes, setPanes } = useChartChoices();
  const differing = (fields?.config ?? []).filter(({ differs }) => differs).map(({ key }) => key);
  const offered = [...new Set([...differing.slice(0, MOST_OFFERED), ...keys])];
  const [first, ...more] = keys;
  return (
    <>
      <select
        aria-label="Grouping"
        value={by ? asked : ""}
        onChange={({ target }) => setParams({ group: target.value, by: null })}
      >
        <option value="">No grouping</option>
        <option value="seed">Average over seeds</option>
        <option value="group">Average by group</option>
        {offered.map((key) => (
          <option key={key} value={`config:${key}`}>
            Average by {key}
          </option>
        ))}
      </select>
      {by === "config" && offered.length > 1 && (
        <Menu label={<span className="clipped">and by {more.join(", ") || "…"}</span>}>
          {() => (
            <div className="bounded">
              {offered
                .filter((key) => key !== first)
                .map((key) => (
                  <label key={key} className="menu-item">
                    <input
                      type="checkbox"
                      checked={more.includes(key)}
                      onChange={({ target }) =>
                        setKeys(target.checked ? [...more, key] : more.filter((k) => k !== key))
                      }
                    />
                    {key}
                  </label>
                ))}
            </div>
          )}
        </Menu>
      )}
      <select
        aria-label="Charted runs"
        disabled={selecting}
        value={selecting ? "" : count}
        onChange={({ target }) => setTop(target.value)}
      >
        {selecting && <option value="">Chart the selected</option>}
        {[...new Set([...COUNTS, count])].map((option) => (
          <option key={option} value={option}>
            Chart the first {option}
            {by && " groups"}
          </option>
        ))}
      </select>
      <fieldset className="segments" aria-label="Panes">
        {Object.entries(PANES).map(([value, label]) => (
          <button
            key={value}
            type="button"
            className="button"
            aria-pressed={panes === value}
            onClick={() => setPanes(value)}
          >
            {label}
          </button>
        ))}
      </fieldset>
    </>
  );
}
