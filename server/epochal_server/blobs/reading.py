"""Reads files back from their blobs. Only a client that checks for itself gets bytes that were not checked here."""

import hashlib
import io
import logging
import threading
import zipfile
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from sqlalchemy import exists, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.base import suggest
from epochal.protocol.files import ArtifactFileSpec, BlobRef, FileSpec
from epochal_server.blobs import filesets, spans
from epochal_server.blobs.store import Store, verified
from epochal_server.db import Database, batches, now
from epochal_server.errors import Gone, NotFound
from epochal_server.models import Blob, Fileset, FilesetBlob

Stream = Generator[bytes, None, None]
log = logging.getLogger(__name__)


class Downloads:
    """Opens files, and holds them so that no server's collector takes them while they are being read."""

    def __init__(self, db: Database, store: Store, hold_seconds: float) -> None:
        self.db, self.store, self._seconds = db, store, hold_seconds
        self._lock = threading.Lock()
        self._active: Counter[str] = Counter()

    @contextmanager
    def holding(self, fileset_id: str | None, seconds: float = 0) -> Iterator[tuple[Session, Fileset]]:
        """A snapshot in which the files are there, as they will be for a short while or for `seconds`."""
        if fileset_id is not None:
            self._hold([fileset_id], max(seconds, self._seconds))
        with self.db.read() as session:
            fileset = session.scalar(select(Fileset).where(Fileset.id == fileset_id, filesets.IS_WHOLE))
            if fileset is None:
                raise Gone(
                    "These files were pruned or replaced, and are gone. Choose a kept checkpoint, or list them again.",
                    code="pruned",
                )
            yield session, fileset

    def open_blobs(self, fileset_id: str | None, hashes: Sequence[str], seconds: float = 0) -> "Reader":
        """For some of its blobs, whichever files they are in."""
        with self.holding(fileset_id, seconds) as (session, fileset):
            is_own = exists().where(FilesetBlob.fileset_id == fileset.id, FilesetBlob.blob_pk == Blob.pk)
            among = (Blob.project_pk == fileset.project_pk, Blob.sha256.in_(hashes), is_own)
            rows = session.execute(select(Blob.sha256, Blob.key, Blob.size).where(*among)).all()
        blobs = {row.sha256: BlobRef(sha256=row.sha256, size=row.size) for row in rows}
        if unknown := [sha256 for sha256 in hashes if sha256 not in blobs]:
            raise NotFound(f"It has no blob {unknown[0]}. Ask for those that its files list.", field="blobs")
        chosen = [blobs[sha256] for sha256 in hashes]
        file = FileSpec(path="A file", size=sum(blob.size for blob in chosen), blobs=chosen)
        return Reader(self, fileset.id, [file], {row.sha256: row.key for row in rows})

    def open(self, fileset_id: str | None, path: str | None = None) -> "Reader":
        """For all its files, or only the one at `path`."""
        with self.holding(fileset_id) as (session, fileset):
            files = filesets.files_of(session, fileset_id, path)
            if path is not None and not files:
                paths = (spec["path"] for spec in filesets.specs(session, fileset_id, 0, limits.CHECKPOINT_FILES))
                raise NotFound(f"There is no file {path!r}. {suggest(path, paths)}", field="path")
            keys = _keys(session, fileset, [blob for file in files for blob in file.blobs])
        return Reader(self, fileset.id, files, keys)

    def _hold(self, fileset_ids: Sequence[str], seconds: float) -> None:
        """Hold for a short while. Whatever still exists after this call is safe to read."""
        with self.db.read() as session:
            soon = now(session) + seconds
            if not session.scalar(select(exists().where(Fileset.id.in_(fileset_ids), Fileset.held_until < soon))):
                return
        try:
            with self.db.write() as session:
                until = now(session) + 1.2 * seconds  # A little longer, so that the next files need no write.
                sooner = update(Fileset).where(Fileset.id.in_(fileset_ids), Fileset.held_until < until)
                session.execute(sooner.values(held_until=until))
        except OperationalError as error:
            # Reads go on when the disk is full. The collector cannot write then either.
            log.warning("Could not record a download: %s", error.orig)

    @contextmanager
    def renewing(self, fileset_id: str) -> Iterator[None]:
        with self._lock:
            self._active[fileset_id] += 1
        try:
            yield
        finally:
            with self._lock:
                self._active -= Counter([fileset_id])

    @property
    def piece_bytes(self) -> int:
        """Large pieces are cheaper, but each download holds a few."""
        with self._lock:
            return min(max(16 * limits.MIB // max(self._active.total(), 1), 64 * limits.KIB), limits.MIB)

    def renew_holds(self) -> None:
        with self._lock:
            active = list(self._active)
        if active:
            self._hold(active, self._seconds)


def _keys(session: Session, fileset: Fileset, blobs: Sequence[BlobRef]) -> dict[str, str]:
    query = select(Blob.sha256, Blob.key).where(Blob.project_pk == fileset.project_pk)
    return {
        sha256: key
        for some in batches([blob.sha256 for blob in blobs])
        for sha256, key in session.execute(query.where(Blob.sha256.in_(some)))
    }


@dataclass(frozen=True)
class Reader:
    downloads: Downloads
    fileset_id: str
    files: list[FileSpec]
    keys: dict[str, str]

    def stream(self, file: FileSpec, start: int, end: int) -> Stream:
        with self.downloads.renewing(self.fileset_id):
            blobs, keys, offset = file.blobs, self.keys, 0
            while offset < end:
                if not file.blobs:
                    with self.downloads.holding(self.fileset_id) as (session, fileset):
                        span = spans.at(session, fileset.id, file.path, max(start, offset))
                        blobs, keys, offset = span.blobs, _keys(session, fileset, span.blobs), span.offset
                for blob in blobs:
                    if offset < end and offset + blob.size > start:
                        own = max(0, start - offset), end - offset
                        yield from self._read(file, keys[blob.sha256], blob.sha256, *own)
                    offset += blob.size

    def etag(self, file: FileSpec) -> str:
        """Without a checksum it comes from the blobs, or if those are too many to read, from their declaration."""
        names = [blob.sha256 for blob in file.blobs] or [self.fileset_id, file.path]
        return file.sha256 or f"blobs-{hashlib.sha256(' '.join(names).encode()).hexdigest()}"

    def unchecked(self, file: FileSpec, skip: int) -> Stream:
        """A blob that is missing, or not of its size, is passed on as zeros, so that the others keep their places."""
        with self.downloads.renewing(self.fileset_id):
            pieces: list[bytes] = []
            for data in chain.from_iterable(map(self._read_unchecked, file.blobs, chain([skip], repeat(0)))):
                pieces.append(data)
                if sum(map(len, pieces)) >= self.downloads.piece_bytes:
                    yield b"".join(pieces)
                    pieces.clear()
            yield b"".join(pieces)

    def _read_unchecked(self, blob: BlobRef, start: int) -> Stream:
        try:
            source = self.downloads.store.open(self.keys[blob.sha256])
        except FileNotFoundError:
            source = io.BytesIO()
        with source:
            source.seek(start)
            left = blob.size - start
            while size := min(left, self.downloads.piece_bytes):
                data = source.read(size) or bytes(size)
                left -= len(data)
                yield data

    def archive(self, files: Sequence[FileSpec]) -> Stream:
        """An uncompressed zip, made as it is sent."""
        sink = Sink()
        with zipfile.ZipFile(sink, "w") as archive:
            for file in files:
                entry = zipfile.ZipInfo(file.path)
                entry.file_size = file.size
                is_executable = isinstance(file, ArtifactFileSpec) and file.executable
                entry.external_attr = (0o100755 if is_executable else 0o100644) << 16
                with archive.open(entry, "w") as member:
                    for data in self.stream(file, 0, file.size):
                        member.write(data)
                        yield sink.drain()
        yield sink.drain()

    def _read(self, file: FileSpec, key: str, sha256: str, start: int, end: int) -> Stream:
        # Hashing first and reading again, from the page cache, keeps memory flat.
        with verified(self.downloads.store, key, sha256) as blob:
            if blob is not None:
                blob.seek(start)
                while start < end and (data := blob.read(min(self.downloads.piece_bytes, end - start))):
                    start += len(data)
                    yield data
                return
        log.error("Blob %s is damaged or missing. The next save that has it repairs it.", key)
        with self.downloads.db.write() as session:
            project_pk = select(Fileset.project_pk).where(Fileset.id == self.fileset_id).scalar_subquery()
            same = (Blob.project_pk == project_pk, Blob.sha256 == sha256, Blob.key == key)
            session.execute(update(Blob).where(*same).values(stored=False))
        raise Gone(
            f"{file.path} is damaged in the server's store: blob {sha256} fails its checksum. Use another checkpoint.",
            code="damaged",
        )


class Sink(io.RawIOBase):
    """A file that cannot seek, which makes `zipfile` write in one pass."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._parts.append(data)
        return len(data)

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)
