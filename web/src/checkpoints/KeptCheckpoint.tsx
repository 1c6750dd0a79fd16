import { useState } from "react";
import type { Checkpoint, Policy } from "../api/types";
import { formatBytes, formatCount, formatValue, plural } from "../format/numbers";
import { Facts } from "../ui/Facts";
import { Notice } from "../ui/states";
import { Time } from "../ui/Time";
import { archiveUrl, fileUrl } from "./downloads";
import { useTogglePin } from "./queries";
import { whyKept } from "./reasons";

interface Props {
  checkpoint: Checkpoint;
  kept: Checkpoint[];
  policy: Policy | null;
}

export function KeptCheckpoint({ checkpoint, kept, policy }: Props) {
  const [open, setOpen] = useState(false);
  return (
    <li className="checkpoint">
      <div className="checkpoint-line">
        <strong>Step {formatCount(checkpoint.step)}</strong>
        <span className="muted note">
          <Scores checkpoint={checkpoint} policy={policy} />
        </span>
        <PinButton checkpoint={checkpoint} />
        <a className="button" href={archiveUrl(checkpoint)} download>
          Download
        </a>
      </div>
      <div className="checkpoint-line">
        <span className="chips">
          {checkpoint.kept_by.map((reason) => (
            <span key={reason} className="chip" title={reason}>
              {whyKept(reason, checkpoint, kept, policy)}
            </span>
          ))}
          {checkpoint.superseded && <span className="muted">from a superseded attempt</span>}
        </span>
        <button type="button" className="expander" aria-expanded={open} onClick={() => setOpen(!open)}>
          {plural(checkpoint.files.length, "file")}, {formatBytes(checkpoint.size)}
        </button>
      </div>
      {open && <Contents checkpoint={checkpoint} />}
    </li>
  );
}

/** The scores that the policy ranks by, or without such a rule the first one. */
export function Scores({ checkpoint, policy }: { checkpoint: Checkpoint; policy: Policy | null }) {
  const scores = Object.entries(checkpoint.metrics);
  const ranked = scores.filter(([name]) => policy?.best.some((rule) => rule.metric === name));
  const text = (ranked.length ? ranked : scores.slice(0, 1))
    .map(([name, value]) => `${name}\u00a0${formatValue(value)}`)
    .join(" · ");
  return <span title={text}>{text}</span>;
}

function PinButton({ checkpoint }: { checkpoint: Checkpoint }) {
  const pin = useTogglePin(checkpoint);
  const onlyPinned = checkpoint.kept_by.join() === "pinned";

  function toggle() {
    if (!onlyPinned || confirm("Only the pin keeps this checkpoint, so unpinning may delete it. Unpin it?"))
      pin.mutate();
  }

  return (
    <>
      <button type="button" className="button" disabled={pin.isPending} onClick={toggle}>
        {checkpoint.pinned ? "Unpin" : "Pin"}
      </button>
      {pin.error && <Notice kind="error">{pin.error.message}</Notice>}
    </>
  );
}

function Contents({ checkpoint }: { checkpoint: Checkpoint }) {
  return (
    <div className="checkpoint-contents">
      <ul className="bounded">
        {checkpoint.files.map(({ path, size, sha256 }) => (
          <li key={path}>
            <a href={fileUrl(checkpoint, path)} download={path.split("/").at(-1)} title={`SHA-256 ${sha256}`}>
              {path}
            </a>
            <span className="muted">{formatBytes(size)}</span>
          </li>
        ))}
      </ul>
      <Facts facts={Object.entries(checkpoint.metrics).map(([name, value]) => [name, formatValue(value, 6)])} />
      <p className="muted">
        Saved <Time value={checkpoint.created} /> by attempt {checkpoint.attempt}
      </p>
      <code className="command">
        epochal download {checkpoint.run} {checkpoint.id} -o out
      </code>
    </div>
  );
}
