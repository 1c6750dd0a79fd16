"""Restoring a checkpoint supersedes what earlier attempts logged and saved after it."""

from sqlalchemy import or_, select, tuple_, update
from sqlalchemy.orm import Session

from epochal_server.checkpoints import enforcement, places, selectors
from epochal_server.checkpoints.tables import SAVE_ORDER, Checkpoint
from epochal_server.errors import NotFound
from epochal_server.runs.tables import Attempt, Run
from epochal_server.scalars import history
from epochal_server.scalars.points import Place, Rewind

START = Place(0, 0)


def recorded(session: Session, run: Run, up_to_attempt: int) -> list[Rewind]:
    query = select(Attempt.number, Attempt.rewound_attempt, Attempt.rewound_position).where(
        Attempt.run_pk == run.pk, Attempt.number <= up_to_attempt
    )
    return [Rewind(by, Place(to, position or 0)) for by, to, position in session.execute(query) if to is not None]


def rewind(session: Session, run: Run, attempt: Attempt, restored: str | None) -> None:
    """`restored` is a checkpoint's id or key, or None if there was nothing to restore."""
    of_run = Checkpoint.run_pk == run.pk
    place = START
    if restored is None:
        if selectors.restorable(session, run):
            return  # A script that was offline could not know of these. Its ignorance must not discard them.
    elif restored == run.forked_checkpoint:
        attempt.restored_step = run.forked_step
    else:
        named = or_(Checkpoint.id == restored, Checkpoint.key == restored)
        checkpoint = session.scalar(select(Checkpoint).where(of_run, named))
        if checkpoint is None:
            raise NotFound(f"Run {run.id} has no checkpoint {restored!r} to rewind to.", field="checkpoint")
        place = places.place_of(session, checkpoint)
        attempt.restored_step = checkpoint.step

    earlier = [r.to for r in recorded(session, run, attempt.number) if r.by == attempt.number]
    if attempt.number > 1 and place.attempt < attempt.number and not any(to <= place for to in earlier):
        attempt.rewound_attempt, attempt.rewound_position = place
        history.rewind(session, run, recorded(session, run, attempt.number), place)
        later = (tuple_(*SAVE_ORDER) > tuple(place), Checkpoint.attempt < attempt.number)
        session.execute(update(Checkpoint).where(of_run, *later).values(superseded=True))
    session.execute(update(Checkpoint).where(of_run, Checkpoint.awaits_restore).values(awaits_restore=False))
    enforcement.enforce(session, run)
