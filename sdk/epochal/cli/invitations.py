"""Inviting people."""

from datetime import datetime, timezone
from typing import Annotated

from rich.table import Table

from epochal._errors import EpochalError, UsageError, checking_arguments
from epochal._transport import Transport, route
from epochal.cli import arguments, listed, output
from epochal.cli.arguments import JsonFlag, argument, option
from epochal.protocol.signin import Invitation, Invite, NewInvitation


def invite(
    name: Annotated[str, argument("NAME", "Their name here. One that exists keeps its runs and rights.")],
    email: Annotated[
        str | None, option("--email ADDRESS", "For their alerts. If the provider has verified it, they need no link.")
    ] = None,
    project: Annotated[list[str] | None, option("--project -p NAME", "A project that they join. Repeatable.")] = None,
    role: Annotated[str, option("--role ROLE", "Their role in those projects: viewer, member or admin.")] = "member",
    everywhere: Annotated[str | None, option("--everywhere ROLE", "Their role in every project.")] = None,
    admin: Annotated[bool, option("--admin", "Make them an admin of the whole server.")] = False,
    expires: Annotated[str, option("--expires TIME", "How long the invitation lasts: seconds, or 12h, 30d.")] = "7d",
    as_json: JsonFlag = False,
) -> None:
    """Invite someone, and print a link that works once. It replaces any earlier invitation for that name."""
    given = {"name": name, "email": email, "admin": admin, "everywhere": everywhere}
    if role != "member" and not project:
        raise UsageError("--role needs --project. For a role in every project, use --everywhere.")
    with checking_arguments():
        request = Invite.model_validate(
            given
            | {"projects": dict.fromkeys(project or (), role), "expires_in": arguments.seconds(expires, "--expires")}
        )
    reply = Transport().call("POST", "/invitations", request)
    if as_json:
        output.print_json(reply)
        return
    made = NewInvitation.model_validate(reply)
    if made.existed:
        output.tell(f"{name} exists. Whoever uses the link gets that name, with its runs and rights.")
    elif not (project or everywhere or admin):
        output.tell(f"{name} is in no project yet. `epochal member add` changes that.")
    output.tell(f"Send this link to {name} alone. It works once, until {output.moment(made.expires)}:")
    print(made.url, flush=True)
    if made.warning:
        output.tell(made.warning)


def invitations(as_json: JsonFlag = False) -> None:
    """List the invitations that have not been used."""
    empty = "No invitation is waiting. `epochal user invite NAME` makes one."
    output.print_list(listed("/invitations"), Invitation, _table, as_json, empty)


def _table(found: list[Invitation]) -> Table:
    moment = datetime.now(timezone.utc)
    rows = [[i.name, i.email, i.creator, i.created, "expired" if i.expires < moment else i.expires] for i in found]
    return output.table(["Name", "Email", "Invited by", "Created", "Expires"], rows)


def uninvite(name: Annotated[str, argument("NAME", "Who was invited.")]) -> None:
    """Withdraw an invitation, so that neither its link nor its email admits anyone."""
    found = [one["id"] for one in listed("/invitations") if one["name"] == name]
    if not found:
        raise EpochalError(f"{name} has no invitation. `epochal user invitations` lists them.")
    Transport().call("DELETE", route("invitations", found[0]))
    print(f"Withdrew the invitation of {name}.")
