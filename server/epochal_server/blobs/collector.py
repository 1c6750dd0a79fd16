"""Deletes the blobs that nothing uses.

Rows go first, in a transaction that lists their keys as garbage, and the bytes after. A crash in between leaves
the list, which the next round works off.
"""

import secrets
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import ColumnElement, delete, exists, insert, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from epochal_server.blobs import filesets
from epochal_server.blobs.store import Store, project_of
from epochal_server.db import Database, batches, now, unless_disk_is_full
from epochal_server.models import Blob, CollectorPause, DirectUpload, Fileset, FilesetBlob, Garbage

_PAUSE_SECONDS = 120
# A large checkpoint goes in many short transactions, between which other writers get their turn.
_ROWS = 2000
_BREATH_SECONDS = 0.005


def collect(db: Database, store: Store) -> None:
    with db.read() as session:
        due = session.execute(select(Fileset.id, Fileset.project_pk).where(_is_due(session)).limit(1000)).all()
        has_ended_uploads = session.scalar(select(exists().where(DirectUpload.expires <= now(session))))

    for fileset_id, project_pk in due:
        while _take_some(db, fileset_id, project_pk):
            time.sleep(_BREATH_SECONDS)
    while has_ended_uploads and _end_uploads(db):
        time.sleep(_BREATH_SECONDS)

    with db.read() as session:
        # A pause that begins after this snapshot belongs to a backup that cannot see these blobs' rows either.
        is_paused = exists().where(CollectorPause.expires > now(session))
        garbage = session.scalars(select(Garbage.key).where(~is_paused, Garbage.after <= now(session))).all()
    for keys in batches(garbage):
        for key in keys:
            store.delete(key)
        with db.write() as session:
            session.execute(delete(Garbage).where(Garbage.key.in_(keys)))


def _is_due(session: Session) -> ColumnElement[bool]:
    return (Fileset.expires <= now(session)) & (Fileset.held_until <= now(session))


def _take_some(db: Database, fileset_id: str, project_pk: int) -> bool:
    """Returns whether any of the fileset is left."""
    with db.write() as session:
        filesets.lock_project(session, project_pk)
        taking = update(Fileset).where(Fileset.id == fileset_id, _is_due(session)).values(expires=filesets.TAKEN)
        if session.connection().scalar(taking.returning(Fileset.id)) is None:
            return False
        own = FilesetBlob.fileset_id == fileset_id
        used = session.scalars(select(FilesetBlob.blob_pk).where(own).limit(_ROWS)).all()
        session.connection().execute(delete(FilesetBlob).where(own, FilesetBlob.blob_pk.in_(used)))
        unused = (Blob.pk.in_(used), ~exists().where(FilesetBlob.blob_pk == Blob.pk))
        keys = set(session.scalars(select(DirectUpload.key).join(Blob).where(*unused)))
        keys.update(session.connection().scalars(delete(Blob).where(*unused).returning(Blob.key)))
        discard(session, keys)
        if len(used) < _ROWS:
            session.execute(delete(Fileset).where(Fileset.id == fileset_id))
        return len(used) == _ROWS


def _end_uploads(db: Database) -> bool:
    """Whatever a link's key holds by now, it is a blob or garbage. Returns whether more may have ended."""
    with db.write() as session:
        ended = select(DirectUpload.key).where(DirectUpload.expires <= now(session)).order_by(DirectUpload.expires)
        if not (keys := session.scalars(ended.limit(_ROWS)).all()):
            return False
        project_pk = project_of(keys[0])
        filesets.lock_project(session, project_pk)
        keys = [key for key in keys if project_of(key) == project_pk]
        in_use = select(DirectUpload.key).join(Blob).where(DirectUpload.key.in_(keys), Blob.key == DirectUpload.key)
        discard(session, set(keys).difference(session.scalars(in_use)))
        session.connection().execute(delete(DirectUpload).where(DirectUpload.key.in_(keys)))
        return True


def discard(session: Session, keys: Collection[str]) -> None:
    """Have these keys deleted from the store. Their project must be locked."""
    for some in batches(list(keys)):
        if new := set(some).difference(session.scalars(select(Garbage.key).where(Garbage.key.in_(some)))):
            session.connection().execute(insert(Garbage), [{"key": key} for key in new])


@contextmanager
def paused(db: Database) -> Iterator[None]:
    """Keep every server from deleting bytes. If this process is killed, the pause runs out by itself."""
    pause_id, done = secrets.token_hex(8), threading.Event()

    def renew() -> None:
        with db.write() as session:
            session.execute(delete(CollectorPause).where(CollectorPause.expires < now(session)))
            session.merge(CollectorPause(id=pause_id, expires=now(session) + _PAUSE_SECONDS))

    def keep_renewing() -> None:
        while not done.wait(_PAUSE_SECONDS / 10):
            with suppress(OperationalError):
                renew()

    with unless_disk_is_full():  # Then no server can delete a blob's row either.
        renew()
    thread = threading.Thread(target=keep_renewing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(OperationalError), db.write() as session:
            session.execute(delete(CollectorPause).where(CollectorPause.id == pause_id))
