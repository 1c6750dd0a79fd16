import type { Job, Run } from "@/api/types";
import { settingsText } from "@/features/jobs/options";
import { formatDuration } from "@/shared/format/numbers";
import { shellLine } from "@/shared/format/shell";
import { Facts } from "@/shared/ui/Facts";
import { Panel } from "@/shared/ui/Panel";
import { InputLink, LinkById } from "./Links";

const WHOSE = { user: " (stored)", project: " (the project's)", given: "" };

export function JobPanel({ project, job, inputs }: { project: string; job: Job; inputs: Run["inputs"] }) {
  return (
    <Panel title="Job">
      <div className="panel-body">
        <Facts
          facts={[
            ["Recipe", job.recipe],
            ["Command", job.command && shellLine(job.command)],
            ["Queue", job.queue],
            ["Nodes", job.nodes > 1 ? job.nodes : null],
            [job.nodes > 1 ? "GPUs per node" : "GPUs", job.gpus > 0 && job.gpus < 1 ? `${job.gpus} of one` : job.gpus],
            ["Environment", job.environment],
            [
              "After",
              job.after.length
                ? job.after.map((id) => (
                    <div key={id}>
                      <LinkById id={id} />
                    </div>
                  ))
                : null,
            ],
            [
              "Inputs",
              inputs.length
                ? inputs.map((input) => (
                    <div key={input.path}>
                      <InputLink project={project} input={input} />
                    </div>
                  ))
                : null,
            ],
            ["Priority", job.priority || null],
            ["Preemptible", job.preemptible ? "Yields to jobs of higher priority" : null],
            ["If it stalls", job.stall && `Restarts after ${formatDuration(job.stall)}`],
            [
              "On NaN",
              { continue: null, stop: "Stops", rollback: `Rolls back, at most ${job.rollbacks} ×` }[job.on_nan],
            ],
            ["A rollback sets", settingsText(job.rollback_set)],
            ["Retries", job.retries || null],
            ["Timeout", job.timeout && formatDuration(job.timeout)],
            ["Grace", formatDuration(job.grace)],
            ["Outputs", job.outputs && (shellLine(job.outputs) || "none")],
            ["Variables", shellLine(Object.entries(job.env).map(([name, value]) => `${name}=${value}`))],
            ["Secrets", job.secrets.map((name) => name + WHOSE[job.stored_secrets?.[name] ?? "given"]).join(", ")],
          ]}
        />
      </div>
    </Panel>
  );
}
