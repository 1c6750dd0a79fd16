"""What follows a divergence: the job fails, or goes back to a healthy checkpoint with changed settings."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import tuple_, update
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import flag_modified

from epochal.protocol import settings
from epochal.protocol.base import merge_config, suggest
from epochal.protocol.runs import FinishAttempt
from epochal.protocol.secrets import mask_config
from epochal_server.checkpoints import enforcement, sound
from epochal_server.checkpoints.sound import Divergence
from epochal_server.db import now
from epochal_server.errors import Invalid
from epochal_server.lifecycle import divergence, rollback_rules
from epochal_server.models import SAVE_ORDER, Attempt, Checkpoint, Job, Place, Run
from epochal_server.placement import recipes
from epochal_server.projects import events
from epochal_server.scalars import nonfinite
from epochal_server.search import facts

_RECENT = {"last", "no_policy", "fits"}
"""A checkpoint that is kept only for its score may be days old."""


def check(session: Session, run: Run, job: Job) -> None:
    """Refuse a `rollback_set` that is known not to work."""
    config = dict(settings.leaves(settings.as_config(run.overrides)))
    for path, value in settings.leaves(job.rollback_set):
        try:
            is_factor = rollback_rules.factor_of(value) is not None
        except ValueError:
            raise Invalid(f"rollback_set.{path}", "a factor is a number above 0, as in lr=*0.5.") from None
        if is_factor and path in config and not rollback_rules.is_number(config[path]):
            raise Invalid(f"rollback_set.{path}", "a factor needs a setting that is a number. Give the new value.")
    if job.recipe and job.rollback_set:
        values = rollback_rules.changes(job.rollback_set, run.overrides)
        recipes.check_changes(session, job.recipe, merge_config(run.overrides, values), job.rollback_set)


def warn_of_unknown(session: Session, run: Run) -> None:
    """Once the script has said what its config is, and long before a rollback would change nothing."""
    job = session.get(Job, run.pk) if run.is_job else None
    if not job or not job.rollback_set:
        return
    config = dict(settings.leaves(run.config))

    def is_usable(path: str, value: object) -> bool:
        if rollback_rules.factor_of(value):
            return rollback_rules.is_number(config.get(path))
        is_known = any(settings.is_under(key, path) or settings.is_under(path, key) for key in config)
        return is_known or bool(job.recipe) or settings.is_passed(path, job.command or [])

    if job.on_nan != "rollback":
        said = ["--rollback-set does nothing without --on-nan rollback."]
    elif unknown := [
        p[:200] for p, value in settings.leaves(settings.as_config(job.rollback_set)) if not is_usable(p, value)
    ]:
        why = f"the config has no such key, or no number for a factor. {suggest(unknown[0], config)}".strip()
        said = [f"A rollback cannot change {', '.join(unknown[:20])}: {why}"]
    else:
        said = []
    run.warn("rollback settings", said)


def conclude(session: Session, run: Run, attempt: Attempt, report: FinishAttempt) -> FinishAttempt | None:
    """How the attempt ends, if a divergence ends it: `interrupted` if the job is rolled back, and else `failed`."""
    found = divergence.at_the_end(session, run, attempt, report)
    if not found or not found.is_open or run.cancel_requested or report.outcome == "cancelled":
        return None
    job = session.get_one(Job, run.pk)
    newest = next((c.step for c in sound.before(session, run, Place(*found.begins))), None)
    seconds = now(session) - attempt.started
    if job.tries and rollback_rules.has_healed(job.tries[-1]["from_step"], newest, found.step, seconds):
        job.tries = []
    goes_on = job.on_nan == "rollback" and len(job.tries) < job.rollbacks
    error = f"It diverged. {found.reason}"
    if job.on_nan == "rollback" and not goes_on and job.tries:
        error += f" Rolling back did not help. It tried: {'; '.join(map(_in_words, job.tries[-10:]))}."
    if report.outcome == "failed" and report.error:
        error = f"{error}\n{report.error[-4000:]}"
    ending = {"outcome": "interrupted" if goes_on else "failed", "cause": divergence.CAUSE, "error": error}
    return report.model_copy(update=ending)


def _in_words(tried: Mapping[str, Any]) -> str:
    changes = ", ".join(f"{path}={json.dumps(new)}"[:100] for path, (_, new) in [*tried["changes"].items()][:10])
    start = "the start" if tried["step"] is None else f"step {tried['step']}"
    return f"from {start} with {changes or 'no change'}"


def on_resume(session: Session, run: Run, job: Job) -> None:
    """The job has its tries again, and does not go on from what has diverged."""
    job.tries = []
    if run.watched:
        nonfinite.forget_after(run, Place(0, 0))
    go_back(session, run, job)


def go_back(session: Session, run: Run, job: Job) -> None:
    """Leave the next attempt nothing to restore but what came before an open divergence."""
    found = divergence.of_newest_attempt(run)
    if not found or not found.is_open:
        return
    target = _target(sound.before(session, run, Place(*found.begins)), found, job.tries)
    later = [Checkpoint.run_pk == run.pk, tuple_(*SAVE_ORDER) > (tuple(target.place) if target else (0, 0))]
    if target:  # What was saved apart at its step, such as an export, stays with it.
        later.append((Checkpoint.step != target.step) | (tuple_(*SAVE_ORDER) >= tuple(found.begins)))
        target.awaits_restore = True
    elif (base := session.get(Checkpoint, run.forked_checkpoint or "")) and base.state == "kept":
        run.needs_checkpoint, target = base.id, base
    session.execute(update(Checkpoint).where(*later).values(superseded=True, awaits_restore=False))
    run.divergence = found._replace(is_open=False, is_undone=True)._asdict()
    run.warn("divergence", [])
    nonfinite.forget_after(run, Place(0, 0))
    changes = _change_settings(session, run, job) if job.on_nan == "rollback" else {}
    step = target.step if target else None
    details = {"step": step, "from_step": found.step, "changes": changes, "number": len(job.tries) + 1}
    job.tries = [*job.tries, details]
    events.record(session, run, "rolled_back", None, **details)
    enforcement.enforce(session, run)


def _target(healthy: Sequence[Checkpoint], found: Divergence, tries: Sequence[Mapping[str, Any]]) -> Checkpoint | None:
    """The newest, unless it is of the bad step itself or has been tried, and the one before it is at hand."""
    if not healthy:
        return None
    newest = healthy[0]
    if newest.step in (found.step, *(tried["step"] for tried in tries)):
        earlier = (c for c in healthy if c.stage == newest.stage and c.step < newest.step)
        if (previous := next(earlier, None)) and not _RECENT.isdisjoint(previous.kept_by):
            return previous
    return newest


def _change_settings(session: Session, run: Run, job: Job) -> dict[str, list[Any]]:
    """They become overrides, as if the job had been submitted with them. Returns each one's old and new value."""
    old = dict(settings.leaves(run.config))
    warn_of_unknown(session, run)
    if not (changes := rollback_rules.changes(job.rollback_set, run.config)):
        return {}
    job.submitted = job.submitted or {"overrides": run.overrides, "spellings": run.spellings}
    run.spellings = settings.respell(run.overrides, run.spellings, changes, job.command or [])
    run.overrides = merge_config(run.overrides, changes)
    shown = mask_config(settings.as_config(changes))
    run.applied = _without(run.applied, shown)
    run.config = merge_config(run.config, shown)
    for column in ("overrides", "config"):
        flag_modified(run, column)
    facts.index(session, run)
    return {path: [old.get(path), new] for path, new in settings.leaves(shown) if old.get(path) != new}


def _without(config: Mapping[str, Any], gone: Mapping[str, Any]) -> dict[str, Any]:
    left = {key: value for key, value in config.items() if key not in gone}
    for key in config.keys() & gone.keys():
        if (
            isinstance(config[key], dict)
            and isinstance(gone[key], dict)
            and (inner := _without(config[key], gone[key]))
        ):
            left[key] = inner
    return left
