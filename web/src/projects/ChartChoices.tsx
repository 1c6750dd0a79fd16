import type { Fields } from "../api/types";
import { useParam } from "../app/params";

export const MOST_CHARTED = 100;
const COUNTS = [5, 10, 20, 50, MOST_CHARTED];
const PANES = { table: "Table", "": "Both", charts: "Charts" };

export function useChartChoices() {
  const [grouping, setGrouping] = useParam("group");
  const [top, setTop] = useParam("top", grouping ? "50" : "10");
  const [panes, setPanes] = useParam("panes");
  const count = Math.min(MOST_CHARTED, Math.max(1, Number.parseInt(top, 10) || 10));
  return { grouping, setGrouping, count, setTop, panes, setPanes };
}

/** Which runs the charts show, how they are grouped, and how the page is shared with the table. */
export function ChartChoices({ fields, selecting }: { fields: Fields | undefined; selecting: boolean }) {
  const { grouping, setGrouping, count, setTop, panes, setPanes } = useChartChoices();
  const keys = (fields?.config ?? []).filter(({ differs }) => differs).map(({ key }) => `config:${key}`);
  const byConfig = new Set([...keys.slice(0, 50), ...(grouping.startsWith("config:") ? [grouping] : [])]);
  return (
    <>
      <select aria-label="Grouping" value={grouping} onChange={({ target }) => setGrouping(target.value)}>
        <option value="">No grouping</option>
        <option value="seed">Average over seeds</option>
        <option value="group">Average by group</option>
        {[...byConfig].map((id) => (
          <option key={id} value={id}>
            Average by {id.replace("config:", "")}
          </option>
        ))}
      </select>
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
