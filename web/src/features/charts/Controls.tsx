import { type ReactNode, useState } from "react";
import { formatCount } from "@/shared/format/numbers";
import { isSystem } from "@/shared/metrics";
import { Menu } from "@/shared/ui/Menu";
import { matching, Search } from "@/shared/ui/Search";
import { useArrangement } from "./arrangement";
import { type Axis, axisName, useSettings } from "./view";

const LISTED = 40;

export function Controls({ children }: { children?: ReactNode }) {
  const settings = useSettings();
  const { definesAxes } = useArrangement();
  const current = definesAxes ? settings.chosenAxis : settings.axis;
  return (
    <div className="chart-controls">
      <Menu label={<span className="label">x: {current ? axisName(current) : "as defined"} ▾</span>}>
        {(close) => (
          <AxisChoices
            current={current}
            unset={definesAxes ? "as defined by the script" : undefined}
            onChoose={(axis) => {
              settings.setAxis(axis === "step" && !definesAxes ? null : axis);
              close();
            }}
          />
        )}
      </Menu>
      <label className="check">
        Smoothing
        <input
          type="range"
          step={5}
          value={settings.smoothing}
          onChange={(event) => settings.setSmoothing(event.target.value)}
        />
      </label>
      <label className="check">
        <input type="checkbox" checked={settings.log} onChange={(event) => settings.setLog(event.target.checked)} />
        Log scale
      </label>
      <label className="check" title="Also show the points that a resume replaced">
        <input
          type="checkbox"
          checked={settings.superseded}
          onChange={(event) => settings.setSuperseded(event.target.checked)}
        />
        Superseded
      </label>
      {children}
    </div>
  );
}

export function ResetZoom() {
  const { zoom, systemZoom, otherZooms, resetZoom } = useSettings();
  if (!zoom && !systemZoom && !otherZooms.size) return null;
  return (
    <button type="button" className="button" onClick={resetZoom}>
      Reset zoom
    </button>
  );
}

interface Choices {
  current: Axis | null;
  /** The words for choosing none, if that is offered. */
  unset?: string;
  onChoose: (axis: Axis | null) => void;
}

export function AxisChoices({ current, unset, onChoose }: Choices) {
  const { names } = useArrangement();
  const [search, setSearch] = useState("");
  const metrics = matching(names, search).filter((name) => !isSystem(name));
  const choice = (axis: Axis | null) => (
    <button
      key={axis}
      type="button"
      className="menu-item"
      aria-current={axis === current}
      onClick={() => onChoose(axis)}
    >
      {axis ? axisName(axis) : unset}
    </button>
  );
  return (
    <div className="axis-choices">
      {unset && choice(null)}
      {["step", "time", "elapsed"].map(choice)}
      <Search label="Or a metric" value={search} onChange={setSearch} />
      {metrics.slice(0, LISTED).map((name) => choice(`metric:${name}`))}
      {metrics.length > LISTED && <p className="muted">Type to find {formatCount(metrics.length - LISTED)} more.</p>}
    </div>
  );
}
