"""Ends the attempts whose leases have expired, by the database's clock alone."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from epochal.protocol.runs import FinishAttempt
from epochal_server.database import Database, lock, now
from epochal_server.runs import attempts, lookup
from epochal_server.runs.tables import Attempt, Run, Uptime


def extend_all(session: Session, lease: float) -> None:
    """After downtime nobody could renew, so every attempt gets one full lease."""
    lock(session, "uptime")
    expires = now(session) + lease
    session.execute(update(Attempt).where(Attempt.lease_expires < expires).values(lease_expires=expires))
    session.merge(Uptime(pk=1, seen=now(session)))


def reap(db: Database, lease: float) -> bool:
    """Returns whether any lease had expired."""
    with db.write() as session:
        lock(session, "uptime")
        moment = now(session)
        uptime = session.get_one(Uptime, 1)
        if moment - uptime.seen > lease / 3:
            extend_all(session, lease)
        uptime.seen = moment
        expired = session.scalars(select(Attempt.run_pk).where(Attempt.lease_expires < moment)).all()

    report = FinishAttempt(outcome="interrupted", cause=attempts.LEASE_EXPIRED, error="Its heartbeats stopped.")
    for run_pk in expired:
        with db.write() as session:
            run = lookup.find_locked(session, Run.pk == run_pk)
            attempt = run and attempts.current(session, run)
            if run and attempt and attempt.lease_expires is not None and attempt.lease_expires < moment:
                attempts.end(session, run, attempt, report)
    return bool(expired)
