"""How the status of a run and the state of an attempt may change. Pure."""

from epochal.protocol.runs import ENDED, EventKind, Outcome, Status
from epochal_server.models import AttemptState, Job

TRANSITIONS: dict[Status, set[Status]] = {
    "queued": {"running", "finished", "failed", "cancelled"},
    "running": {"queued", "finished", "failed", "cancelled", "lost"},
    "finished": {"queued", "running"},
    "failed": {"queued", "running"},
    "cancelled": {"queued", "running"},
    "lost": {"queued", "running", "cancelled"},
}

ATTEMPT_TRANSITIONS: dict[tuple[AttemptState | None, AttemptState], EventKind | None] = {
    (None, "pending"): "assigned",  # A worker hands it to a scheduler. The run stays queued, with no lease to lose.
    (None, "running"): "started",
    ("pending", "running"): "started",
    ("pending", "ended"): "stopped",
    ("running", "expired"): "stopped",  # It fell silent, and may yet be heard from.
    ("running", "ended"): "stopped",
    ("expired", "running"): "revived",
    ("expired", "ended"): None,  # The run has moved on without it.
}
"""Each with the event that records it."""

MAX_INTERRUPTIONS = 10
"""A job fails after this many in a row with no new checkpoint, since it may be what kills its hosts."""


def status_after(outcome: Outcome, cancel_requested: bool, job: Job | None) -> Status:
    """The job's counts include the attempt that has just ended."""
    if cancel_requested or outcome == "cancelled":
        return "cancelled"
    if outcome == "finished":
        return "finished"
    if outcome == "failed":
        return "queued" if job and job.failures <= job.retries else "failed"
    if job is None:
        return "lost"
    return "queued" if job.interruptions < MAX_INTERRUPTIONS else "failed"


LOST_SECONDS = 3600
"""For so long, jobs go on waiting for a script that is lost. It may only be cut off, or be started again."""


def may_yet_finish(status: Status, ended: float | None, deleted: float | None, now: float) -> bool:
    if status == "lost":
        return deleted is None and now - (ended or 0) < LOST_SECONDS
    return status not in ENDED
