"""Uploads that go straight to the store.

Each link is for a new key, which becomes the blob's once its upload is confirmed. So an object there shows that this
client had the bytes, no link can touch a blob that was stored before, and the collector knows every key that may fill.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from epochal.protocol.files import Link
from epochal_server.auth.access import Principal, require_to_store
from epochal_server.blobs import collector, filesets, receiving
from epochal_server.blobs.store import Signer, new_key
from epochal_server.db import Database, now
from epochal_server.models import Blob, DirectUpload, Project

# A store checks a link's age when the request begins, and a slow one may go on for much longer.
_LINK_LIFETIMES = 6


def link(db: Database, signer: Signer | None, who: Principal, project: str, hashes: Sequence[str]) -> list[Link]:
    require_to_store(who, project)
    if signer is None or not signer.enforces_checksums():
        return []
    with db.write() as session:
        if project_pk := session.scalar(select(Project.pk).where(Project.name == project)):
            filesets.lock_project(session, project_pk)
        blobs = [(b, new_key(b.project_pk, b.sha256)) for b in receiving.expected(session, who, project, hashes)]
        common = {"user": who.user, "expires": now(session) + _LINK_LIFETIMES * signer.seconds}
        session.connection().execute(insert(DirectUpload), [{"key": k, "blob_pk": b.pk, **common} for b, k in blobs])
    return [signer.for_upload(key, blob.sha256, blob.size) for blob, key in blobs]


def confirm(db: Database, signer: Signer | None, who: Principal, project: str, keys: Sequence[str]) -> list[str]:
    """The blobs that are stored now. Only the store's own word counts."""
    require_to_store(who, project)
    if signer is None:
        return []
    with db.read() as session:
        uploads = _uploads(session, who, project, keys)
    verdicts = signer.holds([(upload.key, upload.sha256, upload.size) for upload in uploads])
    arrived = [upload.key for upload, is_there in zip(uploads, verdicts, strict=True) if is_there]
    if not arrived:
        return []
    with db.write() as session:
        filesets.lock_project(session, uploads[0].project_pk)
        # A blob that has this key already and is not stored has been found damaged since.
        sound = [u for u in _uploads(session, who, project, arrived) if u.stored or u.key != u.old_key]
        if new := {upload.pk: upload for upload in sound if not upload.stored}:
            session.execute(update(Blob), [{"pk": pk, "key": u.key, "stored": True} for pk, u in new.items()])
            old_keys = [upload.old_key for upload in new.values()]
            session.execute(update(DirectUpload).where(DirectUpload.key.in_(old_keys)).values(blob_pk=None))
            collector.discard(session, old_keys)
        receiving.credit(session, who, [upload.pk for upload in sound])
    return [upload.sha256 for upload in sound]


def _uploads(session: Session, who: Principal, project: str, keys: Sequence[str]) -> list[Any]:
    blob = (Blob.pk, Blob.project_pk, Blob.sha256, Blob.size, Blob.stored, Blob.key.label("old_key"))
    query = select(DirectUpload.key, *blob).join(Blob, Blob.pk == DirectUpload.blob_pk).join(Project)
    query = query.add_columns(Project.name).where(DirectUpload.key.in_(keys), DirectUpload.user == who.user)
    # Asked for the project, the database would walk all its blobs.
    return [row for row in session.execute(query) if row.name == project]
