"""Tells the jobs that placement has chosen to yield, and keeps their room for the jobs that they yield to."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from epochal_server.db import Database, lock, notify
from epochal_server.lifecycle import orders
from epochal_server.models import Allocation, Job, Run
from epochal_server.placement import queues
from epochal_server.placement.rules import Cluster
from epochal_server.projects import events, lookup

_RUNNING = select(Allocation.run_pk).where(Allocation.lease_expires > 0, Allocation.scheduler.is_(None))
_IS_DUE = select(exists().where(Job.run_pk.in_(_RUNNING), Job.preemptible) | exists().where(Job.promised > ""))
_WHY = "It yielded to a job of higher priority."
_WHY_FILLER = "It gave back the room that was reserved for a larger job."


def preempt(db: Database) -> None:
    with db.read() as session:
        if not session.scalar(_IS_DUE):
            return
        cluster = queues.load_heads(session)
    if cluster.plan.stopping or _new_promises(cluster):
        with db.write() as session:
            lock(session, "preemption")  # Another server then sees these victims as leaving.
            _carry_out(session, queues.load_heads(session))


def _new_promises(cluster: Cluster) -> dict[int, str | None]:
    firm = {pk: tuple(booking.workers) for pk, booking in cluster.plan.bookings.items() if booking.is_firm}
    changed = (job.pk for job in cluster.jobs if firm.get(job.pk, ()) != job.promised)
    return {pk: " ".join(firm.get(pk, ())) or None for pk in changed}


def _carry_out(session: Session, cluster: Cluster) -> None:
    """All or nothing: if a job has started, ended or been cancelled meanwhile, the next round plans anew."""
    bookings, promises = cluster.plan.bookings, _new_promises(cluster)
    waiters = {job.pk: job for job in cluster.jobs if job.pk in promises or job.pk in bookings}
    expected = {pk: ("queued", job.attempt) for pk, job in waiters.items()}
    expected |= {one.pk: ("running", one.attempt) for booking in bookings.values() for one in booking.victims}
    runs = {}
    for pk in sorted(expected):
        run = lookup.find_locked(session, Run.pk == pk)
        if run is None or run.cancel_requested or (run.status, run.attempt) != expected[pk]:
            return
        if pk in waiters and not queues.is_as_read(session.get_one(Job, pk), waiters[pk]):
            return
        runs[pk] = run

    for pk, promised in promises.items():
        session.get_one(Job, pk).promised = promised
    for pk, booking in bookings.items():
        for victim in booking.victims:
            run, is_filler = runs[victim.pk], victim.rank == booking.job.rank
            if orders.stop(session, run, "preempted", _WHY_FILLER if is_filler else _WHY):
                is_visible = runs[pk].project_pk == run.project_pk  # Its readers may see no other project.
                events.record(session, run, "preempting", by=runs[pk].id if is_visible else None, reserved=is_filler)
    notify(session)
