"""Which workers a job has failed on, and setting aside one whose failures other workers do not share."""

from collections import Counter

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from epochal_server.db import notify, now
from epochal_server.models import Allocation, Attempt, Job, Run, Worker
from epochal_server.projects import events

STRIKES = 3
STRIKES_AMONG_FLAKY = 8
"""While jobs of the same projects fail on other workers too, a few in a row on one are chance."""
_FLAKY_SECONDS = 24 * 3600
_STRIKING = ("exit_code", "signal", "setup", "stalled")
_AVOIDED = (*_STRIKING, "out_of_memory", "lease_expired", "worker_died", "worker_disk", "unreachable")
"""A small host, or one that was away, is worth avoiding but is not broken."""


def note_end(session: Session, run: Run, job: Job, attempt: Attempt) -> None:
    """A worker with a scheduler stands for many hosts, so it is never blamed."""
    if attempt.cause in _AVOIDED and not attempt.allocations[0].scheduler:
        suspects = _suspects(attempt)
        failure = {"time": now(session), "cause": attempt.cause if len(suspects) == 1 else None}
        culprits = {str(own.worker_id): failure for own in suspects}
        job.blamed = {key: old for key, old in (job.blamed or {}).items() if key not in culprits} | culprits
    elif attempt.cause == "diverged":  # A rollback goes on with other settings.
        job.blamed = None
    elif attempt.outcome == "finished" and job.blamed:
        team = {own.worker_id for own in attempt.allocations}
        for worker_id, failure in sorted(job.blamed.items()):
            if worker_id not in team and failure["cause"] in _STRIKING:
                _strike(session, run, worker_id, failure)
        job.blamed = None


def _suspects(attempt: Attempt) -> list[Allocation]:
    """Of several nodes, the first that ended as the attempt did. A stall holds up all of them alike."""
    if len(attempt.allocations) == 1 or attempt.cause == "stalled":
        return attempt.allocations
    alike = [own for own in attempt.allocations if own.ending and own.ending["cause"] == attempt.cause]
    return sorted(alike, key=lambda own: own.ended or 0)[:1]


def _strike(session: Session, run: Run, worker_id: str, failure: dict[str, object]) -> None:
    worker = session.get_one(Worker, worker_id, with_for_update={"key_share": True}, populate_existing=True)
    if worker.set_aside:
        return
    strikes = [old for old in worker.strikes if old["run"] != run.id]
    strikes.append({"run": run.id, "project": run.project.name, **failure})
    worker.strikes = sorted(strikes, key=lambda strike: strike["time"])[-STRIKES_AMONG_FLAKY:]

    finished = select(func.max(Attempt.ended)).select_from(Attempt).join(Allocation)
    last_good = session.scalar(finished.where(Allocation.worker_id == worker_id, Attempt.outcome == "finished"))
    in_a_row = [strike for strike in worker.strikes if strike["time"] > max(last_good or 0, worker.cleared)]
    others = select(Worker.strikes).where(Worker.id != worker_id, Worker.set_aside.is_(None))
    since = now(session) - _FLAKY_SECONDS
    flaky = {one["project"] for theirs in session.scalars(others) for one in theirs if one["time"] > since}
    are_flaky = any(one["project"] in flaky for one in in_a_row)
    if len(in_a_row) < (STRIKES_AMONG_FLAKY if are_flaky else STRIKES):
        return
    causes = ", ".join(cause for cause, _ in Counter(strike["cause"] for strike in in_a_row).most_common())
    worker.strikes = in_a_row
    worker.set_aside = f"{len(in_a_row)} jobs in a row failed on it ({causes}) and then finished on other workers"
    events.record(session, run, "host_set_aside", host=worker.host, worker=worker.name, reason=worker.set_aside)


def clear(session: Session, worker: Worker) -> None:
    worker.set_aside, worker.strikes, worker.cleared = None, [], now(session)
    notify(session)
