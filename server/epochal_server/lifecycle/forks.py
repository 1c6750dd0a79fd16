"""Forks: new runs that start from another's history."""

from collections.abc import Callable
from typing import Any

from sqlalchemy.orm import Session

from epochal.protocol import checkpoints as wire
from epochal.protocol import secrets, settings
from epochal.protocol.base import check_config, merge_config
from epochal.protocol.runs import ForkRun, Settings
from epochal.protocol.secrets import MASK
from epochal_server.auth.access import Principal, may_manage, require
from epochal_server.checkpoints import enforcement, saving, selectors
from epochal_server.errors import Conflict, Forbidden
from epochal_server.lifecycle import attempts, chains, ingest, rewinds, runs
from epochal_server.media import media
from epochal_server.models import Job, Place, Rewind, Run
from epochal_server.placement import recipes
from epochal_server.projects import lookup
from epochal_server.scalars import history, places


def from_checkpoint(session: Session, who: Principal, run_id: str, request: ForkRun) -> Run:
    source = lookup.lock(session, who, run_id, "read")
    require(who, "submit" if source.is_job else "log")
    checkpoint = selectors.select_kept(session, source, request.checkpoint)
    if request.checkpoint == "latest":
        checkpoint = next((c for c in selectors.restorable(session, source) if c.run_pk == source.pk), checkpoint)
    if checkpoint.run_pk != source.pk:
        raise Conflict("That checkpoint belongs to a run that this one starts from or reads. Fork that run instead.")

    changes = _without(settings.typed(source.config, request.config, request.spellings), lambda _, value: value == MASK)
    config = runs.merged_config(source.config, changes)
    fork = _create(session, who, source, request.name or f"{source.name[:240]}-fork", config)
    is_trusted = source.is_job or may_manage(who, source)  # A job with secrets is refused below.
    inherited = _without(source.overrides, lambda key, value: not is_trusted and any(secrets.in_config(value, key)))
    fork.overrides = check_config(merge_config(inherited, changes))
    job = session.get(Job, source.pk)
    command = (job and job.command) or []
    fork.spellings = settings.respell(inherited, source.spellings, changes, command) | request.spellings
    fork.forked_checkpoint = fork.needs_checkpoint = checkpoint.id
    fork.forked_step, fork.forked_parts = checkpoint.step, request.parts
    if job:
        _copy_job(session, who, source, job, fork)
    if fork.is_job:
        chains.link(session, who, fork, *chains.as_started(session, source))
    attempts.move(session, fork, "queued")
    applied = rewinds.recorded(session, source, Place(checkpoint.attempt, checkpoint.position))
    place = places.place_of(session, checkpoint)
    history.copy(session, source, fork, place, checkpoint.step, applied)
    media.copy(session, source, fork, place, checkpoint.step, applied)
    saving.note_holder(who, source, checkpoint)
    enforcement.enforce(session, source)
    return fork


def from_attempt(session: Session, who: Principal, run_id: str, number: int, unsent: wire.Rewind | None) -> Run:
    """A new home for the unsent records of an attempt that was fenced, of which its rewind may be one."""
    source = lookup.lock(session, who, run_id, "read")
    require(who, "log")
    attempt = attempts.get(session, source, number)
    fork = _create(session, who, source, f"{source.name[:230]}-attempt-{number}", source.config)
    applied = rewinds.recorded(session, source, Place(number + 1, 0))
    if unsent and (found := rewinds.locate(session, source, unsent.checkpoint)):
        applied.append(Rewind(found[0], Place(number, attempt.position if unsent.key and attempt.rewinds else 0)))
    place = Place(number, attempt.position)
    history.copy(session, source, fork, place, None, applied)
    media.copy(session, source, fork, place, None, applied)
    ingest.hand_over_writers(session, source, number, fork)
    return fork


def _without(config: dict[str, Any], unwanted: Callable[[str, Any], bool]) -> dict[str, Any]:
    return {
        key: _without(value, unwanted) if isinstance(value, dict) else value
        for key, value in config.items()
        if isinstance(value, dict) or not unwanted(key, value)
    }


def _create(session: Session, who: Principal, source: Run, name: str, config: dict[str, object]) -> Run:
    described = Settings.model_construct(name=name, config=config, tags=source.tags, group=source.group)
    fork = runs.create(session, who, source.project.name, described)
    fork.forked_run = source.id
    fork.script_policy = source.script_policy
    fork.job_policy = source.job_policy
    fork.edited_policy = source.edited_policy
    return fork


def _copy_job(session: Session, who: Principal, source: Run, job: Job, fork: Run) -> None:
    in_settings = any(secrets.in_config([source.overrides, job.env]))
    has_secrets = job.secrets or in_settings or any(secrets.in_command(job.command or []))
    if has_secrets and who.user != source.owner and not who.has("admin"):
        raise Forbidden(f"Run {source.id} uses secrets, so only {source.owner} or an admin may fork it.")
    if job.recipe:
        recipes.check(session, job.recipe, fork.overrides)
    fork.is_job = True
    spec = {name: getattr(job, name) for name in Job.SPEC}
    session.add(Job(run_pk=fork.pk, code_id=job.code_id, git=job.git, **spec))
