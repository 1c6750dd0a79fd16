import { useState } from "react";
import type { NewInvitation, Role } from "@/api/types";
import { useProjects } from "@/shared/projects/queries";
import { Dialog } from "@/shared/ui/Dialog";
import { type Form, FormField } from "@/shared/ui/FormField";
import { Panel } from "@/shared/ui/Panel";
import { Snippet } from "@/shared/ui/Snippet";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useInvitations, useInvite, useUsers, useWithdraw } from "./queries";
import { ROLES } from "./roles";

export function Invitations() {
  const query = useInvitations();
  const withdraw = useWithdraw();
  return (
    <Panel title="Invitations" note="not used yet">
      {withdraw.error && <Notice kind="error">{withdraw.error.message}</Notice>}
      {!query.data ? (
        <Waiting query={query} />
      ) : query.data.items.length === 0 ? (
        <Empty command="epochal user invite NAME --project PROJECT">No invitation is waiting.</Empty>
      ) : (
        <div className="scrolls">
          <Table
            label="Invitations"
            rows={query.data.items.toReversed()}
            keyOf={({ id }) => id}
            columns={[
              { heading: "User", kind: "name", cell: ({ name }) => name },
              { heading: "Email", kind: "wide", cell: ({ email }) => email },
              { heading: "Invited by", cell: ({ creator }) => creator },
              {
                heading: "Expires",
                cell: ({ expires }) =>
                  Date.parse(expires) < Date.now() ? (
                    <span className="field-error">expired</span>
                  ) : (
                    <Time value={expires} />
                  ),
              },
              {
                heading: "Actions",
                kind: "action",
                cell: ({ id, name }) => (
                  <button type="button" className="button" onClick={() => withdraw.mutate(id)}>
                    Withdraw<span className="visually-hidden"> the invitation of {name}</span>
                  </button>
                ),
              },
            ]}
          />
        </div>
      )}
    </Panel>
  );
}

export function InvitationLink({ made, onDone }: { made: NewInvitation; onDone: () => void }) {
  const done = (
    <button type="button" className="button" onClick={onDone}>
      Done
    </button>
  );
  return (
    <Panel title="New invitation" note={`for ${made.name}`} tools={done}>
      <div className="panel-body stack shown-once">
        <p>Send this link to {made.name} alone. It works once, for 7 days, and is not shown again.</p>
        <Snippet label="the link">{made.url}</Snippet>
        {made.warning && <Notice kind="warning">{made.warning}</Notice>}
      </div>
    </Panel>
  );
}

export function InviteDialog({ onMade, onClose }: { onMade: (made: NewInvitation) => void; onClose: () => void }) {
  const invite = useInvite();
  const projects = useProjects().data?.items.map(({ name }) => name);
  const users = useUsers().data?.items;
  const [texts, setTexts] = useState(() => new Map([["role", "member"]]));
  const form: Form = { texts, errors: new Map(), set: (field, text) => setTexts(new Map(texts).set(field, text)) };
  const text = (field: string) => texts.get(field)?.trim() ?? "";
  const [name, project] = [text("name"), text("project")];

  function submit() {
    const request = {
      name,
      email: text("email") || null,
      projects: project ? { [project]: text("role") as Role } : {},
    };
    invite.mutate(request, {
      onSuccess: (made) => {
        onMade(made);
        onClose();
      },
    });
  }

  return (
    <Dialog title="Invite" action="Make link" disabled={!name} request={invite} onSubmit={submit} onClose={onClose}>
      <FormField
        form={form}
        field="name"
        label="User"
        help="The name that will own their runs. It cannot be changed."
      />
      {users?.some((user) => user.name === name) && !invite.isPending && (
        <Notice kind="warning">{name} exists. Whoever uses the link gets that name, with its runs and rights.</Notice>
      )}
      <FormField
        form={form}
        field="email"
        label="Email"
        placeholder="Optional"
        help="For their alerts. If a sign-on provider has verified it, they need no link."
      />
      <FormField form={form} field="project" label="Project" placeholder="None yet" suggestions={projects} />
      {project && <FormField form={form} field="role" label="Role" options={ROLES} />}
    </Dialog>
  );
}
