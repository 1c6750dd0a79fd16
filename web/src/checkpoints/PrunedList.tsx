import type { Run } from "../api/types";
import { formatCount } from "../format/numbers";
import { MoreButton } from "../ui/MoreButton";
import { Waiting } from "../ui/states";
import { Scores } from "./KeptCheckpoint";
import { usePruned } from "./queries";
import { whyPruned } from "./reasons";

export function PrunedList({ run }: { run: Run }) {
  const query = usePruned(run);
  const pruned = query.data?.pages.flatMap((page) => page.items);
  if (!pruned) return <Waiting query={query} />;
  if (pruned.length === 0) return <p className="muted">Nothing has been pruned.</p>;
  return (
    <div className="bounded">
      <table className="pruned" aria-label="Pruned checkpoints">
        <tbody>
          {pruned.map((checkpoint) => (
            <tr
              key={checkpoint.id}
              title={`Pruned ${new Date(checkpoint.pruned_at ?? checkpoint.created).toLocaleString()}`}
            >
              <th scope="row">Step {formatCount(checkpoint.step)}</th>
              <td className="muted">
                <Scores checkpoint={checkpoint} policy={run.policy} />
              </td>
              <td>{whyPruned(checkpoint.pruned_why ?? "")}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <MoreButton query={query} />
    </div>
  );
}
