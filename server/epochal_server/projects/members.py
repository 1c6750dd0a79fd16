"""A project's members and their roles."""

from dataclasses import replace

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from epochal.protocol.auth import Role
from epochal_server import audit
from epochal_server.auth import accounts
from epochal_server.auth.access import Principal, require, require_to_add
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import Account, Member, Project
from epochal_server.projects import projects


def of_project(session: Session, who: Principal, name: str) -> list[tuple[Member, Account]]:
    """It leaves out those who have a role in every project."""
    require(who, "read", project=name)
    query = select(Member, Account).join(Account).where(Member.project_pk == projects.get(session, who, name).pk)
    return list(session.execute(query.order_by(Member.user)))


def put(session: Session, who: Principal, name: str, user: str, role: Role) -> Member:
    """Add a member, or change their role. A project that does not exist is made."""
    who, project = projects.enter(session, who, name, "admin")
    account = accounts.get(session, user)
    held = accounts.rights_in(session, user, project)
    require_to_add(who, user, replace(held, runs_workers=account.runs_workers), name)  # They may be disabled for now.
    return grant(session, project, account, role, keep_admin=not who.has("admin"))


def grant(session: Session, project: Project, account: Account, role: Role, keep_admin: bool = False) -> Member:
    """The caller has checked the right to do so, as when an invitation was made."""
    lock(session, f"members {project.pk}")
    member = session.get(Member, (account.name, project.pk), populate_existing=True)
    if member and keep_admin and role != "admin":
        _keep_an_admin(session, project, member)
    member = member or Member(user=account.name, project_pk=project.pk, created=now(session))
    accounts.record_role(session, account.name, project, member.role, role)
    member.role = role
    session.add(member)
    accounts.note_roles_changed(session, [account.name])
    return member


def remove(session: Session, who: Principal, name: str, user: str) -> None:
    """Their runs stay in the project."""
    require(who, "admin", project=name)
    project = projects.get(session, who, name)
    lock(session, f"members {project.pk}")
    if (member := session.get(Member, (user, project.pk), populate_existing=True)) is None:
        account = accounts.find(session, user)
        wide = " Their role in every project is the server's admins' to change." if _is_wide(account) else ""
        raise NotFound(f"{user} is not a member of the project {name!r}.{wide}", field="user")
    if not who.has("admin"):
        _keep_an_admin(session, project, member)
    audit.note(session, audit.Target("user", user), project, role=audit.Change(member.role, None))
    session.execute(delete(Member).where(Member.user == user, Member.project_pk == project.pk))
    accounts.note_roles_changed(session, [user])


def _is_wide(account: Account | None) -> bool:
    return account is not None and (account.is_admin or account.everywhere is not None)


def _keep_an_admin(session: Session, project: Project, member: Member) -> None:
    others = select(Member.user).join(Account).where(Member.project_pk == project.pk, Member.user != member.user)
    if member.role == "admin" and not session.scalar(others.where(Member.role == "admin", Account.disabled.is_(None))):
        raise Conflict(f"{member.user} is the last admin of {project.name!r}. Add another first.", code="last_admin")
