import { Fragment, useState } from "react";
import { Link } from "wouter";
import type { NewInvitation, User } from "@/api/types";
import { membersPath } from "@/shared/addresses";
import { useRights } from "@/shared/rights";
import { Search } from "@/shared/ui/Search";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { type Column, Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";
import { DisableDialog } from "./DisableDialog";
import { InvitationLink, Invitations, InviteDialog } from "./Invitations";
import { useEnable, useUsers } from "./queries";
import { RightsDialog } from "./RightsDialog";

const SHOWN_PROJECTS = 6;
const SEARCHED_FROM = 10;

export function PeoplePage() {
  const query = useUsers();
  const enable = useEnable();
  const { user: me } = useRights();
  const [search, setSearch] = useState("");
  const [edited, setEdited] = useState<User>();
  const [leaving, setLeaving] = useState<User>();
  const [inviting, setInviting] = useState(false);
  const [invited, setInvited] = useState<NewInvitation>();
  useTitle("People");
  const all = query.data?.items;
  const wanted = search.trim().toLowerCase();
  const found = all
    ?.filter((user) => [user.name, user.display_name, user.email].join(" ").toLowerCase().includes(wanted))
    .toSorted((one, other) => Number(Boolean(one.disabled)) - Number(Boolean(other.disabled)));
  const button = (label: string, user: User, act: () => void) => (
    <button type="button" className="button" aria-label={`${label} ${user.name}`} onClick={act}>
      {label}
    </button>
  );
  const columns: (Column<User> | false)[] = [
    {
      heading: "User",
      kind: "name",
      cell: ({ name, disabled, is_person }) => {
        const remark = disabled ? "disabled" : name === me ? "you" : !is_person && "tokens only";
        return (
          <>
            {name} {remark && <span className="chip">{remark}</span>}
          </>
        );
      },
    },
    Boolean(all?.some((user) => user.display_name)) && { heading: "Name", cell: (user) => user.display_name },
    Boolean(all?.some((user) => user.email)) && { heading: "Email", cell: (user) => user.email },
    { heading: "Rights and projects", kind: "wide", cell: (user) => <Rights user={user} /> },
    { heading: "Last active", cell: ({ last_active }) => last_active && <Time value={last_active} /> },
    {
      heading: "Actions",
      kind: "action",
      cell: (user) => (
        <div className="actions">
          {button("Edit", user, () => setEdited(user))}
          {user.disabled && button("Enable", user, () => enable.mutate(user.name))}
          {!user.disabled && user.name !== me && button("Disable", user, () => setLeaving(user))}
        </div>
      ),
    },
  ];
  return (
    <>
      <header className="page-header spread">
        <h1>People</h1>
        <span className="spacer" />
        {all && all.length >= SEARCHED_FROM && <Search label="Find a user" value={search} onChange={setSearch} />}
        {all && (
          <button type="button" className="button primary" onClick={() => setInviting(true)}>
            Invite
          </button>
        )}
      </header>
      {invited && <InvitationLink made={invited} onDone={() => setInvited(undefined)} />}
      {enable.error && <Notice kind="error">{enable.error.message}</Notice>}
      <div className="panel scrolls">
        {!found ? (
          <Waiting query={query} />
        ) : found.length === 0 ? (
          <Empty>No user matches.</Empty>
        ) : (
          <Table label="People" columns={columns} rows={found} keyOf={({ name }) => name} />
        )}
      </div>
      {all && <Invitations />}
      {inviting && <InviteDialog onMade={setInvited} onClose={() => setInviting(false)} />}
      {edited && <RightsDialog user={edited} onClose={() => setEdited(undefined)} />}
      {leaving && <DisableDialog user={leaving.name} onClose={() => setLeaving(undefined)} />}
    </>
  );
}

function rightsOf({ is_admin, everywhere, runs_workers }: User): string {
  if (is_admin) return "server admin";
  return [everywhere && `${everywhere} everywhere`, runs_workers && "runs workers"].filter(Boolean).join(", ");
}

function Rights({ user }: { user: User }) {
  const wide = rightsOf(user);
  const roles = Object.entries(user.projects);
  return (
    <>
      {wide}
      {wide && roles.length > 0 && " · "}
      {roles.slice(0, SHOWN_PROJECTS).map(([project, role], index) => (
        <Fragment key={project}>
          {index > 0 && ", "}
          <Link href={membersPath(project)}>{project}</Link> <span className="muted">{role}</span>
        </Fragment>
      ))}
      {roles.length > SHOWN_PROJECTS && <span className="muted">, and {roles.length - SHOWN_PROJECTS} more</span>}
    </>
  );
}
