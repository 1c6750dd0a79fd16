"""What the server asks of a place that keeps blobs. A blob is durable there before the database calls it stored."""

import hashlib
import logging
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

from epochal.protocol import limits
from epochal.protocol.files import Link
from epochal_server.errors import StoreFailed

READ_BYTES = 512 * limits.KIB
MOVED_KEY = "moved"
"""An empty object that `epochal move` leaves. The SQLite database that was moved knows only some of the blobs."""


def is_blob_key(key: str) -> bool:
    """A bucket may hold other things too."""
    return bool(re.fullmatch(r"v1/\d+/[0-9a-f]{2}/[0-9a-f]{64}\.[0-9a-f]{8}", key))


def new_key(project_pk: int, sha256: str) -> str:
    """Version 1 of the layout."""
    return f"v1/{project_pk}/{sha256[:2]}/{sha256}.{secrets.token_hex(4)}"


def project_of(key: str) -> int:
    return int(key.split("/")[1])


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreFailed(f"The server cannot write to its store: {error.strerror}. An admin must fix it.") from error


def scratch_file() -> IO[bytes]:
    """It has no name, and takes little memory."""
    return tempfile.SpooledTemporaryFile(64 * limits.KIB)


class Incoming:
    """A blob on its way in, hashed as it is written to a local file."""

    def __init__(self, file: IO[bytes], path: Path | None = None) -> None:
        self.file = file
        self.path = path
        self.size = 0
        self._hash = hashlib.sha256()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self.size += len(data)
        with writing():
            self.file.write(data)

    def set_aside(self) -> None:
        """It is whole, and waits for others. Meanwhile the system can begin to write it out."""
        if self.path and hasattr(os, "posix_fadvise"):
            with writing():
                self.file.flush()
                os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        with suppress(OSError):
            self.file.close()
        if self.path:
            self.path.unlink(missing_ok=True)


class Signer(Protocol):
    """Lets a client make one request of the store, without its keys."""

    seconds: int
    """How long a link works."""

    def probe(self) -> str:
        """An address at which only this store answers `NoSuchKey`."""

    def for_download(self, key: str) -> Link: ...

    def for_upload(self, key: str, sha256: str, size: int) -> Link: ...

    def enforces_checksums(self) -> bool:
        """Whether the store has been seen to refuse other bytes than a link is for."""

    def holds(self, objects: Sequence[tuple[str, str, int]]) -> list[bool]:
        """Whether the store says that each key has an object of that checksum and size."""


class Store(Protocol):
    """A store that cannot be reached raises `Unavailable`, which says nothing about any blob."""

    address: str
    """It holds no secret, so it is safe to show."""
    signer: Signer | None = None
    _warned: bool = False

    def receive(self, size: int) -> Incoming: ...

    def put(self, blobs: Sequence[tuple[str, Incoming]]) -> None:
        """Each under its key: durable on return, and never visible in part."""

    def open(self, key: str) -> IO[bytes]:
        """The bytes as a seekable file. Raises FileNotFoundError only if the store is there and the blob is not."""

    def delete(self, key: str) -> None:
        """A key that is gone already is no error."""

    def keys(self) -> Iterator[str]: ...

    def clear_incoming(self) -> None:
        """Remove what a killed server was receiving."""

    def needs_room(self) -> bool:
        """Whether what is kept only in case of a mistake should go."""
        return False

    def warnings(self) -> list[str]:
        """What is wrong with the store. It must be cheap enough to ask on every request."""

    def log_warnings(self) -> None:
        """Look at the store's health, and log a change for the worse."""
        warnings = self.warnings()
        if warnings and not self._warned:
            logging.getLogger(__name__).warning("%s (%s)", warnings[0], self.address)
        self._warned = bool(warnings)


@contextmanager
def verified(store: Store, key: str, sha256: str) -> Iterator[IO[bytes] | None]:
    """The blob, open at its start, or None if it is missing or fails its checksum."""
    try:
        file = store.open(key)
    except FileNotFoundError:
        yield None
        return
    with file:
        digest = hashlib.sha256()
        while data := file.read(READ_BYTES):
            digest.update(data)
        file.seek(0)
        yield file if digest.hexdigest() == sha256 else None


def is_intact(store: Store, key: str, sha256: str) -> bool:
    with verified(store, key, sha256) as file:
        return file is not None


def copy(source: Store, target: Store, key: str, sha256: str, size: int) -> bool:
    """Returns False, having stored nothing, if the source's blob is missing or fails its checksum."""
    with closing(target.receive(size)) as incoming:
        try:
            with source.open(key) as file:
                while data := file.read(READ_BYTES):
                    incoming.write(data)
        except FileNotFoundError:
            return False
        if incoming.sha256 == sha256:
            target.put([(key, incoming)])
        return incoming.sha256 == sha256
