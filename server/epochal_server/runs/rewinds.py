"""Restoring a checkpoint supersedes what earlier attempts logged and saved after it."""

from sqlalchemy import or_, select, tuple_, update
from sqlalchemy.orm import Session

from epochal_server.checkpoints import enforcement, places, selectors
from epochal_server.checkpoints.tables import SAVE_ORDER, Checkpoint
from epochal_server.errors import NotFound
from epochal_server.media import service as media
from epochal_server.runs.tables import Attempt, Run
from epochal_server.scalars import history
from epochal_server.scalars.points import Place, Rewind

START = Place(0, 0)


def recorded(session: Session, run: Run, up_to_attempt: int) -> list[Rewind]:
    query = select(Attempt.number, Attempt.rewound_attempt, Attempt.rewound_position).where(
        Attempt.run_pk == run.pk, Attempt.number <= up_to_attempt
    )
    return [Rewind(by, Place(to, position or 0)) for by, to, position in session.execute(query) if to is not None]


def locate(session: Session, run: Run, restored: str | None) -> tuple[Place, Checkpoint | None] | None:
    """Where restoring takes the run back to, if anywhere.

    `restored` is a checkpoint's id or key, or None if there was nothing to restore.
    """
    if restored is None:
        # A script that was offline could not know of the run's checkpoints. Its ignorance must not discard them.
        return None if selectors.restorable(session, run) else (START, None)
    if restored == run.forked_checkpoint:
        return START, session.get(Checkpoint, restored)
    named = select(Checkpoint).where(or_(Checkpoint.id == restored, Checkpoint.key == restored))
    if checkpoint := session.scalar(named.where(Checkpoint.run_pk == run.pk)):
        return places.place_of(session, checkpoint), checkpoint
    if run.continues_attempt and (checkpoint := session.scalar(named.join(Run).where(Run.id == run.forked_run))):
        return START, checkpoint
    raise NotFound(f"Run {run.id} has no checkpoint {restored!r} to rewind to.", field="checkpoint")


def rewind(session: Session, run: Run, attempt: Attempt, restored: str | None) -> None:
    if (found := locate(session, run, restored)) is None:
        return
    place, checkpoint = found
    if checkpoint:
        attempt.restored_step = checkpoint.step
        if checkpoint.run_pk == run.pk:
            checkpoint.awaits_restore = False

    earlier = [r.to for r in recorded(session, run, attempt.number) if r.by == attempt.number]
    if attempt.number > 1 and place.attempt < attempt.number and not any(to <= place for to in earlier):
        attempt.rewound_attempt, attempt.rewound_position = place
        history.rewind(session, run, recorded(session, run, attempt.number), place)
        media.rewind(session, run, Rewind(attempt.number, place))
        later = (tuple_(*SAVE_ORDER) > tuple(place), Checkpoint.attempt < attempt.number)
        session.execute(update(Checkpoint).where(Checkpoint.run_pk == run.pk, *later).values(superseded=True))
    enforcement.enforce(session, run)
