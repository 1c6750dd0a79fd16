"""Keeps blobs in a folder. A blob is on the disk, synced, before the database says that it is stored."""

import hashlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from epochal.protocol import limits
from epochal_server.errors import StoreFailed

READ_BYTES = 512 * limits.KIB

# Uploads stop short of a full disk, so that a database on the same disk can still take scalars and prune.
_RESERVE_BYTES = 32 * limits.MIB

log = logging.getLogger(__name__)


def new_key(project_pk: int, sha256: str) -> str:
    """Version 1 of the layout."""
    return f"v1/{project_pk}/{sha256[:2]}/{sha256}.{secrets.token_hex(4)}"


def sync_folder(folder: Path) -> None:
    """Make the names in it, such as that of a file just renamed, survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreFailed(f"The server cannot write to its store: {error.strerror}. An admin must fix it.") from error


class Incoming:
    """A blob on its way in."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._hash = hashlib.sha256()
        with _writing():
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("xb")

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | bytearray) -> None:
        self._hash.update(data)
        self.size += len(data)
        with _writing():
            self._file.write(data)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        self.path.unlink(missing_ok=True)


class FolderStore:
    def __init__(self, root: Path, low_space_bytes: int) -> None:
        self.root = root
        self._low_space_bytes = low_space_bytes
        self._warned = False

    def receive(self, size: int) -> Incoming:
        with _writing():
            free = shutil.disk_usage(self.root).free
        if free < size + _RESERVE_BYTES:
            raise StoreFailed(
                f"The server's store is full: {free / 1e6:.0f} MB of space left. Free some, or tighten a policy."
            )
        return Incoming(self.root / "incoming" / secrets.token_hex(16))

    def put(self, key: str, incoming: Incoming) -> None:
        path = self.root / key
        with _writing():
            incoming.sync()
            new_folders = [folder for folder in path.parents if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            incoming.path.replace(path)
            for entry in (path, *new_folders):
                sync_folder(entry.parent)

    def read(self, key: str, start: int = 0, end: int = limits.BLOB_BYTES + 1) -> Iterator[bytes]:
        with (self.root / key).open("rb", buffering=0) as file:
            file.seek(start)
            while start < end and (data := file.read(min(READ_BYTES, end - start))):
                start += len(data)
                yield data

    def is_intact(self, key: str, sha256: str) -> bool:
        digest = hashlib.sha256()
        try:
            for data in self.read(key):
                digest.update(data)
        except FileNotFoundError:
            return False
        return digest.hexdigest() == sha256

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def keys(self) -> Iterator[str]:
        return (path.relative_to(self.root).as_posix() for path in self.root.glob("v1/*/*/*"))

    def clear_incoming(self) -> None:
        """Remove what a killed server was receiving. An upload that another server loses to this is sent again."""
        shutil.rmtree(self.root / "incoming", ignore_errors=True)

    def warnings(self) -> list[str]:
        try:
            free = shutil.disk_usage(self.root).free
        except OSError as error:
            return [f"The server cannot reach its store: {error.strerror}."]
        if free >= self._low_space_bytes:
            return []
        return ["The server's store is running low on space. Free some, or tighten a policy, before saves fail."]

    def log_warnings(self) -> None:
        warnings = self.warnings()
        if warnings and not self._warned:
            log.warning("%s (%s)", warnings[0], self.root)
        self._warned = bool(warnings)
