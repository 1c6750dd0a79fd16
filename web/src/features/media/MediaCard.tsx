import { type ReactNode, useEffect, useMemo, useRef, useState } from "react";
import { formatCount, plural } from "@/shared/format/numbers";
import { setParams, useParam } from "@/shared/params";
import { RunLink } from "@/shared/runs/labels";
import { isActive } from "@/shared/runs/status";
import { Empty, Waiting } from "@/shared/ui/states";
import { Gallery } from "./Gallery";
import { type MediaRun, type Strip, useItems, useSteps } from "./queries";
import { elementFor, filesOf } from "./Shown";
import { StepSlider } from "./StepSlider";
import { mergeSteps, placeOf } from "./steps";
import { TableView } from "./TableView";
import type { Source } from "./tableQueries";

/** A slider that is being dragged asks for nothing until it rests this long. */
const REST_MILLISECONDS = 80;

interface Props {
  runs: MediaRun[];
  strip: Strip;
  /** Whether each run's name is shown. */
  labelled: boolean;
  /** Whether a run that has nothing at the step shows what it logged last before it. */
  orEarlier: boolean;
}

/** One name at one step, for one run or several side by side. Until a step is chosen, it follows what is logged. */
export function MediaCard({ runs: asked, strip, labelled, orEarlier }: Props) {
  const { name, versions } = strip;
  const runs = asked.filter(({ id }) => versions.has(id));
  const without = asked.filter(({ id }) => !versions.has(id)).map((run) => run.name);
  const { query, all, step, own, isResting, choose, hold } = useStep(runs, strip, orEarlier);
  const items = useItems(runs, strip, own, isResting);
  const [large, setLarge] = useState(false);
  const [picked, setPicked] = useState(-1);
  const card = useRef<HTMLElement>(null);

  const kind = items.data.flatMap((list) => list ?? []).at(-1)?.kind ?? strip.kind;
  const lists = items.data.map((list) => list?.flatMap(filesOf));
  const longest = Math.max(0, ...lists.map((files) => files?.length ?? 0));
  const shown = lists.map((files) => (picked < 0 ? files : files?.slice(picked, picked + 1)));
  const videos = shown.flatMap((files) => files ?? []).filter((file) => elementFor(file) === "video");

  function cell(index: number): ReactNode {
    const [steps, files] = [query.data?.[index], shown[index]];
    if (!steps || !files)
      return (
        <Blank>
          <Waiting query={steps ? items : query} />
        </Blank>
      );
    if (files.length) return <Gallery label={`Items of ${name}`} files={files} onPick={setPicked} />;
    if (lists[index]?.length)
      return (
        <Blank>
          <Empty>Only {plural(lists[index].length, "item")} here.</Empty>
        </Blank>
      );
    return (
      <Blank>
        <Nothing {...{ steps, step }} onChoose={choose} />
      </Blank>
    );
  }

  const layout = `${large ? "large" : ""} ${labelled || large || kind === "table" ? "wide" : ""}`;
  return (
    <figure ref={card} className={`media of-${kind} ${layout}`} aria-label={name} onPlayCapture={hold}>
      <figcaption>
        <h3 title={name}>{name}</h3>
        {videos.length > 1 && (
          <button type="button" className="link-button" onClick={() => playTogether(card.current)}>
            Play all
          </button>
        )}
        {(longest > 1 || picked >= 0) && kind !== "table" && (
          <select aria-label={`Item of ${name}`} value={picked} onChange={({ target }) => setPicked(+target.value)}>
            <option value={-1}>All{longest > 1 && ` ${formatCount(longest)}`}</option>
            {[...Array(Math.max(longest, picked + 1)).keys()].map((index) => (
              <option key={index} value={index}>
                Item {index}
              </option>
            ))}
          </select>
        )}
        {["image", "video", "text"].includes(kind) && (
          <button type="button" className="link-button" onClick={() => setLarge(!large)}>
            {large ? "Shrink" : "Enlarge"}
          </button>
        )}
      </figcaption>
      {step !== undefined && <StepSlider {...{ name, step }} steps={all} onChange={choose} />}
      {kind === "table" ? (
        <Tables {...{ runs, labelled, items, step }} />
      ) : (
        <ul className="media-runs">
          {runs.map((run, index) => (
            <li key={run.id} aria-label={labelled ? run.name : undefined}>
              {labelled && (
                <header>
                  <RunLink id={run.id} name={run.name} color={run.color} />
                  {orEarlier && own[index] !== undefined && (
                    <span className="muted">step {formatCount(own[index])}</span>
                  )}
                </header>
              )}
              {cell(index)}
            </li>
          ))}
        </ul>
      )}
      {without.length > 0 && <p className="muted">Not logged by {without.join(", ")}.</p>}
    </figure>
  );
}

/** The card's step, which lives in the address, and in `own` the step that each run shows for it. */
function useStep(runs: MediaRun[], strip: Strip, orEarlier: boolean) {
  const query = useSteps(runs, strip);
  const lists = useSameLists(query.data);
  const { all, shared } = useMemo(() => mergeSteps(lists), [lists]);
  const param = `step.${strip.name}`;
  const [kept, keep] = useParam(param);
  // Browsers stop changing the address after a few hundred changes, which one drag would make.
  const [moving, setMoving] = useState<string>();
  useEffect(() => {
    if (moving === undefined) return;
    const timer = setTimeout(() => {
      setParams({ [param]: moving });
      setMoving(undefined);
    }, REST_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [moving, param]);
  const asked = moving ?? kept;
  const followed = orEarlier ? all.at(-1) : shared;
  const step = /^-?\d+$/.test(asked) && query.data ? Number(asked) : followed;
  const own = runs.map((_, index) => {
    const steps = lists[index] ?? [];
    const found = step === undefined ? undefined : steps[placeOf(steps, step)];
    return orEarlier || found === step ? found : undefined;
  });
  const choose = (next: number) => setMoving(next === followed ? "" : String(next));
  // What plays must not be replaced by what a live run logs next.
  const hold = () => runs.some(isActive) && keep(String(step));
  return { query, all, step, own, isResting: moving === undefined, choose, hold };
}

/** The same array for as long as it holds the same lists, so that moving the slider merges nothing again. */
function useSameLists(lists: number[][] = []) {
  const [last, setLast] = useState(lists);
  if (last.length === lists.length && last.every((list, index) => list === lists[index])) return last;
  setLast(lists);
  return lists;
}

function playTogether(card: HTMLElement | null) {
  for (const video of card?.querySelectorAll("video") ?? []) {
    video.currentTime = 0;
    video.play().catch(() => {}); // One that cannot play says so in its own place.
  }
}

/** It is as high as a gallery, so that nothing jumps while the slider moves. */
function Blank({ children }: { children: ReactNode }) {
  return (
    <>
      <div className="media-content">{children}</div>
      <div className="media-caption" />
    </>
  );
}

function Nothing({ steps, step, onChoose }: { steps: number[]; step?: number; onChoose: (step: number) => void }) {
  if (step === undefined || !steps.length) return <Empty>Nothing is left under this name.</Empty>;
  const nearest = steps[Math.max(0, placeOf(steps, step))] ?? step;
  return (
    <Empty>
      Nothing at step {formatCount(step)}.
      <br />
      <button type="button" className="link-button" onClick={() => onChoose(nearest)}>
        Go to step {formatCount(nearest)}
      </button>
    </Empty>
  );
}

interface TablesProps extends Pick<Props, "runs" | "labelled"> {
  items: ReturnType<typeof useItems>;
  step?: number;
}

/** The last step's tables stay while the next load, so that their sort and filter do too. */
function Tables({ runs, labelled, items, step }: TablesProps) {
  const last = useRef<Source[]>(undefined);
  const isLoaded = step !== undefined && items.data.every(Boolean);
  const found = runs.map((run, index) => ({
    run,
    item: items.data[index]?.filter(({ kind }) => kind === "table").at(-1),
  }));
  if (isLoaded) last.current = found.flatMap(({ run, item }) => (item ? { item, run } : []));
  const tables = last.current;
  if (!tables || (!isLoaded && items.error)) return <Waiting query={items} />;
  const lacking = found.filter(({ item }) => !item).map(({ run }) => run.name);
  return (
    <div className="media-tables" aria-busy={!isLoaded}>
      {isLoaded && lacking.length > 0 && (
        <p className="muted">
          Nothing at step {formatCount(step)}
          {labelled && ` from ${lacking.join(", ")}`}.
        </p>
      )}
      {labelled && tables.length === 1 && tables[0] && <RunLink {...tables[0].run} />}
      {labelled && new Set(tables.map(({ item }) => item.step)).size > 1 && (
        <p className="muted">
          {tables.map(({ run, item }) => `${run.name} at step ${formatCount(item.step)}`).join(", ")}
        </p>
      )}
      {tables.length > 0 && <TableView items={tables} />}
    </div>
  );
}
