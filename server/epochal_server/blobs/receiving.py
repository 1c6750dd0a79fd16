"""Taking in the blobs that were declared."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from epochal_server.auth.access import Principal, require_to_store
from epochal_server.blobs import filesets
from epochal_server.blobs.store import READ_BYTES, Incoming, Store, scratch_file, writing
from epochal_server.db import Database
from epochal_server.errors import Conflict, Invalid
from epochal_server.models import Blob, FilesetBlob, Project

_OPEN_FILES = 8


class Expected(NamedTuple):
    pk: int
    project_pk: int
    sha256: str
    size: int
    key: str
    stored: bool


def undeclared(sha256: str) -> Conflict:
    return Conflict(
        f"No checkpoint or snapshot in this project lists blob {sha256}. Declare it first, then upload.",
        field="sha256",
        code="undeclared",
    )


def expected(session: Session, who: Principal, project: str, hashes: Sequence[str]) -> list[Expected]:
    require_to_store(who, project)
    query = select(Blob.pk, Blob.project_pk, Blob.sha256, Blob.size, Blob.key, Blob.stored).join(Project)
    rows = session.execute(query.where(Project.name == project, Blob.sha256.in_(hashes)))
    found = {row.sha256: Expected(*row) for row in rows}
    if unknown := [sha256 for sha256 in hashes if sha256 not in found]:
        raise undeclared(unknown[0])
    return [found[sha256] for sha256 in hashes]


def credit(session: Session, who: Principal, blob_pks: Collection[int]) -> None:
    """They have shown that they have these bytes."""
    owed = update(FilesetBlob).where(FilesetBlob.blob_pk.in_(blob_pks), FilesetBlob.owed, filesets.declared_by(who))
    session.connection().execute(owed.values(owed=False))


def accept(db: Database, store: Store, who: Principal, arrivals: Sequence[tuple[Expected, Incoming]]) -> None:
    """Store blobs of one project, and mark them in one transaction."""
    for blob, incoming in arrivals:
        if (incoming.sha256, incoming.size) != (blob.sha256, blob.size):
            raise Invalid(
                "sha256",
                f"the {incoming.size} bytes received hash to {incoming.sha256}, but {blob.size} bytes with the hash"
                f" {blob.sha256} were declared. Nothing was stored; upload the right bytes.",
            )
    store.put([(blob.key, incoming) for blob, incoming in arrivals])
    blobs = [blob for blob, _ in arrivals]
    with db.write() as session:
        if len(blobs) > 1:  # Or two transactions could each hold a row that the other waits for.
            filesets.lock_project(session, blobs[0].project_pk)
        query = update(Blob).where(Blob.pk.in_([b.pk for b in blobs]), Blob.key.in_([b.key for b in blobs]))
        marked = set(session.connection().scalars(query.values(stored=True).returning(Blob.pk)))
        # The others were collected meanwhile, or uploaded straight to the store under another key.
        late = [blob for blob in blobs if blob.pk not in marked]
        others = select(Blob.sha256, Blob.pk).where(Blob.project_pk == blobs[0].project_pk, Blob.stored)
        there = dict(session.execute(others.where(Blob.sha256.in_([b.sha256 for b in late]))).all()) if late else {}
        credit(session, who, [*marked, *there.values()])
    for blob in late:
        store.delete(blob.key)
    if collected := [blob for blob in late if blob.sha256 not in there]:
        raise undeclared(collected[0].sha256)


class Upload:
    """Cuts the body of a request into its blobs. Bytes past the end count towards the last, which is then refused."""

    def __init__(self, store: Store, blobs: Sequence[Expected]) -> None:
        self._store, self._blobs = store, blobs
        self._arrivals: list[tuple[Expected, Incoming]] = []
        # Each blob needs a file of its own. A crowd of requests with many would use up the server's descriptors.
        self._body = scratch_file() if len(blobs) > _OPEN_FILES else None

    def write(self, pieces: Iterable[bytes]) -> None:
        if self._body is None:
            self._cut(pieces)
            return
        with writing():
            for piece in pieces:
                self._body.write(piece)

    def _cut(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            data = memoryview(piece)
            while data:
                blob, incoming = self._arrivals[-1] if self._arrivals else self._begin_next()
                room = len(data) if len(self._arrivals) == len(self._blobs) else blob.size - incoming.size
                incoming.write(data[:room])
                if data := data[room:]:
                    self._begin_next()

    def finish(self, db: Database, who: Principal) -> None:
        with closing(self):
            if self._body:
                with writing():
                    self._body.seek(0)
                self._cut(iter(partial(self._body.read, READ_BYTES), b""))
            if len(self._arrivals) < len(self._blobs):
                self._begin_next()  # It has no bytes, and so is refused.
            accept(db, self._store, who, self._arrivals)

    def close(self) -> None:
        if self._body:
            with suppress(OSError):
                self._body.close()
        while self._arrivals:
            self._arrivals.pop()[1].close()

    def _begin_next(self) -> tuple[Expected, Incoming]:
        if self._arrivals:
            self._arrivals[-1][1].set_aside()
        blob = self._blobs[len(self._arrivals)]
        self._arrivals.append((blob, self._store.receive(blob.size)))
        return self._arrivals[-1]
