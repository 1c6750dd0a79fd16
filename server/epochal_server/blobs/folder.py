"""Keeps blobs in a folder."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from epochal.protocol import limits
from epochal_server.blobs.store import Incoming, Store, writing
from epochal_server.durable import sync_folder
from epochal_server.errors import StoreFailed

# Uploads stop short of a full disk, so that a database on the same disk can still take scalars and prune.
_RESERVE_BYTES = 32 * limits.MIB


class FolderStore(Store):
    def __init__(self, root: Path, low_space_bytes: int) -> None:
        self.root = root
        self.address = str(root)
        self._low_space_bytes = low_space_bytes

    def receive(self, size: int) -> Incoming:
        path = self.root / "incoming" / secrets.token_hex(16)
        with writing():
            free = shutil.disk_usage(self.root).free
            if free < size + _RESERVE_BYTES:
                raise StoreFailed(
                    f"The server's store is full: {free / 1e6:.0f} MB of space left. Free some, or tighten a policy."
                )
            path.parent.mkdir(exist_ok=True)
            file = path.open("xb")
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Tells a server that starts now to leave it alone.
        return Incoming(file, path)

    def put(self, blobs: Sequence[tuple[str, Incoming]]) -> None:
        changed: set[Path] = set()
        with writing():
            for _, incoming in blobs:
                incoming.file.flush()
                os.fsync(incoming.file.fileno())
            for key, incoming in blobs:
                assert incoming.path
                path = self.root / key
                if not path.parent.exists():
                    changed.update(folder.parent for folder in path.parents if not folder.exists())
                    path.parent.mkdir(parents=True, exist_ok=True)
                incoming.path.replace(path)
                incoming.path = None
                changed.add(path.parent)
            for folder in changed:
                sync_folder(folder)

    def open(self, key: str) -> IO[bytes]:
        return (self.root / key).open("rb", buffering=0)

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def keys(self) -> Iterator[str]:
        return (path.relative_to(self.root).as_posix() for path in self.root.glob("v1/*/*/*"))

    def clear_incoming(self) -> None:
        for path in self.root.glob("incoming/*"):
            with suppress(OSError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()

    def needs_room(self) -> bool:
        return shutil.disk_usage(self.root).free < self._low_space_bytes

    def warnings(self) -> list[str]:
        try:
            if not self.needs_room():
                return []
        except OSError as error:
            return [f"The server cannot reach its store: {error.strerror}."]
        return ["The server's store is running low on space. Free some, or tighten a policy, before saves fail."]
