import { ROOT_URL } from "@/api/root";
import type { Environment, Run } from "@/api/types";
import { useParam } from "@/shared/params";
import { useAttempts } from "@/shared/runs/queries";
import { Facts } from "@/shared/ui/Facts";
import { Panel } from "@/shared/ui/Panel";
import { saveFile } from "@/shared/ui/saveFile";
import { Empty, Waiting } from "@/shared/ui/states";
import { Diff } from "./Diff";

export function CodePanel({ run }: { run: Run }) {
  const query = useAttempts(run);
  const [chosen, setChosen] = useParam("attempt");
  const versions = (query.data?.items ?? []).flatMap(({ number, code, environment }) => {
    const git = (environment as Environment | null)?.git;
    return git || code ? [{ number, code, git }] : [];
  });
  const version = versions.find(({ number }) => String(number) === chosen) ?? versions.at(-1);
  const git = version?.git && { number: version.number, ...version.git };
  const changed = versions.some(
    (other) => other.code !== version?.code || other.git?.commit !== git?.commit || other.git?.diff !== git?.diff,
  );
  const snapshot = `${ROOT_URL}/api/v1/runs/${run.id}/code${version?.code ? `?attempt=${version.number}` : ""}`;
  return (
    <Panel
      title="Code"
      note={changed && "changed between attempts"}
      tools={
        <>
          {changed && (
            <select aria-label="Attempt" value={version?.number} onChange={(event) => setChosen(event.target.value)}>
              {versions.map(({ number }) => (
                <option key={number} value={number}>
                  Attempt {number}
                </option>
              ))}
            </select>
          )}
          {run.job?.code && (
            <a className="button" href={snapshot} download>
              Download snapshot
            </a>
          )}
        </>
      }
    >
      {!query.data && <Waiting query={query} />}
      {query.data && !git && <NoVersion job={run.job} />}
      {git && (
        <>
          <div className="panel-body">
            <Facts
              facts={[
                ["Commit", git.commit && <code>{git.commit}</code>],
                ["Branch", git.branch],
                ["Remote", git.remote],
                [
                  "Uncommitted changes",
                  git.diff ? <PatchButton key={git.number} run={run.name} diff={git.diff} /> : "none",
                ],
              ]}
            />
          </div>
          {git.diff && <Diff key={git.number} text={git.diff} />}
        </>
      )}
    </Panel>
  );
}

function NoVersion({ job }: { job: Run["job"] }) {
  if (job?.code) return <Empty>The snapshot holds the code that this job runs.</Empty>;
  if (job?.recipe) return <Empty>This job runs the recipe {job.recipe}, which comes with its worker.</Empty>;
  return <Empty command="git init && git add . && git commit">The run was not started in a git checkout.</Empty>;
}

function PatchButton({ run, diff }: { run: string; diff: string }) {
  const save = () => saveFile(new Blob([diff], { type: "application/octet-stream" }), `${run}.patch`);
  return (
    <button type="button" className="link-button" onClick={save}>
      Download as a patch
    </button>
  );
}
