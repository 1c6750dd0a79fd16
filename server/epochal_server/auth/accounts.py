"""Accounts, and their rights on the whole server. Callers check who may change them, with `access.require_admin`."""

import secrets
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import delete, exists, select, union_all, update
from sqlalchemy.orm import Session

from epochal.protocol.auth import Role
from epochal_server import audit
from epochal_server.auth.access import Principal, Rights, role_for, wider
from epochal_server.db import Clock, lock, now
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import Account, Member, PendingMember, Project, Token, Webhook


def find(session: Session, name: str) -> Account | None:
    return session.get(Account, name)


def get(session: Session, name: str) -> Account:
    if account := find(session, name):
        return account
    raise NotFound(f"There is no user {name!r}. An admin can add one with `epochal user invite`.", field="user")


def find_locked(session: Session, name: str) -> Account | None:
    """Whatever changes an account or gives it a token holds this lock, so no token slips past a disabling."""
    lock(session, f"account {name}")
    session.flush()
    return session.get(Account, name, populate_existing=True)


def create(session: Session, name: str, *, is_person: bool = True, **columns: Any) -> Account:
    """It has no rights but those in `columns`."""
    if find_locked(session, name):
        raise Conflict(f"The name {name!r} is taken. Choose another.", field="user", code="name_taken")
    given = {"is_admin": False, "runs_workers": False} | columns
    account = Account(name=name, is_person=is_person, revision=secrets.token_hex(8), created=now(session), **given)
    session.add(account)
    session.flush()
    return account


def set_rights(
    session: Session, account: Account, *, is_admin: bool, everywhere: Role | None, runs_workers: bool
) -> None:
    if not is_admin:
        _keep_an_admin(session, account)
        session.execute(update(Webhook).where(Webhook.owner == account.name).values(guarded=True))
    account.is_admin, account.everywhere, account.runs_workers = is_admin, everywhere, runs_workers
    note_roles_changed(session, [account.name])


def disable(session: Session, account: Account) -> None:
    """Its sessions, links and tokens end. Its running jobs keep their own runs, and nothing else."""
    _keep_an_admin(session, account)
    find_locked(session, account.name)
    account.disabled = account.disabled or now(session)
    session.execute(delete(Token).where(Token.user == account.name, Token.kind != "job"))
    note_roles_changed(session, [account.name])


def enable(session: Session, account: Account) -> None:
    """Its roles count again. Its old tokens stay revoked."""
    account.disabled = None


def _keep_an_admin(session: Session, account: Account) -> None:
    lock(session, "revoke")  # Or two admins could remove each other.
    if not account.is_admin or account.disabled is not None:
        return
    usable = (Token.kind == "api", Token.projects.is_(None), Token.expires.is_(None) | (Token.expires >= Clock()))
    others = (Account.is_admin, Account.disabled.is_(None), Account.name != account.name)
    scopes = session.scalars(select(Token.scopes).join(Account, Account.name == Token.user).where(*usable, *others))
    if not any("admin" in held for held in scopes.all()) and not session.scalar(
        select(exists().where(Account.is_person, *others))
    ):
        raise Conflict(f"{account.name} is the server's last admin. Make another first.", code="last_admin")


def note_roles_changed(session: Session, names: Iterable[str]) -> None:
    """Call it with any change to `Member` or `PendingMember`, and whenever an account loses a right."""
    for name in sorted(set(names)):
        session.execute(update(Account).where(Account.name == name).values(revision=secrets.token_hex(8)))


def widen(session: Session, account: Account, scopes: Collection[str], projects: Collection[str] | None) -> None:
    """Give a name that is not a person what a token of these scopes and projects needs."""
    before = _server_wide(account)
    role, names = role_for(scopes), sorted(set(projects or ()))
    for name in names:  # It may be being made or purged, which takes this lock before the account's row.
        lock(session, f"project {name}")
    account.runs_workers |= "work" in scopes or "admin" in scopes
    if projects is None and role == "admin":
        account.is_admin = True
    elif projects is None:
        account.everywhere = wider(account.everywhere, role)
    if changes := audit.differences(before, _server_wide(account)):
        audit.also(session, "edit_user", audit.Target("user", account.name), **changes)
    for name in names:
        row: Member | PendingMember
        if pk := session.scalar(select(Project.pk).where(Project.name == name)):
            row = session.get(Member, (account.name, pk)) or Member(project_pk=pk, created=now(session))
        else:
            row = session.get(PendingMember, (account.name, name)) or PendingMember(project=name)
        record_role(session, account.name, name, row.role, wider(row.role, role))
        row.user, row.role = account.name, wider(row.role, role)
        session.add(row)
    note_roles_changed(session, [account.name] if projects else [])


def _server_wide(account: Account) -> dict[str, object]:
    return {right: getattr(account, right) for right in ("is_admin", "everywhere", "runs_workers")}


def record_role(session: Session, user: str, project: Project | str, before: str | None, after: str) -> None:
    """It is an entry of its own, so that a project's admins see it also when a token or an invitation gave it."""
    if before != after:
        audit.also(session, "set_member", audit.Target("user", user), project, role=audit.Change(before, after))


def rights_of(session: Session, name: str) -> Rights:
    account = find(session, name)
    if account is None or account.disabled is not None:
        return Rights()
    held = select(Project.name, Member.role).join(Member).where(Member.user == name)
    pending = select(PendingMember.project, PendingMember.role).where(PendingMember.user == name)
    roles = dict(session.execute(union_all(held, pending)).all())
    return Rights(account.is_admin, account.everywhere, account.runs_workers, roles)


def rights_in(session: Session, name: str, project: Project) -> Rights:
    """As `rights_of`, but without their other projects."""
    role = select(Member.role).where(Member.user == name, Member.project_pk == project.pk).scalar_subquery()
    query = select(Account.is_admin, Account.everywhere, Account.runs_workers, role)
    if found := session.execute(query.where(Account.name == name, Account.disabled.is_(None))).first():
        return Rights(found[0], found[1], found[2], {project.name: found[3]} if found[3] else {})
    return Rights()


def acting_for(session: Session, name: str, scopes: Iterable[str] = ("admin",)) -> Principal:
    """For what the server does in a user's name, with the rights that they have now."""
    return Principal("", name, frozenset(scopes), rights_of(session, name))
