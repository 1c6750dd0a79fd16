"""Refused sign-ins. Anyone can cause them, so only a few an hour are written."""

from collections import Counter
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.audit import recording
from epochal_server.audit.entries import Target
from epochal_server.db import Database, lock, now
from epochal_server.models import AuditEntry

ACTION = "refuse_sign_in"
PER_ADDRESS = 10
PER_HOUR = 100


def refused(db: Database, reason: str, user: str | None = None, **facts: Any) -> None:
    """Call it outside any transaction. `user` is who they were shown to be, never who they claimed to be."""
    if (request := recording.origin.get()) and request.committed:
        return
    with db.read() as session:
        if _room(session) <= 0:  # A flood takes no write lock.
            return
    with db.write() as session:
        lock(session, ACTION)
        if (room := _room(session)) > 0:
            last = "Further refusals within the hour are left out." if room == 1 else None
            recording.record(session, ACTION, Target("user", user) if user else None, reason=reason, note=last, **facts)


def _room(session: Session) -> int:
    request = recording.origin.get()
    recent = select(AuditEntry.address).where(AuditEntry.action == ACTION, AuditEntry.time > now(session) - 3600)
    counts = Counter(session.scalars(recent))
    return min(PER_HOUR - counts.total(), PER_ADDRESS - counts[request.actor["address"] if request else None])
