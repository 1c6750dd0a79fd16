import { useState } from "react";
import type { Checkpoint } from "@/api/types";
import { formatCount } from "@/shared/format/numbers";
import { useRights } from "@/shared/rights";
import { useRunLabel } from "@/shared/runs/queries";
import { Dialog } from "@/shared/ui/Dialog";
import { Notice } from "@/shared/ui/states";
import { useAliasChange, useAliases, usePrunedWithout, useTogglePin } from "./queries";

const ALIAS_NAME = /^[A-Za-z0-9][\w.-]{0,127}$/;
const UNDO = "It can be brought back for a day.";

interface Props {
  checkpoint: Checkpoint;
  onClose: () => void;
}

export function PinButton({ checkpoint }: { checkpoint: Checkpoint }) {
  const pin = useTogglePin(checkpoint);
  const [asking, setAsking] = useState(false);
  const [risky, setRisky] = useState(false);
  const verb = checkpoint.pinned ? "Unpin" : "Pin";
  const close = () => {
    setAsking(false);
    setRisky(false);
    pin.reset();
  };
  function toggle() {
    if (pin.isPending) return;
    pin.mutate(risky, {
      onSuccess: (outcome) => {
        if (outcome !== "ask") return close();
        setRisky(true);
        setAsking(true);
      },
      onError: () => setAsking(true),
    });
  }
  return (
    <>
      <button type="button" className="button pin" onClick={toggle}>
        {verb}
      </button>
      {asking && (
        <Dialog
          title={`${verb} step ${formatCount(checkpoint.step)}?`}
          action={risky ? "Unpin and delete" : "Try again"}
          danger={risky}
          request={pin}
          onSubmit={toggle}
          onClose={close}
        >
          {risky && <p>Only the pin keeps this checkpoint. Without it, the policy prunes it. {UNDO}</p>}
        </Dialog>
      )}
    </>
  );
}

export function AliasDialog({ checkpoint, onClose }: Props) {
  const [typed, setTyped] = useState("");
  const name = typed.trim().replace(/^@/, "");
  const aliases = useAliases(checkpoint.project);
  const set = useAliasChange(checkpoint, "set");
  const existing = aliases.data?.items.find((alias) => alias.name === name);
  const named = existing?.checkpoint;
  const isBarred = !useRights().admin && existing?.protected;
  const holder = named?.id === checkpoint.id ? undefined : named;
  const deletes = usePrunedWithout(holder, `alias:${name}`);
  const holderName = useRunLabel(holder?.run)?.name;
  return (
    <Dialog
      title={`Give step ${formatCount(checkpoint.step)} an alias`}
      action={holder ? "Move the alias" : "Set the alias"}
      danger={deletes}
      disabled={!ALIAS_NAME.test(name) || !aliases.data || isBarred || deletes === undefined}
      request={{ isPending: set.isPending, error: set.error ?? aliases.error }}
      onSubmit={() => set.mutate(name, { onSuccess: onClose })}
      onClose={onClose}
    >
      <label className="field">
        Alias
        <input placeholder="production" value={typed} onChange={(event) => setTyped(event.target.value)} />
      </label>
      <p className="muted">An alias names one checkpoint in the project, and keeps it whatever the policy says.</p>
      {name && !ALIAS_NAME.test(name) && (
        <Notice kind="warning">
          Start with a letter or a digit, and go on with those, “_”, “.” or “-”, up to 128 in all.
        </Notice>
      )}
      {isBarred && <Notice kind="warning">@{name} is protected. Only an admin may move it.</Notice>}
      {holder && !isBarred && (
        <Notice kind="warning">
          @{name} now names step {formatCount(holder.step)} of run {holderName ?? holder.run}.
          {deletes && ` Nothing else keeps that checkpoint, so it will be pruned. ${UNDO}`}
        </Notice>
      )}
    </Dialog>
  );
}

export function UnaliasDialog({ checkpoint, alias, onClose }: Props & { alias: string }) {
  const remove = useAliasChange(checkpoint, "remove");
  const deletes = usePrunedWithout(checkpoint, `alias:${alias}`);
  return (
    <Dialog
      title={`Remove the alias @${alias}?`}
      action={deletes ? "Remove and delete" : "Remove"}
      danger
      disabled={deletes === undefined}
      request={remove}
      onSubmit={() => remove.mutate(alias, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>
        Programs that load @{alias} will no longer find it.
        {deletes && ` Nothing else keeps this checkpoint, so the policy prunes it. ${UNDO}`}
      </p>
    </Dialog>
  );
}
