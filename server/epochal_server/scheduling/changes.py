"""Changing a job: while it is queued, as it is resumed, or in a rerun."""

from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import settings
from epochal.protocol.jobs import JobChanges, RerunJob, UpdateRun, check_shares
from epochal.protocol.secrets import mask_config
from epochal_server import audit
from epochal_server.auth.access import Principal, require
from epochal_server.blobs import filesets
from epochal_server.errors import Conflict, Invalid
from epochal_server.lifecycle import (
    artifact_inputs,
    attempts,
    chains,
    copies,
    inputs,
    job_secrets,
    predecessors,
    rollbacks,
    runs,
)
from epochal_server.lifecycle.job_secrets import without
from epochal_server.models import Job, Run, Sweep, Trial
from epochal_server.placement import recipes
from epochal_server.projects import lookup
from epochal_server.scheduling import snapshots

_ORDERING = {"priority", "queue"}
"""What a job can change without being another job to a host that has started it."""
_AUDITED = {"priority", "queue", "gpus", "nodes"}
"""Of the other changes, which may hold config values or secrets, the audit log has only the names."""
_SCHEDULING = _ORDERING | {
    *("gpus", "nodes", "retries", "timeout", "grace", "preemptible", "stall", "on_nan", "rollbacks", "after")
}
"""What an admin can change in a job that holds its owner's secrets, since none of it decides what runs."""


def rerun(session: Session, who: Principal, run_id: str, request: RerunJob) -> Run:
    source = lookup.lock(session, who, run_id, "read")
    require(who, "submit", project=source.project.name)
    audit.note(session, source=source.id)
    original = _job_of(session, source)
    base = original.submitted  # It starts over, so with the settings from before any rollback.
    changes = copies.config_changes(source, request.config, request.spellings)
    # The rest of the source's config is its script's, which the new code may set otherwise.
    config = settings.as_config(runs.merged_config(base["overrides"] if base else source.overrides, changes))
    run = copies.create(session, who, source, request.name or _rerun_name(session, source), config)
    copies.inherit(session, who, source, run, changes, request.spellings, _variables(original, request).gone, base)
    run.script_policy = None
    if request.policy:
        given = request.policy.layer()
        run.job_policy = (run.job_policy or {}) | given
        run.edited_policy = {key: rule for key, rule in (run.edited_policy or {}).items() if key not in given} or None
    if "group" in request.model_fields_set:
        run.group = request.group
    tags = request.tags if "tags" in request.model_fields_set else _own_tags(session, source)
    runs.describe(session, run, run.config, tags)
    job = session.get_one(Job, run.pk)
    try:
        settings.fill_command(job.command or (), run.overrides)
    except ValueError as error:
        raise Invalid("config", str(error)) from None
    _apply(session, run, job, _differences(session, who, run, job, request), request)
    after, given = chains.as_started(session, source)
    after = request.after if "after" in request.model_fields_set else after
    chains.link(session, who, run, after, without(given, request.unset) | request.inputs)
    attempts.move(session, run, "queued")
    return run


def resume(session: Session, who: Principal, run: Run, request: JobChanges, lease: float) -> Run:
    runs.check_ended(run)
    if request.asks_for_any:
        job = _job_of(session, run)
        changes, links = _differences(session, who, run, job, request), _relinked(session, who, run, job, request)
        _guard_secrets(who, run, job, request, {*changes, *links})
        _apply(session, run, job, changes, request)
        given = links.get("inputs", artifact_inputs.exact(job.inputs) if request.inputs else None)
        chains.link(session, who, run, links.get("after"), given, anew=request.inputs)
    return runs.resume(session, run, lease)


def update(session: Session, who: Principal, run: Run, request: UpdateRun) -> None:
    """What is already so is no change, so that a repeat succeeds even once the job has started."""
    runs.edit(session, run, request)
    if not request.asks_for_any:
        return
    require(who, "submit", project=run.project.name)
    job = _job_of(session, run)
    changes, links = _differences(session, who, run, job, request), _relinked(session, who, run, job, request)
    _guard_secrets(who, run, job, request, {*changes, *links})
    if not changes and not links:
        return
    attempt = attempts.current(session, run)
    again = f"`epochal resume {run.id}` takes the same changes"
    if run.status != "queued":
        how = f"Cancel it first: {again}" if run.status == "running" else again
        raise Conflict(f"Run {run.id} is {run.status}, and only a queued job can be changed. {how}.", field="status")
    if attempt and attempt.state != "ended" and (scheduler := attempt.allocations[0].scheduler):
        raise Conflict(f"{scheduler} has run {run.id} already. Cancel it first: {again}.", field="status")
    _apply(session, run, job, changes, request)
    if links or not _ORDERING.issuperset(changes):
        job.blamed = None
        attempts.retire(session, run)  # An attempt that fell silent must not come back as what the job was.
        chains.link(session, who, run, links.get("after"), links.get("inputs"))
    attempts.review(session, run)


def _job_of(session: Session, run: Run) -> Job:
    if job := session.get(Job, run.pk):
        return job
    raise Conflict(
        f"Run {run.id} is not a job: a script started it by itself, so it has no stored code, queue or resources."
        " Queue that script with `epochal submit`.",
        code="not_a_job",
    )


class _Variables(NamedTuple):
    env: dict[str, str]
    secrets: job_secrets.Asked
    gone: set[str]


def _variables(job: Job, request: JobChanges) -> _Variables:
    env = copies.without_masks(request.env, mask_config(job.env), "env")
    secrets = copies.without_masks(request.secrets, {}, "secrets")
    # A secret wins over a variable of the same name, so one that is given takes the place of either.
    return _Variables(env, secrets, {*request.unset, *env, *secrets})


def _guard_secrets(who: Principal, run: Run, job: Job, request: JobChanges, changed: set[str]) -> None:
    """A variable counts even if it is as before, or the answer would confirm a guess."""
    gone = _variables(job, request).gone
    if gone or request.inputs or changed - _SCHEDULING:
        job_secrets.require_to_alter(who, run, job, run.overrides, gone)


def _differences(session: Session, who: Principal, run: Run, job: Job, request: JobChanges) -> dict[str, Any]:
    """The job's new values, by column."""
    wanted = {name: getattr(request, name) for name in Job.SPEC if name in request.model_fields_set}
    env, secrets, gone = _variables(job, request)
    wanted["env"] = without(job.env, gone) | env
    wanted |= job_secrets.changed(session, who, run, job, secrets, gone)
    if request.code:
        wanted["code_id"] = request.code
    return {name: value for name, value in wanted.items() if value != getattr(job, name)}


def _relinked(session: Session, who: Principal, run: Run, job: Job, request: JobChanges) -> dict[str, Any]:
    """The job's new `after` and `inputs`, with runs by id, where they differ."""
    may_come = bool(request.after or job.after)
    named = {
        path: inputs.name(session, who, run.project, path, ref, may_come).ref for path, ref in request.inputs.items()
    }
    links: dict[str, Any] = {}
    if (given := without(job.inputs, request.unset) | named) != job.inputs:
        links["inputs"] = artifact_inputs.exact(given)
    if "after" in request.model_fields_set:
        found = [predecessors.find(session, who, run.project.name, word, "after") for word in request.after]
        ids = list(dict.fromkeys(other.id for other in found))
        # A job that has started awaits none of those that it lists, and they may have been resumed since.
        awaited = {other.pk for other in chains.pending(session, job)}
        if ids != job.after or awaited != {other.pk for other in found if other.status != "finished"}:
            links["after"] = ids
    return links


def _apply(session: Session, run: Run, job: Job, changes: dict[str, Any], request: JobChanges) -> None:
    shown = {name: value for name, value in changes.items() if name in _AUDITED}
    others = sorted(name.removesuffix("_id") for name in changes.keys() - _AUDITED)
    audit.note(session, **audit.differences({name: getattr(job, name) for name in shown}, shown))
    audit.note(session, also_changed=others or None)
    replaced = job.code_id
    if "code_id" in changes:
        if job.recipe and not job.code_id:
            raise Invalid("code", f"the job runs the recipe {job.recipe!r}, which is the worker's, and has no code.")
        snapshots.keep(session, run.project, changes["code_id"])
        job.git = mask_config(request.git.model_dump()) if request.git else None
    for name, value in changes.items():
        setattr(job, name, value)
    try:
        check_shares(job.gpus, job.nodes)
    except ValueError as error:
        raise Invalid("gpus", f"{error}.") from None
    if "rollback_set" in changes:
        rollbacks.check(session, run, job)
    if job.recipe and "nodes" in changes:
        recipes.check(session, job.recipe, run.overrides, job.nodes)
    if "code_id" in changes:
        session.flush()
        filesets.release(session, run.project_pk, [replaced])


def _rerun_name(session: Session, source: Run) -> str | None:
    """One that no other run has, since commands find runs by name."""
    if source.name == source.id:
        return None
    stem = f"{source.name.partition('-rerun')[0][:240]}-rerun"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if session.scalar(select(Run.pk).where(Run.name == name).limit(1)) is None)


def _own_tags(session: Session, run: Run) -> list[str]:
    """The rerun of a trial is not one of its sweep's."""
    sweep = session.scalar(select(Sweep).join(Trial).where(Trial.run_pk == run.pk))
    return [tag for tag in run.tags if not sweep or tag != sweep.tag]
