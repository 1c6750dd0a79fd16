import { useEffect, useRef, useState } from "react";
import { Swatch } from "@/shared/runs/labels";
import { useBack } from "@/shared/ui/useBack";
import { ChartCard, type Subject } from "./ChartCard";
import { Controls, ResetZoom } from "./Controls";
import type { Chart } from "./layout";
import { KEYS } from "./useGestures";

interface Props {
  chart: Chart;
  subject: Subject;
  onClose: () => void;
}

export function Enlarged({ chart, subject, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [highlighted, setHighlighted] = useState<string | null>(null);
  useBack(() => {
    onClose();
    return true;
  });
  useEffect(() => {
    if (!dialog.current?.open) dialog.current?.showModal();
  }, []);
  return (
    <dialog ref={dialog} className="dialog enlarged-chart" aria-label={chart.title} onClose={onClose}>
      <div className="actions">
        <Controls />
        <ResetZoom />
        <button type="button" className="button" onClick={() => dialog.current?.close()}>
          Close
        </button>
      </div>
      <ChartCard chart={chart} subject={{ ...subject, highlighted }} large />
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls */}
      <ul className="chart-legend" aria-label="Lines" tabIndex={0} onPointerLeave={() => setHighlighted(null)}>
        {subject.lines.map((line) => (
          <li key={line.key} className="label" onPointerEnter={() => setHighlighted(line.key)}>
            <Swatch color={line.color} />
            {line.label}
          </li>
        ))}
      </ul>
      <p className="muted chart-keys">Drag to zoom, and double-click to reset. With the chart in focus, {KEYS}.</p>
    </dialog>
  );
}
