import { useState } from "react";
import type { Run } from "../api/types";
import { formatCount } from "../format/numbers";
import { Disclosure } from "../ui/Disclosure";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { KeptCheckpoint } from "./KeptCheckpoint";
import { PrunedList } from "./PrunedList";
import { useKept } from "./queries";
import { describePolicy } from "./reasons";

const AT_A_TIME = 50;

export function CheckpointsPanel({ run }: { run: Run }) {
  const query = useKept(run);
  const [shown, setShown] = useState(AT_A_TIME);
  const kept = query.data?.items;
  return (
    <Panel title="Checkpoints" note={kept?.length ? `${formatCount(kept.length)} kept` : null}>
      {!kept && <Waiting query={query} />}
      {kept?.length === 0 && <Empty command={'run.save({"model": model}, step=step)'}>No checkpoints yet.</Empty>}
      {kept && kept.length > 0 && (
        <div className="checkpoints">
          <ul aria-label="Kept checkpoints">
            {kept
              .slice(-shown)
              .reverse()
              .map((checkpoint) => (
                <KeptCheckpoint key={checkpoint.id} checkpoint={checkpoint} kept={kept} policy={run.policy} />
              ))}
          </ul>
          {kept.length > shown && (
            <button type="button" className="button more" onClick={() => setShown(shown + AT_A_TIME)}>
              Show older
            </button>
          )}
        </div>
      )}
      <footer>
        <p className="muted">{describePolicy(run.policy)}</p>
        <Disclosure summary="Pruned checkpoints">
          <PrunedList run={run} />
        </Disclosure>
      </footer>
    </Panel>
  );
}
