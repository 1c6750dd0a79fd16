"""Ties a job to its predecessors and its inputs, and decides from both whether it may start."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.chains import Reference
from epochal.protocol.runs import Status
from epochal_server.auth.access import Principal
from epochal_server.db import now
from epochal_server.lifecycle import artifact_inputs, inputs, job_secrets, owners, predecessors, unsealing
from epochal_server.models import Input, Job, Run


class Refusal(NamedTuple):
    """How a job ends that can never start."""

    status: Status
    cause: str
    error: str


def link(
    session: Session,
    who: Principal,
    run: Run,
    after: Sequence[str] | None,
    given: Mapping[str, str] | None,
    anew: Collection[str] = (),
) -> None:
    """Set a job's predecessors and its inputs, or with None leave them. Queueing or reviewing the job applies them.

    Call it for any change to what the job runs, since its token may read no more than `who`.
    The inputs at the paths `anew` are resolved again, if they have come to name something else.
    """
    job = session.get_one(Job, run.pk)
    is_new = run.status == "queued" and not (run.attempt or job.kind or job.waits_for)
    job.reads_project = who.has("read") and (is_new or job.reads_project)
    if after is not None:
        found = [predecessors.find(session, who, run.project.name, word, "after") for word in after]
        predecessors.replace(session, job, found)
    if given is not None and (given or job.inputs):
        inputs.replace(session, who, run, job, given, {other.pk for other in pending(session, job)}, anew)
    if (after or given) and not is_new:
        predecessors.refuse_cycle(session, run, "after" if after else "inputs")


def pending(session: Session, job: Job) -> list[predecessors.Pending]:
    return predecessors.unfinished(session, [job.run_pk])[job.run_pk] if job.after else []


def as_started(session: Session, run: Run) -> tuple[list[str], dict[str, str]]:
    """What `link` needs for a job like this one: the predecessors that it still awaits, and the same inputs."""
    job = session.get_one(Job, run.pk)
    after = [other.id for other in pending(session, job)]
    rows = inputs.of(session, run) if job.inputs else ()
    return after, artifact_inputs.exact({row.path: _as_resolved(row) if row.attempt else row.ref for row in rows})


def _as_resolved(row: Input) -> str:
    if row.artifact:
        return f"{artifact_inputs.ARTIFACT}{row.artifact}:v{row.version}"
    return str(Reference(row.source_id, str(row.checkpoint_id)))


def assess(session: Session, run: Run, job: Job) -> Refusal | None:
    """Note what a queued job waits for, unless it can never start."""
    waits_for = None
    if not owners.may_start(session, run):
        waits_for = owners.WAIT
    elif awaited := pending(session, job):
        if error := predecessors.why_hopeless(awaited, now(session)):
            return Refusal("cancelled", "predecessor", error)
        waits_for = "predecessor"
    elif missing := inputs.why_missing(session, run) if job.inputs else None:
        if not missing.may_come:
            return Refusal("failed", "setup", missing.reason)
        waits_for = "input"
    elif job_secrets.read(session, run, job).lack:
        waits_for = "secret"
    if not waits_for and (lack := unsealing.explain(session, unsealing.lacking(session, run, job))):
        if lack.is_final:
            return Refusal("failed", "setup", lack.reason)
        waits_for = unsealing.WAITS + lack.key_id
    if job.waits_for and not waits_for:
        job.freed = now(session)
    job.waits_for = waits_for
    return None


def why_waiting(session: Session, jobs: Collection[Job]) -> dict[int, str]:
    """For those of the jobs that are not yet free to start."""
    following = [job.run_pk for job in jobs if job.waits_for == "predecessor"]
    awaited = predecessors.unfinished(session, following) if following else {}
    reasons = {pk: predecessors.why_waiting(runs) for pk, runs in awaited.items()}
    for job in (job for job in jobs if job.waits_for == "input"):
        missing = inputs.why_missing(session, session.get_one(Run, job.run_pk))
        reasons[job.run_pk] = f"Waiting for an input. {missing.reason}" if missing else "Its inputs have just come."
    for job in (job for job in jobs if job.waits_for == owners.WAIT):
        reasons[job.run_pk] = owners.why_waiting(session.get_one(Run, job.run_pk))
    for job in jobs:
        if job.waits_for and job.waits_for.startswith(unsealing.WAITS):
            reasons[job.run_pk] = unsealing.why_waiting(job.waits_for.removeprefix(unsealing.WAITS))
    for job in (job for job in jobs if job.waits_for == "secret"):
        lack = job_secrets.read(session, session.get_one(Run, job.run_pk), job).lack
        reasons[job.run_pk] = f"Held for a stored secret. {lack}" if lack else "Its secrets have just been set."
    return reasons


def to_review(session: Session) -> list[int]:
    """The waiting jobs that need wait no longer."""
    due = list(session.scalars(select(Job.run_pk).where(Job.waits_for == "predecessor", predecessors.are_decided())))
    for alike in inputs.waiting_alike(session):
        missing = inputs.why_missing(session, session.get_one(Run, alike[0]))
        due += alike * (not missing or not missing.may_come)
    for alike in job_secrets.waiting_alike(session):
        lack = job_secrets.read(session, session.get_one(Run, alike[0]), session.get_one(Job, alike[0])).lack
        due += alike * (not lack)
    return due + unsealing.to_review(session)
