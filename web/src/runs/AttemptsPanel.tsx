import type { Attempt, Environment, Run } from "../api/types";
import { formatCount, formatDuration, plural } from "../format/numbers";
import { shellLine } from "../format/shell";
import { Disclosure } from "../ui/Disclosure";
import { Facts } from "../ui/Facts";
import { Panel } from "../ui/Panel";
import { Empty, Waiting } from "../ui/states";
import { Time } from "../ui/Time";
import { useAttempts } from "./queries";
import { describeEnd } from "./RunNotices";

export function AttemptsPanel({ run }: { run: Run }) {
  const query = useAttempts(run);
  const attempts = query.data?.items.toReversed();
  return (
    <Panel title="Attempts">
      {!attempts && <Waiting query={query} />}
      {attempts?.length === 0 && <Empty command={run.job ? "epochal worker" : undefined}>Not started yet.</Empty>}
      {attempts?.map((attempt) => (
        <details key={attempt.number} className="attempt" open={attempt.number === run.attempt}>
          <summary>
            <strong>Attempt {attempt.number}</strong> {attempt.outcome ?? "running"}
            <span className="muted">
              {" · "}
              <Time value={attempt.started} />
              {attempt.ended && ` · ${formatDuration(attempt.duration)}`}
            </span>
          </summary>
          <AttemptDetails attempt={attempt} />
        </details>
      ))}
    </Panel>
  );
}

function AttemptDetails({ attempt }: { attempt: Attempt }) {
  const { git, command, packages, ...environment } = (attempt.environment ?? {}) as Environment;
  const versions = Object.entries(packages ?? {});
  return (
    <>
      <Facts
        facts={[
          ["Cause", attempt.cause && describeEnd(attempt.cause, attempt.exit_code)],
          ["Resumed from", attempt.restored_step === null ? null : `step ${formatCount(attempt.restored_step)}`],
          ["Dropped", attempt.dropped ? plural(attempt.dropped, "bad value") : null],
          ["Host", attempt.host],
          ["Worker", attempt.worker],
          ["Command", command && shellLine(command)],
          ["Directory", environment.directory],
          ["Commit", git?.commit],
          ["Branch", git?.branch],
          ["Remote", git?.remote],
          ["Python", environment.python],
          ["Platform", environment.platform],
        ]}
      />
      {attempt.error && (
        <Disclosure summary="Error">
          <pre className="bounded">{attempt.error}</pre>
        </Disclosure>
      )}
      {git?.diff && (
        <Disclosure summary="Uncommitted changes">
          <pre className="bounded">{git.diff}</pre>
        </Disclosure>
      )}
      {versions.length > 0 && (
        <Disclosure summary={plural(versions.length, "package")}>
          <div className="bounded">
            <Facts facts={versions} />
          </div>
        </Disclosure>
      )}
    </>
  );
}
