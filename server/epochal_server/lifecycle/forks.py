"""Forks: new runs that start from another's history."""

from sqlalchemy.orm import Session

from epochal.protocol import checkpoints as wire
from epochal.protocol.runs import ForkRun
from epochal_server import audit
from epochal_server.auth.access import Principal, require
from epochal_server.checkpoints import enforcement, saving, selectors
from epochal_server.errors import Conflict, Invalid
from epochal_server.histograms import copies as histograms
from epochal_server.lifecycle import attempts, chains, copies, ingest, job_secrets, originals, rewinds, runs
from epochal_server.lineage import uses
from epochal_server.media import media
from epochal_server.models import Job, Place, Rewind, Run
from epochal_server.projects import lookup
from epochal_server.scalars import history, places
from epochal_server.search import results


def from_checkpoint(session: Session, who: Principal, run_id: str, request: ForkRun) -> Run:
    source = lookup.lock(session, who, run_id, "read")
    require(who, "submit" if source.is_job else "log", project=source.project.name)
    checkpoint = selectors.select_kept(session, source, request.checkpoint)
    if request.checkpoint == "latest":
        checkpoint = next((c for c in selectors.restorable(session, source) if c.run_pk == source.pk), checkpoint)
    if checkpoint.run_pk != source.pk:
        raise Conflict("That checkpoint belongs to a run that this one starts from or reads. Fork that run instead.")

    changes = copies.config_changes(source, request.config, request.spellings)
    audit.note(session, source=source.id, step=checkpoint.step)
    config = runs.merged_config(source.config, changes)
    fork = _create(session, who, source, request.name or f"{source.name[:240]}-fork", config)
    fork.forked_checkpoint = fork.needs_checkpoint = checkpoint.id
    fork.forked_step, fork.forked_parts = checkpoint.step, request.parts
    asked = copies.without_masks(request.secrets, {}, "secrets")
    copies.inherit(session, who, source, fork, changes, request.spellings, asked)
    if asked:
        _replace_secrets(session, who, fork, asked)
    if fork.is_job:
        chains.link(session, who, fork, *chains.as_started(session, source))
    attempts.move(session, fork, "queued")
    applied = rewinds.recorded(session, source, Place(checkpoint.attempt, checkpoint.position))
    place = places.place_of(session, checkpoint)
    history.copy(session, source, fork, place, checkpoint.step, applied)
    media.copy(session, source, fork, place, checkpoint.step, applied)
    histograms.copy(session, source, fork, place, checkpoint.step, applied)
    results.store(session, fork, checkpoint.results, results.derive(session, fork))
    uses.record(session, fork, checkpoint, "fork", request.checkpoint)
    saving.note_holder(who, source, checkpoint)
    enforcement.enforce(session, source)
    return fork


def from_attempt(session: Session, who: Principal, run_id: str, number: int, unsent: wire.Rewind | None) -> Run:
    """A new home for the unsent records of an attempt that was fenced, of which its rewind may be one."""
    source = lookup.lock(session, who, run_id, "read")
    require(who, "log", project=source.project.name)
    attempt = attempts.get(session, source, number)
    fork = _create(session, who, source, f"{source.name[:230]}-attempt-{number}", source.config)
    applied = rewinds.recorded(session, source, Place(number + 1, 0))
    if unsent and (found := rewinds.locate(session, source, unsent.checkpoint)):
        applied.append(Rewind(found[0], Place(number, attempt.position if unsent.key and attempt.rewinds else 0)))
    place = Place(number, attempt.position)
    history.copy(session, source, fork, place, None, applied)
    media.copy(session, source, fork, place, None, applied)
    histograms.copy(session, source, fork, place, None, applied)
    values = source.results if number == source.attempt else attempt.results
    results.store(session, fork, values, results.derive(session, fork))
    uses.inherit(session, source, fork, number)
    ingest.hand_over_writers(session, source, number, fork)
    return fork


def _replace_secrets(session: Session, who: Principal, fork: Run, asked: job_secrets.Asked) -> None:
    if (job := session.get(Job, fork.pk)) is None:
        raise Invalid("secrets", "only a job is given secrets, and this run is a script's.")
    job.env = job_secrets.without(job.env, asked)
    for column, value in job_secrets.changed(session, who, fork, job, asked, asked).items():
        setattr(job, column, value)


def _create(session: Session, who: Principal, source: Run, name: str, config: dict[str, object]) -> Run:
    fork = copies.create(session, who, source, name, config)
    fork.forked_run = source.id
    originals.pass_on(source, fork)
    fork.definitions, fork.derives = source.definitions, source.derives
    return fork
