"""Runs and attempts as the API shows them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from epochal.protocol import runs as wire
from epochal_server.jobs import waiting
from epochal_server.jobs.tables import Job
from epochal_server.runs.tables import Attempt, Run
from epochal_server.scalars import reads
from epochal_server.scalars.points import Summary
from epochal_server.workers.tables import Worker

_COPIED = (
    "id", "name", "owner", "status", "attempt", "config", "tags", "group", "notes", "policy", "created", "ended",
    "warnings", "cancel_requested",
)  # fmt: skip


def one(session: Session, run: Run) -> wire.Run:
    return many(session, [run], {run.pk: reads.exact_summary(session, run)})[0]


def started(session: Session, run: Run, attempt: int, lease: float) -> wire.StartedRun:
    fields: dict[str, Any] = dict(many(session, [run])[0], attempt=attempt)
    return wire.StartedRun(**fields, lease_seconds=lease, overrides=run.overrides)


def many(
    session: Session, runs: Sequence[Run], summaries: Mapping[int, Mapping[str, Summary]] | None = None
) -> list[wire.Run]:
    pks = [run.pk for run in runs]
    summaries = summaries or reads.folded_summaries(session, pks)
    attempts: dict[int, list[Attempt]] = {pk: [] for pk in pks}
    for attempt in session.scalars(select(Attempt).where(Attempt.run_pk.in_(pks)).order_by(Attempt.number)):
        attempts[attempt.run_pk].append(attempt)
    jobs = {}
    if job_pks := [run.pk for run in runs if run.is_job]:
        jobs = {job.run_pk: job for job in session.scalars(select(Job).where(Job.run_pk.in_(job_pks)))}
    reasons = waiting.reasons(session, [(run, jobs.get(run.pk)) for run in runs if run.status == "queued"])
    return [_run(run, attempts[run.pk], jobs.get(run.pk), summaries[run.pk], reasons.get(run.pk)) for run in runs]


def _run(
    run: Run, attempts: Sequence[Attempt], job: Job | None, summary: Mapping[str, Summary], reason: str | None
) -> wire.Run:
    fields: dict[str, Any] = {name: getattr(run, name) for name in _COPIED}
    for name in ("cause", "exit_code", "error", "host", "commit"):
        fields[name] = getattr(attempts[-1], name) if attempts else None
    source = {"run": run.forked_run, "checkpoint": run.forked_checkpoint, "step": run.forked_step}
    fields.update(
        project=run.project.name,
        summary={name: _summary(summary[name]) for name in sorted(summary)},
        duration=sum(attempt.duration for attempt in attempts),
        dropped=sum(attempt.dropped for attempt in attempts),
        waiting=reason,
        job=job and job_spec(job),
        forked_from=source if run.forked_run else None,
    )
    return wire.Run.model_validate(fields)


def _summary(summary: Summary) -> dict[str, Any]:
    low, high = (math.nan if value is None else value for value in (summary.min, summary.max))
    return {"last": summary.last, "min": low, "max": high, "count": summary.count, "last_step": summary.last_step}


def job_spec(job: Job) -> wire.Job:
    copied = {name: getattr(job, name) for name in wire.Job.model_fields if name not in ("code", "secrets")}
    return wire.Job(**copied, code=job.code_id, secrets=sorted(job.secrets))


def attempts_of(session: Session, run: Run) -> list[wire.Attempt]:
    query = select(Attempt, Worker.name).outerjoin(Worker).where(Attempt.run_pk == run.pk).order_by(Attempt.number)
    return [
        wire.Attempt(**{f: getattr(attempt, f) for f in wire.Attempt.model_fields if f != "worker"}, worker=worker)
        for attempt, worker in session.execute(query.options(undefer(Attempt.environment)))
    ]
