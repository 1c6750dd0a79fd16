import { useState } from "react";
import { Link } from "wouter";
import type { Member, Role } from "@/api/types";
import { projectPath } from "@/shared/addresses";
import { shellLine } from "@/shared/format/shell";
import { useRights } from "@/shared/rights";
import { Dialog } from "@/shared/ui/Dialog";
import { type Form, FormField } from "@/shared/ui/FormField";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { useTitle } from "@/shared/ui/useTitle";
import { useMembers, useRemoveMember, useSetMember, useUsers } from "./queries";
import { ROLES } from "./roles";

export function MembersPage({ project }: { project: string }) {
  const query = useMembers(project);
  const { admin, user: me } = useRights();
  const [edited, setEdited] = useState<Member | "new">();
  const [leaving, setLeaving] = useState<Member>();
  useTitle(`Members of ${project}`);
  const columns: (Column<Member> | false)[] = [
    {
      heading: "User",
      kind: "name",
      cell: ({ user, disabled }) => (
        <>
          {user} {(user === me || disabled) && <span className="chip">{disabled ? "disabled" : "you"}</span>}
        </>
      ),
    },
    Boolean(query.data?.items.some((member) => member.display_name)) && {
      heading: "Name",
      cell: ({ display_name }) => display_name,
    },
    {
      heading: "Role",
      kind: "wide",
      cell: ({ role, everywhere }) => (
        <>
          {role} {everywhere && <span className="muted">in every project</span>}
        </>
      ),
    },
    admin && {
      heading: "Actions",
      kind: "action",
      cell: (member) =>
        !member.everywhere && (
          <div className="actions">
            <button type="button" className="button" onClick={() => setEdited(member)}>
              Change role<span className="visually-hidden"> of {member.user}</span>
            </button>
            <button type="button" className="button" onClick={() => setLeaving(member)}>
              Remove<span className="visually-hidden"> {member.user}</span>
            </button>
          </div>
        ),
    },
  ];
  return (
    <>
      <header className="page-header">
        <Link href={projectPath(project)} className="crumb">
          {project}
        </Link>
        <h1>Members</h1>
        <span className="spacer" />
        {admin && (
          <button type="button" className="button primary" onClick={() => setEdited("new")}>
            Add a member
          </button>
        )}
      </header>
      {query.data?.has_admin === false && (
        <Notice kind="info">
          This project has no admin of its own, so only those who are admins in every project manage it.
        </Notice>
      )}
      <div className="panel scrolls">
        {!query.data ? (
          <Waiting query={query} />
        ) : query.data.items.length === 0 ? (
          <Empty command={shellLine(["epochal", "member", "add", "USER", "--project", project])}>No members yet.</Empty>
        ) : (
          <Table label="Members" columns={columns} rows={query.data.items} keyOf={(m) => `${m.everywhere} ${m.user}`} />
        )}
      </div>
      {edited && (
        <RoleDialog
          project={project}
          member={edited === "new" ? undefined : edited}
          onClose={() => setEdited(undefined)}
        />
      )}
      {leaving && <RemoveDialog project={project} member={leaving} onClose={() => setLeaving(undefined)} />}
    </>
  );
}

interface Props {
  project: string;
  member?: Member;
  onClose: () => void;
}

function RoleDialog({ project, member, onClose }: Props) {
  const set = useSetMember(project);
  const known = useUsers(useRights().serverAdmin && !member).data?.items.filter((user) => !user.disabled);
  const [texts, setTexts] = useState(
    () => new Map(Object.entries({ user: member?.user ?? "", role: member?.role ?? "member" })),
  );
  const form: Form = { texts, errors: new Map(), set: (field, text) => setTexts(new Map(texts).set(field, text)) };
  const user = member?.user ?? texts.get("user")?.trim() ?? "";
  return (
    <Dialog
      title={member ? `The role of ${user} in ${project}` : `Add a member to ${project}`}
      action={member ? "Save" : "Add"}
      disabled={!user}
      request={set}
      onSubmit={() => set.mutate({ user, role: texts.get("role") as Role }, { onSuccess: onClose })}
      onClose={onClose}
    >
      {!member && (
        <FormField
          form={form}
          field="user"
          label="User"
          suggestions={known?.map(({ name }) => name)}
          help="The name at the top right of their dashboard. A server's admin invites someone who has none."
        />
      )}
      <FormField form={form} field="role" label="Role" options={ROLES} />
    </Dialog>
  );
}

function RemoveDialog({ project, member, onClose }: Required<Props>) {
  const remove = useRemoveMember(project, member.user);
  return (
    <Dialog
      title={`Remove ${member.user} from ${project}?`}
      action="Remove"
      danger
      request={remove}
      onSubmit={() => remove.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>
        Their tokens lose this role at once. Their runs stay here. Their running jobs go on, and their queued ones wait.
      </p>
    </Dialog>
  );
}
