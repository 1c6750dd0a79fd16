"""Gives a request its entry, in the first of its transactions that changes a row.

A route need do nothing for this. `note` says more than its path does, and `record` is for a change that is not simply
what its route is named for. Neither may be given a secret, a config value or a webhook's address.
"""

import getpass
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, event, select
from sqlalchemy.orm import Session, SessionTransaction

from epochal_server.audit.actions import is_automatic
from epochal_server.audit.entries import Draft, Target
from epochal_server.db import is_writing
from epochal_server.models import AuditEntry, Project, Run


@dataclass(slots=True)
class Origin:
    """The request being served. Its scope gains the route and the caller as they become known."""

    scope: MutableMapping[str, Any]
    committed: list[AuditEntry] = field(default_factory=list)

    @property
    def action(self) -> str:
        return getattr(self.scope.get("route"), "name", "none")

    @property
    def actor(self) -> dict[str, str | None]:
        who = self.scope.get("state", {}).get("who")
        client = self.scope.get("client")
        caller = {"user": who.user, "token_id": who.token_id, "job": who.run_id} if who else {}
        return {"user": None, "token_id": None, "job": None, "address": client[0] if client else None} | caller


origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


@dataclass
class _Watch:
    """A transaction that will give its request an entry, if it changes a row."""

    origin: Origin
    draft: Draft = field(default_factory=Draft)
    has_written: bool = False

    def see(self, _connection: object, cursor: Any, _sql: str, _values: object, context: Any, _many: bool) -> None:
        if context.isinsert or context.isupdate or context.isdelete:
            # SQLite counts the rows of a statement with RETURNING only once they are fetched.
            self.has_written |= cursor.rowcount != 0 or cursor.description is not None


def note(
    session: Session,
    target: Target | Run | Project | None = None,
    project: Project | str | int | None = None,
    **facts: object,
) -> None:
    """Add to the request's entry, if it gets one. If it is given `Change`s and none differs, it gets none."""
    if watch := _watch(session):
        watch.draft.add(session, target, project, facts)


def skip(session: Session) -> None:
    """The transaction only repeats an earlier one, or keeps house, and so gets no entry."""
    _watch(session)
    session.info["audit"] = None


def record(
    session: Session,
    action: str,
    target: Target | Run | Project | None = None,
    project: Project | str | int | None = None,
    *,
    by: str | None = None,
    **facts: object,
) -> None:
    """Write an entry now, in place of the automatic one. `by` names a user who has no token yet."""
    skip(session)
    also(session, action, target, project, by=by, **facts)


def also(
    session: Session,
    action: str,
    target: Target | Run | Project | None = None,
    project: Project | str | int | None = None,
    *,
    by: str | None = None,
    **facts: object,
) -> None:
    """Like `record`, beside the automatic entry."""
    draft = Draft()
    draft.add(session, target, project, facts)
    _write(session, draft, action, {"user": by} if by else {})


def _write(session: Session, draft: Draft, action: str, actor: Mapping[str, str | None]) -> None:
    if (request := origin.get()) is None:
        with suppress(KeyError, OSError):  # A container's user may have no name.
            draft.details["unix_user"] = getpass.getuser()
    entry = draft.as_entry(session, action, **{**(request.actor if request else {}), **actor})
    session.add(entry)
    session.info.setdefault("audit entries", []).append(entry)


def _watch(session: Session) -> _Watch | None:
    session.connection()
    watch: _Watch | None = session.info.get("audit")
    return watch


@event.listens_for(Session, "after_begin")
def _begin(session: Session, _transaction: SessionTransaction, connection: Connection) -> None:
    request = origin.get()
    if request is None or request.committed or "audit" in session.info or not is_writing(session):
        return
    # What a stranger can cause must be bounded, so a route that takes no token gets only what it records itself.
    if is_automatic(request.scope["method"], request.action) and request.actor["user"]:
        watch = session.info["audit"] = _Watch(request, _from_path(connection, request.scope.get("path_params", {})))
        event.listen(connection, "after_cursor_execute", watch.see)


def _from_path(connection: Connection, path: Mapping[str, Any]) -> Draft:
    """This is read first, while what the request may purge is still there."""
    draft = Draft()
    if not all(str(value).isprintable() for value in path.values()):
        return draft
    for parameter, value in path.items():
        draft.target = Target(parameter.removesuffix("_id"), value)
    if run_id := path.get("run_id"):
        run = select(Run.name, Project.name, Project.pk).join(Project).where(Run.id == run_id)
        name, draft.project, draft.project_pk = connection.execute(run).first() or (None, None, None)
        draft.target = Target("run", run_id, name)
    elif project := path.get("project"):
        draft.project, draft.project_pk = project, connection.scalar(select(Project.pk).where(Project.name == project))
    return draft


@event.listens_for(Session, "before_commit")
def _finish(session: Session) -> None:
    watch: _Watch | None = session.info.get("audit")
    if watch is None or session.in_nested_transaction():
        return
    session.flush()
    draft = watch.draft
    if watch.has_written and (draft.changes or not draft.has_compared):
        if draft.project and draft.project_pk is None:  # The request may have made it.
            draft.add(session, None, draft.project, {})
        _write(session, draft, watch.origin.action, {})


@event.listens_for(Session, "after_commit")
def _tell(session: Session) -> None:
    if "audit entries" in session.info and not session.in_nested_transaction() and (request := origin.get()):
        request.committed += session.info.pop("audit entries")


@event.listens_for(Session, "after_transaction_end")
def _forget(session: Session, transaction: SessionTransaction) -> None:
    """A dry run rolls back, and its session then commits nothing."""
    if transaction.parent is None:
        session.info.pop("audit", None)
        session.info.pop("audit entries", None)
