"""Which of a run's checkpoints are from before its divergence."""

from typing import NamedTuple

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from epochal_server.models import SAVE_ORDER, Checkpoint, Job, Place, Run
from epochal_server.scalars import nonfinite, streaks

_MOST = 20


class Divergence(NamedTuple):
    attempt: int
    """The one in which it was found."""
    begins: list[int]
    """The place of the first bad point or checkpoint."""
    step: int | None
    time: float
    reason: str
    is_open: bool
    """The job acts on it, and has yet to go back."""
    is_undone: bool = False
    """The job has gone back."""


def divergence_of(run: Run) -> Divergence | None:
    return Divergence(**run.divergence) if run.divergence else None


def is_undone(run: Run, attempt: int) -> bool:
    """Whether the run has been rolled back from this attempt. A host that was lost may yet deliver more of it."""
    found = divergence_of(run)
    return bool(found and found.is_undone and found.attempt == attempt)


def before(session: Session, run: Run, place: Place) -> list[Checkpoint]:
    """The last few healthy ones that a script can resume from, the newest first."""
    query = select(Checkpoint).where(
        *(Checkpoint.run_pk == run.pk, Checkpoint.state == "kept", ~Checkpoint.superseded, ~Checkpoint.diverged),
        *(Checkpoint.export.is_not(True), tuple_(*SAVE_ORDER) < tuple(place)),
    )
    return list(session.scalars(query.order_by(*(column.desc() for column in SAVE_ORDER)).limit(_MOST)))


def needed(session: Session, run: Run) -> set[str]:
    """What a rollback would restore. It is held from a loss's first bad value on, while later saves look healthy."""
    found, places = divergence_of(run), set()
    if found and found.is_open and found.attempt == run.attempt:
        places = {Place(*found.begins)}
    elif run.watched and run.is_job and session.get_one(Job, run.pk).on_nan != "continue":
        known = nonfinite.of(run)
        places = {Place(known[name].attempt, known[name].position) for name in streaks.candidates(known)}
    choices = [before(session, run, place) for place in places]
    return {c.id for healthy in choices for c in healthy if c.step == healthy[0].step}
