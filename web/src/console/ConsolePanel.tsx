import { useVirtualizer } from "@tanstack/react-virtual";
import { useLayoutEffect, useRef } from "react";
import type { Run } from "../api/types";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { AnsiLine } from "./AnsiLine";
import { useConsole } from "./queries";
import type { Screen } from "./screen";

const LINE_HEIGHT = 18;

export function ConsolePanel({ run }: { run: Run }) {
  const query = useConsole(run);
  const { data } = query;
  const partial = data && (data.skipped || data.screen.dropped > 0);
  return (
    <Panel
      title="Console"
      note={
        partial && (
          <>
            the end only; <code>epochal logs {run.id}</code> prints it all
          </>
        )
      }
    >
      {!data && <Waiting query={query} />}
      {data?.cursor === 0 && <Empty command={'print("epoch", epoch)'}>This run has printed nothing yet.</Empty>}
      {data && data.cursor > 0 && <Output screen={data.screen} />}
    </Panel>
  );
}

/** Follows new output for as long as it is scrolled to the end. */
function Output({ screen }: { screen: Screen }) {
  const scroller = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  const count = screen.lines.length - (screen.lines.at(-1) ? 0 : 1);
  const rows = useVirtualizer({
    count,
    getScrollElement: () => scroller.current,
    estimateSize: () => LINE_HEIGHT,
    overscan: 30,
  });
  useLayoutEffect(() => {
    const element = scroller.current;
    if (element && following.current && count > 0) element.scrollTop = element.scrollHeight;
  }, [count]);
  return (
    <div
      ref={scroller}
      className="console"
      role="log"
      aria-live="off"
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        following.current = scrollHeight - scrollTop - clientHeight < LINE_HEIGHT;
      }}
    >
      <div className="virtual" style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start }) => (
          <div key={index + screen.dropped} style={{ top: start }}>
            <AnsiLine text={screen.lines[index] ?? ""} />
          </div>
        ))}
      </div>
    </div>
  );
}
