from sqlalchemy import select

from epochal.protocol.base import Page
from epochal.protocol.people import DisableUser, EditUser, Member, Members, SetMember, User, UserWork
from epochal_server.api import permits
from epochal_server.api.params import ProjectSegment, Segment
from epochal_server.api.routing import Ctx, Reading, Who, Writing, api_router
from epochal_server.auth import accounts
from epochal_server.auth.access import require_admin, wider
from epochal_server.models import Account
from epochal_server.operations import people
from epochal_server.projects import members

router = api_router("people")

# A name may hold a slash.
_USER = "/users/{user:path}"
_MEMBER = "/projects/{project}/members/{user:path}"


@router.get("/users")
def list_users(session: Reading, who: Who) -> Page[User]:
    require_admin(who)
    return Page(items=people.describe(session))


@router.patch(_USER)
@permits.needs("admin")
def edit_user(session: Writing, who: Who, user: Segment, body: EditUser) -> User:
    """Change their rights on the whole server. Their tokens follow at once."""
    require_admin(who)
    people.edit(session, user, body)
    return people.describe(session, user)[0]


@router.get(f"{_USER}/work")
def get_user_work(session: Reading, who: Who, user: Segment) -> UserWork:
    """Their jobs and sweeps that have not ended, and what else disabling them would bear on."""
    require_admin(who)
    return people.work_of(session, user)


@router.post(f"{_USER}/disable")
@permits.needs("admin")
def disable_user(ctx: Ctx, who: Who, user: Segment, body: DisableUser | None = None) -> User:
    """End their sessions, tokens, invitations and own webhooks. Their jobs go on, unless `stop_jobs`."""
    require_admin(who)
    with ctx.db.write() as session:
        people.disable(session, user)
        disabled = people.describe(session, user)[0]
    if body and body.stop_jobs:
        people.stop_work(ctx.db, who, user)
    return disabled


@router.post(f"{_USER}/enable")
def enable_user(session: Writing, who: Who, user: Segment) -> User:
    """Give them back their rights and roles. Their old tokens stay revoked."""
    require_admin(who)
    accounts.enable(session, accounts.get(session, user))
    return people.describe(session, user)[0]


def _member(account: Account, role: str, everywhere: bool = False) -> Member:
    return account.as_reply(
        Member, user=account.name, role=role, everywhere=everywhere, disabled=bool(account.disabled)
    )


@router.get("/projects/{project}/members")
def list_members(session: Reading, who: Who, project: ProjectSegment) -> Members:
    """Its members, and after them whoever has a further role by having it in every project."""
    own = [_member(account, member.role) for member, account in members.of_project(session, who, project)]
    wide = select(Account).where(Account.is_admin | Account.everywhere.is_not(None), Account.disabled.is_(None))
    others = [
        _member(account, "admin" if account.is_admin else account.everywhere or "", everywhere=True)
        for account in session.scalars(wide.order_by(Account.name))
    ]
    roles = {member.user: member.role for member in own}
    others = [other for other in others if wider(roles.get(other.user), other.role) != roles.get(other.user)]
    return Members(items=own + others, has_admin=any(member.role == "admin" and not member.disabled for member in own))


@router.put(_MEMBER)
@permits.enters("admin")
def set_member(session: Writing, who: Who, project: ProjectSegment, user: Segment, body: SetMember) -> Member:
    """Add a member, or change their role. A project that does not exist is made."""
    member = members.put(session, who, project, user, body.role)
    return _member(accounts.get(session, user), member.role)


@router.delete(_MEMBER, status_code=204)
def remove_member(session: Writing, who: Who, project: ProjectSegment, user: Segment) -> None:
    """Their runs stay in the project."""
    members.remove(session, who, project, user)
