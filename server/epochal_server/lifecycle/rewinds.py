"""Restoring a checkpoint supersedes what was logged and saved after it."""

from sqlalchemy import or_, select, tuple_, update
from sqlalchemy.orm import Session

from epochal.protocol import checkpoints as wire
from epochal_server.checkpoints import enforcement, selectors
from epochal_server.errors import NotFound
from epochal_server.histograms import history as histograms
from epochal_server.lifecycle import divergence
from epochal_server.media import media
from epochal_server.models import SAVE_ORDER, Attempt, Checkpoint, Place, Rewind, Run
from epochal_server.projects import events
from epochal_server.scalars import history, places

START = Place(0, 0)


def recorded(session: Session, run: Run, before: Place) -> list[Rewind]:
    attempts = session.scalars(select(Attempt).where(Attempt.run_pk == run.pk, Attempt.number <= before.attempt))
    return [applied for attempt in attempts for applied in attempt.applied_rewinds if applied.end < before]


def locate(session: Session, run: Run, restored: str | None) -> tuple[Place, Checkpoint | None] | None:
    """Where restoring takes the run back to, if anywhere.

    `restored` is a checkpoint's id or key, or None if there was nothing to restore.
    """
    restorable = selectors.restorable(session, run)
    if restored is None:
        # A script that was offline could not know of the run's checkpoints. Its ignorance must not discard them.
        return None if restorable else (START, None)
    checkpoint = _named(session, run, restored, restorable)
    if any(later.stage > checkpoint.stage for later in restorable):
        return None  # The script is on its way to the stage that it was in.
    return places.place_of(session, checkpoint) if checkpoint.run_pk == run.pk else START, checkpoint


def _named(session: Session, run: Run, restored: str, restorable: list[Checkpoint]) -> Checkpoint:
    named = select(Checkpoint).where(or_(Checkpoint.id == restored, Checkpoint.key == restored))
    if checkpoint := session.scalar(named.where(Checkpoint.run_pk == run.pk)):
        return checkpoint
    is_inherited = restored == run.forked_checkpoint or any(c.id == restored for c in restorable)
    if is_inherited and (checkpoint := session.get(Checkpoint, restored)):
        return checkpoint
    if run.continues_attempt and (checkpoint := session.scalar(named.join(Run).where(Run.id == run.forked_run))):
        return checkpoint
    raise NotFound(f"Run {run.id} has no checkpoint {restored!r} to rewind to.", field="checkpoint")


def rewind(session: Session, run: Run, attempt: Attempt, request: wire.Rewind, at: float) -> None:
    if request.key and any(key == request.key for key, *_ in attempt.rewinds):
        return
    if (found := locate(session, run, request.checkpoint)) is None:
        return
    place, checkpoint = found
    run.booked = False
    if checkpoint:
        attempt.restored_id, attempt.restored_step = checkpoint.id, checkpoint.step
        events.record(session, run, "restored", at, checkpoint=checkpoint.id, step=checkpoint.step)
        if checkpoint.run_pk == run.pk:
            checkpoint.awaits_restore = False

    # What a script logs before its first restore is no part of the training that is undone.
    goes_back = request.key and checkpoint and (attempt.rewinds or place.attempt == attempt.number)
    applied = Rewind(place, Place(attempt.number, attempt.position if goes_back else 0))
    is_new = not any(known.to <= place and known.end >= applied.end for known in attempt.applied_rewinds)
    if is_new or request.key:
        attempt.rewinds = [*attempt.rewinds, [request.key, applied.end.position, *place]]
    if is_new and max(place, Place(1, 0)) < applied.end:
        places.close(session, run, attempt, attempt.position)
        history.rewind(session, run, recorded(session, run, Place(attempt.number + 1, 0)), place)
        media.rewind(session, run, applied)
        histograms.rewind(session, run, applied)
        divergence.forget_after(run, place)
        later = (tuple_(*SAVE_ORDER) > tuple(place), tuple_(*SAVE_ORDER) <= tuple(applied.end))
        session.execute(update(Checkpoint).where(Checkpoint.run_pk == run.pk, *later).values(superseded=True))
    enforcement.enforce(session, run)
