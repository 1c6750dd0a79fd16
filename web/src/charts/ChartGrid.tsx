import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useLayoutEffect, useRef, useState } from "react";

const ROW_HEIGHT = 228;
const NARROWEST = 300;

/** Renders, and so fetches, only the charts that are scrolled into view. */
export function ChartGrid({ names, chart }: { names: string[]; chart: (name: string) => ReactNode }) {
  const scroller = useRef<HTMLDivElement>(null);
  const [fitting, setFitting] = useState(1);
  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element) return;
    const measure = () => setFitting(Math.max(1, Math.floor(element.offsetWidth / NARROWEST)));
    measure();
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);

  const rowCount = Math.ceil(names.length / fitting);
  const columns = Math.ceil(names.length / rowCount);
  const rows = useVirtualizer({
    count: rowCount,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 0,
  });
  return (
    <div ref={scroller} className="chart-grid">
      <div className="virtual" style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start }) => (
          <div
            key={index}
            className="chart-row"
            style={{ top: start, height: ROW_HEIGHT, gridTemplateColumns: `repeat(${columns}, minmax(0, 1fr))` }}
          >
            {names.slice(index * columns, (index + 1) * columns).map(chart)}
          </div>
        ))}
      </div>
    </div>
  );
}
