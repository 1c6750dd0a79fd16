"""Managing accounts, and the members of projects."""

import sys
from typing import Annotated

import typer
from rich.table import Table

from epochal._errors import ApiError, UsageError, checking_arguments
from epochal._transport import route
from epochal.cli import connect, invitations, output
from epochal.cli.arguments import JsonFlag, argument, option
from epochal.protocol.people import EditUser, Member, Members, User, UserWork

user = typer.Typer(help="Invite, list and disable the server's users. For its admins.")
member = typer.Typer(help="Add, list and remove a project's members.")

_UserArgument = Annotated[str, argument("USER", "The user's name.")]
_ProjectOption = Annotated[str, option("--project -p NAME", "The project.")]
_SHOWN = 20

for _command in (invitations.invite, invitations.invitations, invitations.uninvite):
    user.command()(_command)


@user.command("list")
def list_users(as_json: JsonFlag = False) -> None:
    """List the users, with their rights and their projects."""
    output.print_list(connect().users(), User, _user_table, as_json, "There are no users.")


def _rights(user: User) -> str:
    if user.is_admin:
        return "server admin"
    rights = [user.everywhere and f"{user.everywhere} everywhere", user.runs_workers and "runs workers"]
    return ", ".join(right for right in rights if right)


def _user_table(users: list[User]) -> Table:
    rows = []
    for u in users:
        roles = [f"{project} ({role})" for project, role in u.projects.items()]
        projects = ", ".join(roles[:5]) + (f" and {len(roles) - 5} more" if len(roles) > 5 else "")
        state = "disabled" if u.disabled else "person" if u.is_person else "tokens only"
        rows.append([u.name, state, u.email, _rights(u), projects, u.last_active])
    return output.table(["User", "Account", "Email", "Rights", "Projects", "Last active"], rows, [2, 5], wrapped=4)


@user.command("set")
def set_rights(
    name: _UserArgument,
    admin: Annotated[bool | None, option("--admin/--no-admin", "Whether they manage the whole server.", False)] = None,
    everywhere: Annotated[
        str | None, option("--everywhere ROLE", "Their role in every project: viewer, member, admin or none.")
    ] = None,
    workers: Annotated[
        bool | None, option("--workers/--no-workers", "Whether they may run workers, which get jobs' secrets.", False)
    ] = None,
) -> None:
    """Change a user's rights on the whole server. Their tokens follow at once."""
    given = {"is_admin": admin, "everywhere": everywhere, "runs_workers": workers}
    changes = {right: None if value == "none" else value for right, value in given.items() if value is not None}
    if not changes:
        raise UsageError("Say what to change: --admin, --no-admin, --everywhere ROLE, --workers or --no-workers.")
    with checking_arguments():
        request = EditUser.model_validate(changes)
    changed = User.model_validate(connect()._transport.call("PATCH", route("users", name), request))
    print(output.plain(f"{name}: {_rights(changed) or 'no rights outside their projects'}."))


@user.command()
def disable(
    name: _UserArgument,
    stop: Annotated[
        bool | None, option("--stop-jobs/--keep-jobs", "Whether to cancel their jobs and sweeps.", "ask, or keep")
    ] = None,
) -> None:
    """End a user's sessions, tokens, invitations and own webhooks at once, and offer to stop their jobs."""
    client = connect()
    work = UserWork.model_validate(client._transport.call("GET", route("users", name, "work")))
    client.disable_user(name, stop_jobs=bool(stop))  # Their access does not wait for the answer below.
    print(output.plain(f"Disabled {name}. `epochal user enable` undoes it."))
    for remark in _consequences(work):
        output.tell(remark)
    if not work.job_count and not work.sweeps:
        return
    rows = [["sweep", s.id, s.name, s.project, s.status] for s in work.sweeps]
    rows += [["job", job.id, job.name, job.project, job.status] for job in work.jobs[:_SHOWN]]
    output.console().print(output.table(["What", "Id", "Name", "Project", "Status"], rows))
    what = f"{work.job_count} job{'s' * (work.job_count != 1)}"
    what += f" and {len(work.sweeps)} sweep{'s' * (len(work.sweeps) != 1)}" if work.sweeps else ""
    if stop is None and sys.stdin.isatty() and (stop := typer.confirm(f"Stop their {what}?")):
        client.disable_user(name, stop_jobs=True)
    if stop:
        print(f"Cancelled their {what}. Their checkpoints are kept.")
    else:
        print(f"Kept their {what}. To stop them, run this again with --stop-jobs.")


def _consequences(work: UserWork) -> list[str]:
    named = {
        "These workers have lost their token, and need another": work.workers,
        "These projects now have no admin of their own": work.only_admin_of,
        "These webhooks that they made for everyone's runs still send": work.shared_webhooks,
    }
    scripts = f"Running scripts that can no longer log, and keep their data in their hosts' spools: {work.scripts}."
    return [f"{text}: {', '.join(names)}." for text, names in named.items() if names] + [scripts] * bool(work.scripts)


@user.command()
def enable(name: _UserArgument) -> None:
    """Give a disabled user back their rights and roles. They sign in anew, since their old tokens stay revoked."""
    connect().enable_user(name)
    print(output.plain(f"Enabled {name}."))


@member.command()
def add(
    name: _UserArgument,
    project: _ProjectOption,
    role: Annotated[str, option("--role ROLE", "One of viewer, member and admin.")] = "member",
    new: Annotated[bool, option("--new", "Make the project, if it does not exist.")] = False,
) -> None:
    """Add a user to a project, or change their role in it."""
    client = connect()
    try:
        if not new:
            client.members(project)
    except ApiError as error:
        if error.code not in ("not_found", "not_member"):
            raise
        raise UsageError(f"{error} To make a new project, add --new.") from None
    added = client.add_member(project, name, role)  # type: ignore[arg-type]
    print(output.plain(f"{name} is now {'an' if role == 'admin' else 'a'} {role} of {project}."))
    if added["disabled"]:
        output.tell(f"{name} is disabled, so it counts only once they are enabled.")


@member.command("list")
def list_members(project: _ProjectOption, as_json: JsonFlag = False) -> None:
    """List a project's members, and whoever has a role in every project."""
    reply = connect()._transport.call("GET", route("projects", project, "members"))
    output.print_list(reply["items"], Member, _member_table, as_json, "It has no members.")
    if not Members.model_validate(reply).has_admin:
        output.tell("The project has no admin of its own, so only those who are admins everywhere manage it.")


def _member_table(members: list[Member]) -> Table:
    rows = [
        [m.user, m.display_name, m.role, "in every project" if m.everywhere else "disabled" * m.disabled]
        for m in members
    ]
    return output.table(["User", "Name", "Role", ""], rows, spare=[1])


@member.command()
def remove(name: _UserArgument, project: _ProjectOption) -> None:
    """Take a user out of a project. Their runs stay in it, and their jobs go on."""
    connect().remove_member(project, name)
    print(output.plain(f"Removed {name} from {project}."))
