import type { DragEvent, ReactNode } from "react";
import { Disclosure } from "@/shared/ui/Disclosure";
import { Menu, MenuItem } from "@/shared/ui/Menu";
import { chartCell, DRAGGED, sectionCell, useArrangement } from "./arrangement";
import type { Chart } from "./layout";

/** It is the handle by which the chart is dragged. */
export function Title({ chart, children }: { chart: Chart; children: ReactNode }) {
  const onDragStart = (event: DragEvent) => event.dataTransfer.setData(DRAGGED, chart.key);
  return (
    <h3 title={chart.title} draggable onDragStart={onDragStart}>
      {children}
    </h3>
  );
}

/** `children` are the choices before those that arrange it, which an enlarged chart lacks. */
export function ChartMenu({
  chart,
  large,
  children,
}: {
  chart: Chart;
  large?: boolean;
  children?: (close: () => void) => ReactNode;
}) {
  return (
    <Menu label="⋯" name={`Options of ${chart.title}`} className="chart-options">
      {(close) => (
        <>
          {children?.(close)}
          {children && !large && <hr />}
          {!large && <Moves chart={chart} />}
        </>
      )}
    </Menu>
  );
}

function Moves({ chart: { key, custom } }: { chart: Chart }) {
  const { sections, changes, apply, edit } = useArrangement();
  const home = sections.find(({ charts }) => charts.some((chart) => chart.key === key));
  if (!home) return null;
  const at = home.charts.findIndex((chart) => chart.key === key);
  const [before, after] = [home.charts[at - 1], home.charts[at + 1]];
  const neighbour = after ?? before;
  const next = neighbour ? chartCell(neighbour.key) : sectionCell(home.id);
  const cell = chartCell(key);
  return (
    <>
      {custom && <MenuItem onClick={() => edit({ chart: custom })}>Edit its series…</MenuItem>}
      {before && <MenuItem onClick={() => apply(changes.place(key, home.id, before.key), cell)}>Move earlier</MenuItem>}
      {after && <MenuItem onClick={() => apply(changes.place(after.key, home.id, key), cell)}>Move later</MenuItem>}
      {sections.length > 1 && (
        <Disclosure summary="Move to a section">
          {sections
            .filter((section) => section !== home)
            .map(({ id, title }) => (
              <MenuItem key={id} onClick={() => apply(changes.place(key, id), cell)}>
                {title}
              </MenuItem>
            ))}
        </Disclosure>
      )}
      <MenuItem onClick={() => apply(changes.hide(key), next)}>Hide</MenuItem>
      {custom && <MenuItem onClick={() => apply(changes.deleteChart(key), next)}>Delete the chart</MenuItem>}
    </>
  );
}
