"""What a fork and a rerun take over from the run that they are made from."""

import re
from collections.abc import Container
from typing import Any

from sqlalchemy.orm import Session

from epochal.protocol import settings
from epochal.protocol.base import check_config, merge_config
from epochal.protocol.runs import Settings
from epochal.protocol.secrets import MASK
from epochal_server.auth.access import Principal
from epochal_server.errors import Invalid
from epochal_server.lifecycle import job_secrets, runs
from epochal_server.models import Job, Run
from epochal_server.placement import recipes

_MASKED = re.compile(rf"(?<![\w*]){re.escape(MASK)}(?![\w*])")


def create(session: Session, who: Principal, source: Run, name: str | None, config: dict[str, object]) -> Run:
    described = Settings.model_construct(name=name, config=config, tags=source.tags, group=source.group)
    copy = runs.create(session, who, source.project.name, described)
    copy.script_policy = source.script_policy
    copy.job_policy = source.job_policy
    copy.edited_policy = source.edited_policy
    return copy


def without_masks(given: dict[str, Any], shown: dict[str, Any], field: str) -> dict[str, Any]:
    """A value that is sent back masked, as it was `shown`, changes nothing. An edited one has lost its secret."""
    changes = {}
    for key, value in given.items():
        old = shown.get(key)
        if isinstance(value, dict):
            changes[key] = without_masks(value, old if isinstance(old, dict) else {}, f"{field}.{key}")
        elif value == MASK or (value == old and _MASKED.search(repr(old))):
            continue
        elif _MASKED.search(repr(old)) and _MASKED.search(repr(value)):
            raise Invalid(f"{field}.{key}", f"{MASK} stands for a secret. Give the whole value, or leave it as it is.")
        else:
            changes[key] = value
    return changes


def config_changes(source: Run, config: dict[str, Any], spellings: settings.Spellings) -> dict[str, Any]:
    return without_masks(settings.typed(source.config, config, spellings), source.config, "config")


def inherit(
    session: Session,
    who: Principal,
    source: Run,
    copy: Run,
    changes: dict[str, Any],
    spellings: dict[str, str],
    gone: Container[str],
    base: dict[str, Any] | None = None,
) -> None:
    """Give the copy the source's overrides, or those in `base`, with `changes`, and its job if it is one.

    The caller removes or replaces the job's variables and secrets that are `gone`.
    """
    base = base or {"overrides": source.overrides, "spellings": source.spellings}
    inherited, spelled = base["overrides"], base["spellings"]
    job = session.get(Job, source.pk)
    if job:
        job_secrets.require_to_alter(who, source, job, _unchanged(inherited, changes), gone)
    elif who.user != source.owner:
        inherited, spelled = without_secrets(inherited), without_secrets(spelled)
    copy.overrides = check_config(merge_config(inherited, changes))
    command = (job and job.command) or []
    copy.spellings = settings.respell(inherited, spelled, changes, command) | spellings
    if job:
        _copy_job(session, job, copy)


def without_secrets(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: without_secrets(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if isinstance(value, dict) or not job_secrets.holds_secret(key, value)
    }


def _unchanged(config: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _unchanged(value, changes[key]) if key in changes else value
        for key, value in config.items()
        if key not in changes or (isinstance(value, dict) and isinstance(changes[key], dict))
    }


def _copy_job(session: Session, job: Job, copy: Run) -> None:
    if job.recipe:
        recipes.check(session, job.recipe, copy.overrides)
    copy.is_job = True
    spec = {name: getattr(job, name) for name in Job.COPIED}
    session.add(Job(run_pk=copy.pk, code_id=job.code_id, git=job.git, **spec))
