import { useState } from "react";
import type { CreateWebhook, NewWebhook } from "@/api/types";
import { useProjects } from "@/shared/projects/queries";
import { Dialog } from "@/shared/ui/Dialog";
import { type Form, FormField } from "@/shared/ui/FormField";
import { useCreateWebhook } from "./queries";

type Kind = NonNullable<CreateWebhook["events"]>[number];

/** Each with its meaning, and whether it is ticked at first. */
const KINDS: Record<Kind, [string, boolean]> = {
  "run.ended": ["It finished, failed or was cancelled", true],
  "run.lost": ["It or its worker stopped answering", true],
  "run.stalled": ["It is alive, but logs nothing", true],
  "run.diverged": ["It diverged, and nothing stops it", true],
  "run.alert": ["Its script called run.alert", true],
  "run.nonfinite": ["A metric was NaN or infinite, even once", false],
  "run.restarted": ["It hung, and was restarted", false],
  "run.rolled_back": ["It diverged, and was rolled back", false],
  "run.preempted": ["It gave way to another job", false],
  "run.best": ["It has a new best checkpoint", false],
  "host.set_aside": ["A host that fails jobs takes no more", true],
  "store.low": ["The store is low on space", true],
};
const ALL = Object.keys(KINDS) as Kind[];
const WHOSE = [
  ["", "Mine"],
  ["all", "Everyone's"],
] as const;

interface Props {
  isAdmin: boolean;
  onMade: (webhook: NewWebhook) => void;
  onClose: () => void;
}

export function NewWebhookDialog({ isAdmin, onMade, onClose }: Props) {
  const projects = useProjects().data?.items.map(({ name }) => name);
  const create = useCreateWebhook();
  const [texts, setTexts] = useState(() => new Map([["minutes", "30"]]));
  const [ticked, setTicked] = useState(() => ALL.filter((kind) => KINDS[kind][1]));
  const text = (field: string) => texts.get(field)?.trim() ?? "";
  const mine = !text("whose");
  const offered = ALL.filter((kind) => !mine || kind.startsWith("run."));
  const events = offered.filter((kind) => ticked.includes(kind));
  const watchesSilence = events.includes("run.stalled");
  const seconds = watchesSilence ? Number(text("minutes")) * 60 : 1800;
  const errors = new Map(seconds >= 1 ? [] : [["minutes", "Give a number of minutes."]]);
  const form: Form = { texts, errors, set: (field, text) => setTexts(new Map(texts).set(field, text)) };

  function submit() {
    const to = text("to");
    const request = {
      ...(to.includes("@") && !to.includes("/") ? { email: to } : { url: to }),
      name: text("name") || null,
      project: text("project") || null,
      mine,
      events,
      stall_seconds: seconds,
    };
    create.mutate(request, {
      onSuccess: (made) => {
        onMade(made);
        onClose();
      },
    });
  }

  return (
    <Dialog
      title="New alerts"
      action="Add"
      disabled={!text("to") || events.length === 0 || errors.size > 0}
      request={create}
      onSubmit={submit}
      onClose={onClose}
    >
      <FormField form={form} field="to" label="Send to" help="An email address, or a webhook's URL, such as Slack's." />
      <FormField form={form} field="name" label="Name" placeholder="What it is for (optional)" />
      {isAdmin && <FormField form={form} field="whose" label="Runs" options={[...WHOSE]} />}
      <FormField form={form} field="project" label="Project" placeholder="All" suggestions={projects} />
      <fieldset className="scopes alert-kinds">
        <legend>Tell of</legend>
        {offered.map((kind) => (
          <label key={kind}>
            <input
              type="checkbox"
              checked={ticked.includes(kind)}
              onChange={({ target }) =>
                setTicked(target.checked ? [...ticked, kind] : ticked.filter((other) => other !== kind))
              }
            />
            <code>{kind}</code>
            <span className="muted">{KINDS[kind][0]}</span>
          </label>
        ))}
      </fieldset>
      {watchesSilence && <FormField form={form} field="minutes" label="Minutes of silence that are a stall" />}
    </Dialog>
  );
}
