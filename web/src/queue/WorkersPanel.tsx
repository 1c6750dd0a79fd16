import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import type { Worker } from "../api/types";
import { StatusLabel } from "../runs/labels";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { Time } from "../ui/Time";

export function WorkersPanel() {
  const query = useQuery({ queryKey: ["workers"], queryFn: () => body(api.GET("/api/v1/workers")) });
  const workers = query.data?.items;
  return (
    <Panel title="Workers">
      {!workers && <Waiting query={query} />}
      {workers?.length === 0 && (
        <Empty command="epochal worker">No worker has connected. Start one on each host.</Empty>
      )}
      {workers && workers.length > 0 && (
        <div className="scrolls">
          <table className="table">
            <thead>
              <tr>
                <th>Worker</th>
                <th className="medium">State</th>
                <th className="medium">Host</th>
                <th className="number">Slots in use</th>
                <th className="medium">GPUs</th>
                <th className="wide">Queues</th>
                <th>Last seen</th>
              </tr>
            </thead>
            <tbody>
              {workers.map((worker) => (
                <tr key={worker.id}>
                  <td className="name">{worker.name}</td>
                  <td>
                    <WorkerState worker={worker} />
                  </td>
                  <td>{worker.host}</td>
                  <td className="number">
                    {worker.running.length} of {worker.slots}
                  </td>
                  <td>{describeGpus(worker)}</td>
                  <td>{worker.queues.join(", ")}</td>
                  <td>
                    <Time value={worker.last_seen} />
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      )}
    </Panel>
  );
}

function WorkerState({ worker }: { worker: Worker }) {
  if (!worker.online) return <StatusLabel status="cancelled" text="offline" />;
  if (worker.paused) return <StatusLabel status="lost" text={`paused: ${worker.paused}`} />;
  if (worker.draining) return <StatusLabel status="queued" text="draining" />;
  return worker.running.length ? (
    <StatusLabel status="running" text="busy" />
  ) : (
    <StatusLabel status="finished" text="ready" />
  );
}

function describeGpus({ gpus, occupied }: Worker): string {
  const names = gpus.map((gpu) => String(gpu.name));
  const kinds = [...new Set(names)].map((name) => `${names.filter((other) => other === name).length} × ${name}`);
  return (kinds.join(", ") || "none") + (occupied.length ? ` (${occupied.length} held by other processes)` : "");
}
