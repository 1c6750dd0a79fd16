"""Ends the attempts whose leases have expired or that have fallen silent, by the database's clock alone."""

from sqlalchemy import func, select, tuple_, update
from sqlalchemy.orm import Session

from epochal.protocol.runs import FinishAttempt
from epochal_server.db import Clock, Database, lock, now
from epochal_server.lifecycle import attempts, nodes
from epochal_server.models import NEWEST_ATTEMPT, Allocation, Attempt, Run, Uptime
from epochal_server.projects import lookup


def extend_leases(session: Session, lease: float) -> None:
    """After downtime nobody could renew, so every attempt gets one full lease."""
    lock(session, "uptime")
    expires = now(session) + lease
    # A locked one is being renewed, by a transaction that renews many and could deadlock with this one.
    key = (Allocation.run_pk, Allocation.attempt, Allocation.node)
    free = select(*key).where(Allocation.lease_expires < expires).with_for_update(skip_locked=True).correlate(None)
    session.execute(update(Allocation).where(tuple_(*key).in_(free)).values(lease_expires=expires))
    session.merge(Uptime(pk=1, seen=now(session), since=now(session)))


def expire_leases(db: Database, lease: float) -> None:
    with db.write() as session:
        lock(session, "uptime")
        moment = now(session)
        uptime = session.get_one(Uptime, 1)
        if moment - uptime.seen > lease / 3:
            extend_leases(session, lease)
        uptime.seen = moment

    def end(session: Session, run: Run) -> None:
        nodes.expire(session, run, attempts.get(session, run, run.attempt), moment)

    lookup.for_each(db, Run.pk.in_(select(Allocation.run_pk).where(Allocation.lease_expires < moment)), end)


def give_up_silent(db: Database, seconds: float) -> None:
    """MLflow's client sends no heartbeats, so only silence shows that its script was killed.

    A run that has shown longer pauses gets three times the longest.
    """
    silent = select(Run.pk).join(Attempt, NEWEST_ATTEMPT).where(Attempt.state == "running", ~Attempt.leased)
    since, heard = Clock() - seconds, func.coalesce(Run.written, Attempt.last_seen)
    silent = silent.where(since > heard, Attempt.last_seen < since, heard + 3 * Run.longest_silence < Clock())
    lookup.for_each(db, Run.pk.in_(silent.correlate(None)), _end_silent)


def _end_silent(session: Session, run: Run) -> None:
    attempt = attempts.get(session, run, run.attempt)
    error = "It has logged nothing for a long time, and may have been killed. Its next metric revives it."
    attempts.end(session, run, attempt, FinishAttempt(outcome="interrupted", cause=attempts.SILENT, error=error))
    attempt.ended = run.ended = max(attempt.last_seen, run.written or 0)


def revive_silent(session: Session, run: Run) -> None:
    if run.status == "lost" and (attempt := attempts.current(session, run)) and attempt.cause == attempts.SILENT:
        run.longest_silence = max(run.longest_silence, now(session) - (attempt.ended or now(session)))
        if attempt.state == "expired":
            attempts.revive(session, run, attempt)
        else:  # It has been in the trash since.
            attempts.start(session, run, None)
