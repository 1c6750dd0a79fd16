"""Runs and attempts as the API shows them.

A list of runs is the dashboard's most frequent request, so these are built from plain rows as plain JSON values, with
no ORM object or model for each. A test holds them to `epochal.protocol.runs.Run`.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, selectinload, undefer

from epochal.protocol import runs as wire
from epochal.protocol.jobs import whole_if_so
from epochal.protocol.policy import merge_policies
from epochal.protocol.secrets import mask_command, mask_config
from epochal_server.checkpoints import checkpoint_replies
from epochal_server.db import raw_rows
from epochal_server.db.sealed import unreadable
from epochal_server.errors import KeyMissing
from epochal_server.lifecycle import chains, originals
from epochal_server.models import (
    DURATION_COLUMNS,
    Allocation,
    Attempt,
    Checkpoint,
    Input,
    Job,
    Project,
    Run,
    Worker,
    duration_of,
)
from epochal_server.placement import waiting
from epochal_server.placement.queues import needs_of
from epochal_server.scalars import reads
from epochal_server.search import results

View = dict[str, Any]

_PKS: Any = bindparam("pks", expanding=True)
_COPIED = (
    *("id", "name", "color", "owner", "group", "tags", "notes", "config"),
    *("status", "attempt", "cancel_requested", "warnings", "results", "derived", "definitions"),
)
_RUNS = (
    select(
        *(getattr(Run, name) for name in _COPIED),
        *(Run.pk, Run.is_job, Run.created, Run.ended, Run.forked_run, Run.forked_checkpoint, Run.forked_step),
        *(Project.name, Project.policy, Run.script_policy, Run.job_policy, Run.edited_policy),
    )
    .join(Project)
    .where(Run.pk.in_(_PKS))
)
_OF_NEWEST = (Attempt.cause, Attempt.exit_code, Attempt.error, Allocation.host, Attempt.commit)
_LATEST = [column.key for column in _OF_NEWEST]
_ATTEMPTS = (
    select(Attempt.run_pk, Attempt.dropped, *_OF_NEWEST, *DURATION_COLUMNS)
    .join(Attempt.allocations.and_(Allocation.node == 0))
    .where(Attempt.run_pk.in_(_PKS))
    .order_by(Attempt.run_pk, Attempt.number)
)
_BEFORE_ANY_ATTEMPT = {"duration": 0.0, "dropped": 0, "job": None, **dict.fromkeys(_LATEST)}


def exact(session: Session, run: Run) -> View:
    """Its summary covers every point that has been acknowledged."""
    view = many(session, [run.pk], {run.pk: reads.exact_summary(session, run)})[0]
    return view | {"results": results.derive(session, run) | run.results} if results.may_trail(session, run) else view


def one(session: Session, run: Run) -> wire.Run:
    return wire.Run.model_validate(exact(session, run))


def started(session: Session, run: Run, attempt: int, lease: float) -> wire.StartedRun:
    if secret := unreadable(run.overrides, run.spellings):
        raise KeyMissing(f"Run {run.id} has a secret among its settings, and cannot start", secret.key_id)
    extra = {"attempt": attempt, "lease_seconds": lease, "overrides": run.overrides, "spellings": run.spellings}
    view = many(session, [run.pk])[0]
    view["config"] = originals.config_of(run)
    if run.divergence and run.divergence.get("is_undone"):
        view["diverged"] = {key: run.divergence[key] for key in ("attempt", "time")}
    found = {i["path"]: session.get(Checkpoint, i["checkpoint"]) for i in view["inputs"] if i["checkpoint"]}
    described = {path: checkpoint_replies.one(session, c) for path, c in found.items() if c}
    return wire.StartedRun.model_validate(view | extra | {"input_checkpoints": described})


def many(session: Session, pks: Sequence[int], summaries: Mapping[int, reads.Shown] | None = None) -> list[View]:
    session.flush()
    connection = session.connection()
    summaries = summaries or reads.folded_summaries(session, pks)
    views: dict[int, View] = {}
    job_pks = []
    policies: dict[str, Any] = {}
    for row in connection.execute(_RUNS, {"pks": pks}).all():
        pk, is_job, created, ended, source, checkpoint, step, project, *layers = row[len(_COPIED) :]
        if (policy := repr(layers)) not in policies:
            merged = merge_policies(*layers)
            policies[policy] = merged and merged.model_dump()
        views[pk] = view = dict(zip(_COPIED, row, strict=False), **_BEFORE_ANY_ATTEMPT)
        view.update(
            project=project,
            warnings=[message for messages in view["warnings"].values() for message in messages],
            policy=policies[policy],
            created=datetime.fromtimestamp(created, timezone.utc),
            ended=ended and datetime.fromtimestamp(ended, timezone.utc),
            forked_from=source and {"run": source, "checkpoint": checkpoint, "step": step},
            summary=summaries[pk],
            results=view.pop("derived") | view["results"],
            inputs=[],
            waiting=waiting.by_hand(project, view["id"]) if view["status"] == "queued" else None,
        )
        job_pks += [pk] * is_job

    for pk, dropped, *rest in raw_rows(session, _ATTEMPTS, pks=pks):
        view = views[pk]
        view["dropped"] += dropped
        view["duration"] += duration_of(*rest[len(_LATEST) :])
        view.update(zip(_LATEST, rest, strict=False))

    jobs = {job.run_pk: job for job in session.scalars(select(Job).where(Job.run_pk.in_(job_pks)))} if job_pks else {}
    for pk, job in jobs.items():
        views[pk]["job"] = job_spec(job).model_dump() | {
            "command": job.command and mask_command(job.command),
            "env": mask_config(job.env),
            "rollback_set": mask_config(job.rollback_set),
        }
        views[pk].update(job.refusal or {})
    if blocked := chains.why_waiting(session, jobs.values()):
        needs = {pk: needs_of(jobs[pk], views[pk]["project"], views[pk]["owner"]) for pk in blocked}
        further = waiting.of_blocked(session, needs)
        for pk, reason in blocked.items():
            views[pk]["waiting"] = f"{reason} {further[pk]}" if pk in further else reason
    if reading := [pk for pk, job in jobs.items() if job.inputs]:
        for used in session.scalars(select(Input).where(Input.run_pk.in_(reading)).order_by(Input.number)):
            views[used.run_pk]["inputs"].append(_input(used))
    queued = [pk for pk, job in jobs.items() if views[pk]["status"] == "queued" and not job.waits_for]
    for pk, reason in waiting.of_jobs(session, queued).items() if queued else ():
        views[pk]["waiting"] = reason
    return [views[pk] for pk in pks]


def _input(used: Input) -> View:
    checkpoint, step = (used.checkpoint_id, used.step) if used.attempt else (None, None)
    return used.as_reply(wire.Input, run=used.source_id, checkpoint=checkpoint, step=step).model_dump()


def job_spec(job: Job) -> wire.Job:
    names = sorted(job.secrets | job.stored_secrets)
    return job.as_reply(wire.Job, code=job.code_id, gpus=whole_if_so(job.gpus), secrets=names)


def attempts_of(session: Session, run: Run) -> list[wire.Attempt]:
    workers = select(Worker.id, Worker.name).join(Allocation).where(Allocation.run_pk == run.pk).distinct()
    names: dict[str | None, str] = {row.id: row.name for row in session.execute(workers)}

    def node(allocation: Allocation) -> wire.Node:
        ending = {key: (allocation.ending or {}).get(key) for key in ("outcome", "cause", "exit_code")}
        return allocation.as_reply(wire.Node, worker=names.get(allocation.worker_id), **ending)

    query = select(Attempt).where(Attempt.run_pk == run.pk).order_by(Attempt.number)
    found = session.scalars(
        query.options(undefer(Attempt.environment), undefer(Attempt.packages), selectinload(Attempt.allocations))
    )
    described = ((attempt, list(map(node, attempt.allocations))) for attempt in found)
    return [
        attempt.as_reply(wire.Attempt, worker=nodes[0].worker, nodes=nodes, code=attempt.code_id)
        for attempt, nodes in described
    ]
