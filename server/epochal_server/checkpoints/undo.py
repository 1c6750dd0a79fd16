"""What a person's action prunes keeps its files for a day, unless the store needs the room."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.blobs import filesets
from epochal_server.blobs.store import Store
from epochal_server.db import Database, now
from epochal_server.models import SAVE_ORDER, Checkpoint, Run
from epochal_server.projects import lookup

SECONDS = 24 * 3600


def restorable(session: Session, run: Run) -> Sequence[Checkpoint]:
    query = select(Checkpoint).where(Checkpoint.run_pk == run.pk, Checkpoint.state == "pruned")
    return session.scalars(query.where(Checkpoint.restorable_until > now(session)).order_by(*SAVE_ORDER)).all()


def bring_back(session: Session, checkpoint: Checkpoint) -> bool:
    """Returns False if it is too late."""
    has_time = (checkpoint.restorable_until or 0) > now(session)
    if not has_time or not filesets.set_expiry(session, checkpoint.fileset_id, None):
        return False
    checkpoint.state, checkpoint.pruned_at, checkpoint.pruned_why = "kept", None, None
    return True


def make_room(db: Database, store: Store) -> None:
    """Give up the oldest checkpoint that could be brought back. Only one, since that may free enough room."""
    if not store.needs_room():
        return
    with db.read() as session:
        waiting = select(Checkpoint).where(Checkpoint.restorable_until > now(session), Checkpoint.state == "pruned")
        oldest = session.scalar(waiting.order_by(Checkpoint.restorable_until, *SAVE_ORDER).limit(1))
    if oldest is None:
        return
    with db.write() as session:
        lookup.find_locked(session, Run.pk == oldest.run_pk)
        if (checkpoint := session.get(Checkpoint, oldest.id)) and checkpoint.state == "pruned":
            checkpoint.restorable_until = None
            filesets.set_expiry(session, checkpoint.fileset_id, now(session))


def discard(session: Session, checkpoint: Checkpoint, why: str) -> None:
    """Leave only a record of the checkpoint, and let the collector have its files once nobody may ask for them."""
    moment, was_committed = now(session), checkpoint.state != "pending"
    checkpoint.state, checkpoint.kept_by, checkpoint.resting = "pruned", [], None
    checkpoint.pruned_at, checkpoint.pruned_why = moment, why
    if (checkpoint.restorable_until or 0) <= moment:
        checkpoint.restorable_until, checkpoint.results = None, {}
    filesets.set_expiry(session, checkpoint.fileset_id, checkpoint.restorable_until or moment)
    if not was_committed:  # Its list may have gaps, or name blobs that its author never had.
        checkpoint.fileset_id = None
