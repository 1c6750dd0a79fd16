import type { Run } from "@/api/types";
import { plural } from "@/shared/format/numbers";
import { isActive } from "@/shared/runs/status";
import { Notice } from "@/shared/ui/states";
import { Traceback } from "./Traceback";

export function RunNotices({ run, brief }: { run: Run; brief: boolean }) {
  const failed = run.status === "failed" || run.status === "lost";
  return (
    <>
      {run.waiting && (
        <Notice kind="info">{run.waiting.startsWith("Waiting") ? run.waiting : `Waiting: ${run.waiting}`}</Notice>
      )}
      {!isActive(run) && (failed || run.error) && (
        <Notice kind={failed ? "error" : "info"}>
          <strong>Ended: {describeEnd(run.cause ?? run.status, run.exit_code)}</strong>
          {run.error && !brief && <Traceback text={run.error} />}
        </Notice>
      )}
      {run.warnings.map((warning) => (
        <Notice key={warning} kind="warning">
          {warning}
        </Notice>
      ))}
      {run.dropped > 0 && (
        <Notice kind="warning">
          The SDK dropped {plural(run.dropped, "bad value")}. Pass <code>strict=True</code> to <code>epochal.init</code>{" "}
          to raise instead.
        </Notice>
      )}
    </>
  );
}

const CAUSES = new Map([
  ["lease_expired", "its heartbeats stopped"],
  ["peer_failed", "failed after another node did"],
  ["peer_stopped", "stopped with another node"],
  ["predecessor", "a run before it did not finish"],
  ["unreachable", "its nodes could not reach each other"],
  ["replaced", "replaced by a newer attempt"],
  ["setup", "it could not be started"],
  ["signal", "died of a signal"],
  ["undelivered", "its records were not delivered"],
  ["worker_disk", "its worker's disk failed"],
]);

export function describeEnd(cause: string, exitCode: number | null): string {
  const words = CAUSES.get(cause) ?? cause.replace(/^[a-z_]+$/, (name) => name.replaceAll("_", " "));
  if (exitCode && /^exit( code)?$/.test(words)) return `exit code ${exitCode}`;
  return exitCode && !words.includes(String(exitCode)) ? `${words} (exit code ${exitCode})` : words;
}
