import { useState } from "react";
import type { CreateToken, Identity, NewToken } from "@/api/types";
import { useProjects } from "@/shared/projects/queries";
import { Dialog } from "@/shared/ui/Dialog";
import { type Form, FormField } from "@/shared/ui/FormField";
import { useCreateToken } from "./queries";
import { holds, mayGive } from "./scopes";

type Scope = CreateToken["scopes"][number];

const SCOPES: [Scope, string][] = [
  ["read", "See runs, charts and checkpoints"],
  ["log", "Start runs, and write to one's own"],
  ["submit", "Queue jobs, which runs code on the workers"],
  ["work", "Be a worker, and receive jobs' secrets"],
  ["admin", "Everything that its owner may do"],
];
const LIVES: [string, string][] = [
  ["", "Never"],
  ["1", "In a day"],
  ["7", "In a week"],
  ["30", "In 30 days"],
  ["90", "In 90 days"],
  ["365", "In a year"],
];
const USUAL: Scope[] = ["read", "log"];
const DAY_SECONDS = 86_400;

interface Props {
  identity: Identity;
  onMade: (token: NewToken) => void;
  onClose: () => void;
}

export function NewTokenDialog({ identity, onMade, onClose }: Props) {
  const known = useProjects().data?.items.map(({ name }) => name) ?? []; // A name may hold a comma.
  const create = useCreateToken();
  const isOffered = (scope: Scope) =>
    mayGive(identity, scope === "work" ? "admin" : scope) && (scope === "read" || holds(identity, scope));
  const [texts, setTexts] = useState(() => new Map([["projects", identity.projects?.join("\n") ?? ""]]));
  const [scopes, setScopes] = useState(() => USUAL.filter(isOffered));
  const form: Form = { texts, errors: new Map(), set: (field, text) => setTexts(new Map(texts).set(field, text)) };
  const text = (field: string) => texts.get(field)?.trim() ?? "";

  function submit() {
    const projects = text("projects")
      .split(/\s*\n\s*/)
      .flatMap((line) => (known.includes(line) ? line : line.split(/\s*[,;]\s*/)))
      .filter(Boolean);
    const request = {
      user: text("user") || null,
      name: text("name") || null,
      scopes,
      projects: text("projects") ? projects : null,
      expires_in: Number(text("days")) * DAY_SECONDS || null,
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
      title="New token"
      action="Make token"
      disabled={scopes.length === 0}
      request={create}
      onSubmit={submit}
      onClose={onClose}
    >
      {identity.scopes.includes("admin") && (identity.is_admin || identity.projects !== null) && (
        <FormField
          form={form}
          field="user"
          label="User"
          placeholder={identity.user}
          help="You, or a name for a host or a service. They own the runs that it makes."
        />
      )}
      <FormField form={form} field="name" label="Name" placeholder="What it is for (optional)" />
      <fieldset className="scopes">
        <legend>Scopes</legend>
        {SCOPES.filter(([scope]) => isOffered(scope)).map(([scope, meaning]) => (
          <label key={scope}>
            <input
              type="checkbox"
              checked={scopes.includes(scope)}
              onChange={({ target }) =>
                setScopes(target.checked ? [...scopes, scope] : scopes.filter((s) => s !== scope))
              }
            />
            <code>{scope}</code>
            <span className="muted">{meaning}</span>
          </label>
        ))}
      </fieldset>
      <FormField
        form={form}
        field="projects"
        label="Projects"
        rows={2}
        help="One a line, or with commas between. With none, it reaches all of its owner's."
      />
      <FormField form={form} field="days" label="Expires" options={LIVES} />
    </Dialog>
  );
}
