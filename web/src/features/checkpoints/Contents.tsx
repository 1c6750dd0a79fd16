import { useState } from "react";
import { Link } from "wouter";
import { ROOT_URL } from "@/api/root";
import type { Checkpoint } from "@/api/types";
import { modelsPath } from "@/shared/addresses";
import { archiveUrl, fileUrl } from "@/shared/downloads";
import { formatBytes, formatValue } from "@/shared/format/numbers";
import { pythonString } from "@/shared/format/python";
import { shellLine } from "@/shared/format/shell";
import { Facts } from "@/shared/ui/Facts";
import { Scroller } from "@/shared/ui/Scroller";
import { Snippet } from "@/shared/ui/Snippet";
import { Time } from "@/shared/ui/Time";

const AT_A_TIME = 200;

/** A checkpoint's files and metrics, and the ways to get it. */
export function Contents({ checkpoint }: { checkpoint: Checkpoint }) {
  const [shown, setShown] = useState(AT_A_TIME);
  const { files, metrics, run, id } = checkpoint;
  const weights = files.filter((file) => file.weights);
  return (
    <div className="checkpoint-contents">
      <div>
        <Scroller label="Files and metrics">
          <ul>
            {files.slice(0, shown).map(({ path, size, sha256 }) => (
              <li key={path}>
                <a
                  href={fileUrl(checkpoint, path)}
                  download={path.split("/").at(-1)}
                  title={sha256 ? `SHA-256 ${sha256}` : undefined}
                >
                  {path}
                </a>
                <span className="muted">{formatBytes(size)}</span>
              </li>
            ))}
          </ul>
          {files.length > shown && (
            <button type="button" className="button" onClick={() => setShown(shown + AT_A_TIME)}>
              Show more files
            </button>
          )}
          <Facts facts={Object.entries(metrics).map(([name, value]) => [name, formatValue(value, 6)])} />
        </Scroller>
        {weights.length > 0 && (
          <a className="button" href={`${archiveUrl(checkpoint)}?weights=true`} download>
            Download weights only ({formatBytes(weights.reduce((sum, file) => sum + file.size, 0))})
          </a>
        )}
        <p className="muted">
          Saved <Time value={checkpoint.created} /> by attempt {checkpoint.attempt} ·{" "}
          <Link href={modelsPath(checkpoint.project, { item: id })}>Lineage</Link>
        </p>
      </div>
      <div>
        <Snippet label="the Python code">{loadingCode(checkpoint)}</Snippet>
        <Snippet label="the command">{shellLine(["epochal", "download", "-o", "out", ...operands(run, id)])}</Snippet>
      </div>
    </div>
  );
}

/** A run's id may begin with a dash. */
const operands = (run: string, id: string) => (run.startsWith("-") ? ["--", run, id] : [run, id]);

function loadingCode({ run, id, kind, files }: Checkpoint): string {
  const file = files.find(({ weights, path }) => weights && path.endsWith(".safetensors"));
  const part = kind === "state" && file && partOf(file.path);
  return [
    "import epochal",
    "",
    `run = epochal.Client(${pythonString(ROOT_URL)}).run(${pythonString(run)})`,
    `checkpoint = run.checkpoint(${pythonString(id)})`,
    part ? `checkpoint.load({${pythonString(part)}: model})` : 'checkpoint.download("out")',
  ].join("\n");
}

/** The SDK names a part's file after it, percent-encoded. */
function partOf(path: string): string | undefined {
  try {
    return decodeURIComponent(path.replace(/\.safetensors$/, ""));
  } catch {
    return undefined;
  }
}
