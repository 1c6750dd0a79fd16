import { useEffect, useLayoutEffect, useRef } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { type PlotState, plotOptions } from "./options";

interface Props extends PlotState {
  label: string;
  colorVariable: string;
}

export function Plot({ label, colorVariable, ...state }: Props) {
  const container = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const latest = useRef(state);
  useLayoutEffect(() => {
    latest.current = state;
  });

  useEffect(() => {
    const element = container.current;
    if (!element) return;
    const options = plotOptions(element, colorVariable, () => latest.current);
    const made = new uPlot(options, latest.current.trace.columns, element);
    plot.current = made;
    const observer = new ResizeObserver(() =>
      made.setSize({ width: element.clientWidth, height: element.clientHeight }),
    );
    observer.observe(element);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    const repaint = () => made.redraw();
    scheme.addEventListener("change", repaint);
    return () => {
      scheme.removeEventListener("change", repaint);
      observer.disconnect();
      made.destroy();
    };
  }, [colorVariable]);

  useEffect(() => plot.current?.setData(state.trace.columns), [state.trace]);

  return <div ref={container} className="plot" role="img" aria-label={label} />;
}
