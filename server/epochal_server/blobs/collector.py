"""Deletes the blobs that nothing uses.

Rows go first, in a transaction that lists their keys as garbage, and the bytes after. A crash in between leaves
the list, which the next round works off.
"""

from sqlalchemy import delete, exists, insert, select

from epochal_server.blobs import service
from epochal_server.blobs.store import FolderStore
from epochal_server.blobs.tables import Blob, Fileset, FilesetBlob, Garbage
from epochal_server.database import Database, batches, now


def collect(db: Database, store: FolderStore) -> None:
    with db.read() as session:
        is_due = (Fileset.expires <= now(session), Fileset.held_until <= now(session))
        due = session.execute(select(Fileset.id, Fileset.project_pk).where(*is_due).limit(1000)).all()

    for fileset_id, project_pk in due:
        with db.write() as session:
            service.lock_project(session, project_pk)
            used = session.scalars(select(FilesetBlob.blob_pk).where(FilesetBlob.fileset_id == fileset_id)).all()
            session.execute(delete(Fileset).where(Fileset.id == fileset_id, *is_due))
            for some in batches(used):
                unused = delete(Blob).where(Blob.pk.in_(some), ~exists().where(FilesetBlob.blob_pk == Blob.pk))
                if keys := session.scalars(unused.returning(Blob.key)).all():
                    session.execute(insert(Garbage), [{"key": key} for key in keys])

    with db.read() as session:
        garbage = session.scalars(select(Garbage.key)).all()
    for keys in batches(garbage):
        for key in keys:
            store.delete(key)
        with db.write() as session:
            session.execute(delete(Garbage).where(Garbage.key.in_(keys)))
