"""Ties a job to its predecessors and its inputs, and decides from both whether it may start."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.chains import Reference
from epochal.protocol.runs import Status
from epochal_server.auth.access import Principal
from epochal_server.db import now
from epochal_server.lifecycle import inputs, predecessors
from epochal_server.models import Job, Run


class Refusal(NamedTuple):
    """How a job ends that can never start."""

    status: Status
    cause: str
    error: str


def link(
    session: Session, who: Principal, run: Run, after: Sequence[str] | None, given: Mapping[str, str] | None
) -> None:
    """Set a job's predecessors and its inputs, or with None leave them. Queueing or reviewing the job applies them.

    Call it for any change to what the job runs, since its token may read no more than `who`.
    """
    job = session.get_one(Job, run.pk)
    is_new = run.status == "queued" and not (run.attempt or job.kind or job.waits_for)
    job.reads_project = who.has("read") and (is_new or job.reads_project)
    if after is None:
        pending = [other for _, other in predecessors.unfinished(session, run) if other]
    else:
        pending = [predecessors.find(session, who, run.project.name, word, "after") for word in after]
        predecessors.replace(session, job, pending)
    if given or (given is not None and job.inputs):
        inputs.replace(session, who, run, job, given, pending)
    if (after or given) and not is_new:
        predecessors.refuse_cycle(session, run, "after" if after else "inputs")


def as_started(session: Session, run: Run) -> tuple[list[str], dict[str, str]]:
    """What `link` needs for a job like this one: the predecessors that it still awaits, and the same checkpoints."""
    job = session.get_one(Job, run.pk)
    after = [id_ for id_, _ in predecessors.unfinished(session, run)] if job.after else []
    rows = inputs.of(session, run) if job.inputs else ()
    return after, {r.path: str(Reference(r.source_id, str(r.checkpoint_id))) if r.resolved else r.ref for r in rows}


def assess(session: Session, run: Run, job: Job) -> Refusal | None:
    """Note what a queued job waits for, unless it can never start."""
    waits_for = None
    if pending := predecessors.unfinished(session, run) if job.after else []:
        if error := predecessors.why_hopeless(session, run, pending):
            return Refusal("cancelled", "predecessor", error)
        waits_for = "predecessor"
    elif missing := inputs.why_missing(session, run) if job.inputs else None:
        if not missing.may_come:
            return Refusal("failed", "setup", missing.reason)
        waits_for = "input"
    if job.waits_for and not waits_for:
        job.freed = now(session)
    job.waits_for = waits_for
    return None


def why_waiting(session: Session, run: Run, job: Job) -> str:
    if job.waits_for == "predecessor":
        return predecessors.why_waiting(session, run)
    missing = inputs.why_missing(session, run)
    return f"Waiting for an input. {missing.reason}" if missing else "Its inputs have just come to exist."


def to_review(session: Session) -> list[int]:
    """The waiting jobs that need wait no longer."""
    due = list(session.scalars(select(Job.run_pk).where(Job.waits_for == "predecessor", predecessors.are_decided())))
    for run in session.scalars(select(Run).join(Job).where(Job.waits_for == "input")).all():
        missing = inputs.why_missing(session, run)
        due += [run.pk] * (not missing or not missing.may_come)
    return due
