"""Which webhooks may hear of a run."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.auth import Scope
from epochal_server.auth import tokens
from epochal_server.auth.access import Principal
from epochal_server.models import Run, Webhook

SCOPES: tuple[Scope, ...] = ("read", "log", "submit")
"""Each lets a user read their own runs."""


def readers(session: Session, users: Iterable[str | None]) -> dict[str, list[Principal]]:
    """The ways in which each of the users can read their runs now. One who has none is left out."""
    found: dict[str, list[Principal]] = {}
    for who in tokens.held_by(session, {user for user in users if user is not None}):
        if not who.ceiling.isdisjoint(SCOPES):
            found.setdefault(who.user, []).append(who)
    return found


def may_hear(webhook: Webhook, project: str, valid: dict[str, list[Principal]]) -> bool:
    """A user's reaches a project only if the token that made it did, and one of their tokens still does."""
    if webhook.project not in (None, project) or (webhook.projects is not None and project not in webhook.projects):
        return False
    return webhook.owner is None or any(who.has(*SCOPES, project=project) for who in valid.get(webhook.owner, ()))


class Audience:
    """The server's webhooks, and those of the runs' owners. Other users' are never read."""

    def __init__(self, session: Session, runs: Iterable[Run]) -> None:
        self._by_owner: dict[str | None, list[Webhook]] = defaultdict(list)
        owners = {run.owner for run in runs}
        for webhook in session.scalars(select(Webhook).where(Webhook.owner.is_(None) | Webhook.owner.in_(owners))):
            self._by_owner[webhook.owner].append(webhook)
        self._valid = readers(session, self._by_owner)

    def of_server(self, event: str) -> list[Webhook]:
        return [webhook for webhook in self._by_owner[None] if event in webhook.events]

    def of_run(self, event: str, run: Run) -> list[Webhook]:
        candidates = (*self._by_owner[None], *self._by_owner[run.owner])
        return [w for w in candidates if event in w.events and may_hear(w, run.project.name, self._valid)]
