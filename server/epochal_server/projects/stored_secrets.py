"""Setting, listing and deleting the secrets of a user, or with `project` those of a project."""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol import stored_secrets as wire
from epochal.protocol.base import suggest
from epochal_server import audit
from epochal_server.auth.access import Principal, require, require_own_secrets
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import Project, StoredSecret
from epochal_server.projects import projects


def describe(session: Session, who: Principal, project: str | None) -> list[wire.Secret]:
    if project is None:
        require_own_secrets(who)
    else:
        require(who, "submit", project=project)
    home = None if project is None else projects.get(session, who, project)
    rows = session.scalars(select(StoredSecret).where(_held(who, home)))
    return [row.as_reply(wire.Secret, project=project) for row in sorted(rows, key=lambda row: row.name)]


def put(session: Session, who: Principal, project: str | None, name: str, value: str) -> wire.Secret:
    home = None
    if project is None:
        require_own_secrets(who)
    else:
        who, home = projects.enter(session, who, project, "admin")
    row = _lock(session, who, home, name)
    audit.note(session, audit.Target("secret", name), home, replaced=True if row else None)
    if row and (row.value, row.updated_by) == (value, who.user):
        audit.skip(session)
    if row is None:
        count = session.scalar(select(func.count()).select_from(StoredSecret).where(_held(who, home))) or 0
        if count >= limits.STORED_SECRETS:
            raise Conflict(f"{_holder(who, home)} has {count} secrets, which is the most. Delete one first.")
        row = StoredSecret(name=name, user=None if home else who.user, project_pk=home and home.pk)
    row.value, row.updated, row.updated_by = value, now(session), who.user
    session.add(row)
    return row.as_reply(wire.Secret, project=project)


def remove(session: Session, who: Principal, project: str | None, name: str) -> None:
    if project is None:
        require_own_secrets(who)
    else:
        require(who, "admin", project=project)
    home = None if project is None else projects.get(session, who, project)
    if (row := _lock(session, who, home, name)) is None:
        hint = suggest(name, session.scalars(select(StoredSecret.name).where(_held(who, home))))
        raise NotFound(f"{_holder(who, home)} has no secret {name}. {hint}", field="name")
    audit.note(session, audit.Target("secret", name), home)
    session.delete(row)


def _held(who: Principal, home: Project | None) -> ColumnElement[bool]:
    return StoredSecret.project_pk == home.pk if home else StoredSecret.user == who.user


def _holder(who: Principal, home: Project | None) -> str:
    return f"The project {home.name}" if home else f"The user {who.user}"


def _lock(session: Session, who: Principal, home: Project | None, name: str) -> StoredSecret | None:
    lock(session, f"secrets of project {home.pk}" if home else f"secrets of user {who.user}")
    return session.scalar(select(StoredSecret).where(_held(who, home), StoredSecret.name == name))
