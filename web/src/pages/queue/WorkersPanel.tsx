import type { ReactNode } from "react";
import type { Run, Worker } from "@/api/types";
import { useClear, useDrain, useRunning, useWorkers } from "@/features/jobs/queries";
import { formatBytes, plural } from "@/shared/format/numbers";
import { RunLink, StatusLabel } from "@/shared/runs/labels";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { Time } from "@/shared/ui/Time";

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
        {worker.online && worker.manageable && (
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
          `${slotsInUse(worker)} of ${plural(worker.slots, "slot")} in use · queues: ${worker.queues.join(", ")}`
        ) : (
          <>
            Last seen <Time value={worker.last_seen} />
          </>
        )}
      </p>
      {worker.online && worker.paused && <Notice kind="warning">Paused: {worker.paused}</Notice>}
      {worker.set_aside && <SetAside worker={worker} />}
      {drain.error && <Notice kind="error">{drain.error.message}</Notice>}
      {worker.online && <Usage worker={worker} running={running} />}
    </li>
  );
}

function SetAside({ worker }: { worker: Worker }) {
  const clear = useClear(worker.id);
  return (
    <>
      <Notice kind="warning">
        <div>
          It takes no jobs, because {worker.set_aside}.
          {worker.failed_runs.map((id) => (
            <div key={id}>
              <RunLink id={id} />
            </div>
          ))}
        </div>
        {worker.manageable && (
          <button type="button" className="button" title="Take jobs again" onClick={() => clear.mutate()}>
            Clear
          </button>
        )}
      </Notice>
      {clear.error && <Notice kind="error">{clear.error.message}</Notice>}
    </>
  );
}

function Usage({ worker, running }: Props) {
  const assigned = worker.jobs.flatMap((job) => job.gpus);
  const foreign = worker.occupied.filter((index) => !assigned.includes(index));
  const rest = worker.gpus
    .map((gpu) => Number(gpu.index))
    .filter((index) => ![...assigned, ...foreign].includes(index));
  // For a moment after a job starts, the server knows how many GPUs it has, but not which.
  const unreported = worker.jobs.reduce((sum, job) => sum + Math.max(0, Math.ceil(job.gpu_count) - job.gpus.length), 0);
  const shared = new Map<number, number>();
  for (const { gpus, gpu_count } of worker.jobs.filter(isShare)) {
    for (const index of gpus) shared.set(index, (shared.get(index) ?? 0) + gpu_count);
  }
  const partlyFree = [...shared].filter(([, used]) => hundredths(used) < 1);
  return (
    <dl className="usage">
      {worker.jobs
        .toSorted((a, b) => (a.gpus[0] ?? -1) - (b.gpus[0] ?? -1))
        .map(({ run, node, gpus, gpu_count }, place) => (
          <Line key={`${run ?? place} ${node}`} term={gpu_count ? nameGpus(gpus, gpu_count) : "CPU"}>
            {run ? (
              <RunLink id={run} name={running.get(run)?.name} color={running.get(run)?.color} />
            ) : (
              <span className="muted">a job of another project</span>
            )}
            {!worker.slurm && (node > 0 || (running.get(run ?? "")?.job?.nodes ?? 1) > 1) && (
              <span className="muted"> node {node}</span>
            )}
          </Line>
        ))}
      {worker.pending > 0 && (
        <Line term={plural(worker.pending, "job")}>
          <StatusLabel status="queued" text="pending in Slurm" />
        </Line>
      )}
      {foreign.length > 0 && (
        <Line term={nameGpus(foreign)}>
          <StatusLabel status="lost" text="held by another process" />
        </Line>
      )}
      {partlyFree.map(([index, used]) => (
        <Line key={index} term={nameGpus([index], hundredths(1 - used))}>
          <StatusLabel status="queued" text="free" />
        </Line>
      ))}
      {rest.length > unreported && (
        <Line term={nameGpus(rest, rest.length - unreported)}>
          <StatusLabel status="queued" text="free" />
        </Line>
      )}
    </dl>
  );
}

function Line({ term, children }: { term: string; children: ReactNode }) {
  return (
    <div>
      <dt>{term}</dt>
      <dd>{children}</dd>
    </div>
  );
}

const isShare = ({ gpu_count }: Worker["jobs"][number]) => gpu_count > 0 && gpu_count < 1;

const hundredths = (amount: number) => Math.round(amount * 100) / 100;

function slotsInUse({ jobs, pending, splits_slots }: Worker): number {
  return hundredths(jobs.reduce((sum, job) => sum + (splits_slots && isShare(job) ? job.gpu_count : 1), pending));
}

function nameGpus(indexes: number[], count = indexes.length): string {
  if (count < 1) return `${count} of ${indexes.length ? `GPU ${indexes[0]}` : "a GPU"}`;
  return indexes.length === count ? `GPU ${indexes.join(", ")}` : plural(count, "GPU");
}

function WorkerState({ worker }: { worker: Worker }) {
  if (!worker.online) return <StatusLabel status="cancelled" text="offline" />;
  if (worker.set_aside) return <StatusLabel status="failed" text="set aside" />;
  if (worker.paused) return <StatusLabel status="lost" text="paused" />;
  if (worker.draining)
    return <StatusLabel status="queued" text={worker.jobs.length + worker.pending ? "draining" : "drained"} />;
  return worker.jobs.length ? (
    <StatusLabel status="running" text="busy" />
  ) : (
    <StatusLabel status="finished" text="ready" />
  );
}

function describeGpus({ gpus, slurm }: Worker): string {
  if (slurm) return "Slurm";
  const names = gpus.map((gpu) => `${gpu.name} (${formatBytes(Number(gpu.memory))})`);
  const kinds = [...new Set(names)].map((name) => `${names.filter((other) => other === name).length} × ${name}`);
  return kinds.join(", ") || "no GPU";
}
