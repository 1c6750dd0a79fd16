import type { Run, Worker } from "../api/types";
import { useIdentity } from "../auth/session";
import { formatBytes, plural } from "../format/numbers";
import { RunLink, StatusLabel } from "../runs/labels";
import { Panel } from "../ui/Panel";
import { Empty, Notice, Waiting } from "../ui/states";
import { Time } from "../ui/Time";
import { useDrain, useRunning, useWorkers } from "./queries";

export function WorkersPanel() {
  const query = useWorkers();
  const running = useRunning(query.data?.items.flatMap((worker) => worker.running) ?? []);
  const workers = query.data?.items.toSorted((a, b) => Number(b.online) - Number(a.online));
  const online = workers?.filter((worker) => worker.online).length;
  return (
    <Panel title="Workers" note={workers?.length ? `${online} of ${workers.length} online` : ""}>
      {!workers && <Waiting query={query} />}
      {workers?.length === 0 && (
        <Empty command="epochal worker">No worker has connected. Start one on each host.</Empty>
      )}
      {workers && workers.length > 0 && (
        <ul className="workers">
          {workers.map((worker) => (
            <WorkerCard key={worker.id} worker={worker} running={running} />
          ))}
        </ul>
      )}
    </Panel>
  );
}

interface Props {
  worker: Worker;
  running: Map<string, Run>;
}

function WorkerCard({ worker, running }: Props) {
  const drain = useDrain(worker.id);
  return (
    <li aria-label={worker.name}>
      <header>
        <h3>{worker.name}</h3>
        <WorkerState worker={worker} />
        {worker.online && (
          <button
            type="button"
            className="button"
            title={worker.draining ? "Take jobs again" : "Finish its jobs and take no new ones"}
            onClick={() => drain.mutate(!worker.draining)}
          >
            {worker.draining ? "Undo drain" : "Drain"}
          </button>
        )}
      </header>
      <p className="muted">
        {[worker.host !== worker.name && worker.host, describeGpus(worker)].filter(Boolean).join(" · ")}
        <br />
        {worker.online ? (
          `${worker.running.length} of ${plural(worker.slots, "slot")} in use · queues: ${worker.queues.join(", ")}`
        ) : (
          <>
            Last seen <Time value={worker.last_seen} />
          </>
        )}
      </p>
      {worker.online && worker.paused && <Notice kind="warning">Paused: {worker.paused}</Notice>}
      {drain.error && <Notice kind="error">{drain.error.message}</Notice>}
      {worker.online && <Usage worker={worker} running={running} />}
    </li>
  );
}

/** The server knows how many GPUs a job has, but not which. */
function Usage({ worker, running }: Props) {
  const seesAll = useIdentity(false).data?.projects === null;
  const jobs = worker.running.map((id) => ({ id, run: running.get(id) }));
  const taken = jobs.reduce((sum, { run }) => sum + (run?.job?.gpus ?? 0), 0);
  const rest = worker.gpus.length - worker.occupied.length - taken;
  return (
    <dl className="usage">
      {jobs.map(({ id, run }) => (
        <div key={id}>
          <dt>{run?.job ? (run.job.gpus ? plural(run.job.gpus, "GPU") : "CPU") : "Job"}</dt>
          <dd>
            <RunLink id={id} name={run?.name} color={run?.color} />
          </dd>
        </div>
      ))}
      {worker.occupied.length > 0 && (
        <div>
          <dt>{plural(worker.occupied.length, "GPU")}</dt>
          <dd>
            <StatusLabel status="lost" text="held by another process" />{" "}
            <span className="muted">#{worker.occupied.join(", #")}</span>
          </dd>
        </div>
      )}
      {rest > 0 && (
        <div>
          <dt>{plural(rest, "GPU")}</dt>
          <dd>
            <StatusLabel
              status="queued"
              text={seesAll && jobs.every(({ run }) => run) ? "free" : "free, or with a job not listed"}
            />
          </dd>
        </div>
      )}
    </dl>
  );
}

function WorkerState({ worker }: { worker: Worker }) {
  if (!worker.online) return <StatusLabel status="cancelled" text="offline" />;
  if (worker.paused) return <StatusLabel status="lost" text="paused" />;
  if (worker.draining) return <StatusLabel status="queued" text={worker.running.length ? "draining" : "drained"} />;
  return worker.running.length ? (
    <StatusLabel status="running" text="busy" />
  ) : (
    <StatusLabel status="finished" text="ready" />
  );
}

function describeGpus({ gpus }: Worker): string {
  const names = gpus.map((gpu) => `${gpu.name} (${formatBytes(Number(gpu.memory))})`);
  const kinds = [...new Set(names)].map((name) => `${names.filter((other) => other === name).length} × ${name}`);
  return kinds.join(", ") || "no GPU";
}
