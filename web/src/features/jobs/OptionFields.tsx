import { type Form, FormField } from "@/shared/ui/FormField";
import { useWorkers } from "./queries";

const PREEMPTIBLE: [string, string][] = [
  ["", "No"],
  ["yes", "Yes: yields to higher priority"],
];
const ON_NAN: [string, string][] = [
  ["", "Continue"],
  ["stop", "Stop"],
  ["rollback", "Roll back"],
];

export function OptionFields({ form }: { form: Form }) {
  const queues = [...new Set(useWorkers().data?.items.flatMap((worker) => (worker.online ? worker.queues : [])))];
  return (
    <div className="form-row">
      <FormField form={form} field="priority" label="Priority" placeholder="0; higher starts first" />
      <FormField form={form} field="queue" label="Queue" placeholder="default" suggestions={queues} />
      <FormField form={form} field="gpus" label="GPUs" placeholder="0; or a share: 0.25" />
      <FormField form={form} field="nodes" label="Nodes" placeholder="1; GPUs count for each" />
      <FormField
        form={form}
        field="environment"
        label="Environment"
        placeholder="auto, worker or a file"
        suggestions={["auto", "worker"]}
      />
      <FormField form={form} field="outputs" label="Outputs to keep" placeholder="all; or *.pt logs; or none" />
      <FormField form={form} field="timeout" label="Timeout" placeholder="none; or 90m, 12h, 7d" />
      <FormField form={form} field="retries" label="Retries" placeholder="0" />
      <FormField form={form} field="preemptible" label="Preemptible" options={PREEMPTIBLE} />
      <FormField form={form} field="stall" label="Restart if stalled for" placeholder="never; or 10m" />
      <FormField form={form} field="on_nan" label="On NaN" options={ON_NAN} />
      {form.texts.get("on_nan") === "rollback" && (
        <>
          <FormField form={form} field="rollback_set" label="A rollback sets" placeholder="lr=1e-4 seed=2" />
          <FormField form={form} field="rollbacks" label="Most rollbacks" placeholder="3" />
        </>
      )}
      <FormField form={form} field="secrets" label="Secrets" placeholder="stored ones: HF_TOKEN" />
      <FormField form={form} field="after" label="After" placeholder="runs that must finish first: a, b" />
      <FormField form={form} field="inputs" label="Inputs" placeholder="model=RUN:best teacher=@alias" />
    </div>
  );
}
