"""The host's copy: the staged files of each run's newest checkpoint, kept after the commit for a fast restore.

Each is a folder `copies/v1/RUN/KEY-SUFFIX/` with `files/`, and `blobs.jsonl`, which says where each blob lies.
It is only a cache. Readers ask it for the blobs that the server has listed, and check every one. Nothing here raises.
"""

import glob
import math
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import TypeAdapter

from epochal import _home
from epochal._files import free_bytes
from epochal._settings import Settings
from epochal.protocol.base import Reply
from epochal.protocol.files import FileSpec

_FOLDER = "copies"
_VERSION = "v1"
_KEPT_SECONDS = 2 * 86400
_TIDY_SECONDS = 10
_INDEX = "blobs.jsonl"


class Place(NamedTuple):
    """Where a blob lies in a checkpoint's files."""

    sha256: str
    path: str
    offset: int
    size: int


def places(files: Iterable[FileSpec]) -> Iterator[Place]:
    for file in files:
        offset = 0
        for blob in file.blobs:
            yield Place(blob.sha256, file.path, offset, blob.size)
            offset += blob.size


_PLACES = TypeAdapter(list[Place])


class _Summary(Reply):
    """The first line of the index. The second lists the places."""

    host: str
    pid: int | None
    size: int


class _Copy(NamedTuple):
    made: float
    folder: Path
    size: int
    user: int | None
    """The process that saved it, while that runs."""


class Copies:
    def __init__(self, home: Path | None = None) -> None:
        self._home = home or _home.home()
        self._root = self._home / _FOLDER / _VERSION
        self._tidy_due = 0.0

    def make_room(self, run: str, incoming: int) -> None:
        """Before a save is staged, free as much as it takes, so that copies never raise the most that a disk holds."""
        copies = self._all()
        freed = 0
        for copy in sorted(copies, key=lambda copy: copy.folder.parent.name != run):
            is_idle = copy.user in (None, os.getpid())  # A loop of trials runs one after another in one process.
            if copy.folder.parent.name == run or (is_idle and freed < incoming):
                _delete(copy.folder)
                freed += copy.size
        if copies:
            self.tidy(incoming)

    def recycle(self, run: str, files: Path, sizes: Mapping[str, int]) -> None:
        """Move the run's files of these names and sizes to `files`. Overwriting costs less than new pages do."""
        for folder in self._folders(run):
            for name, size in sizes.items():
                with suppress(OSError):
                    status = (old := folder / "files" / name).stat()
                    if (status.st_size, status.st_nlink) == (size, 1):
                        files.mkdir(parents=True, exist_ok=True)
                        old.replace(files / name)

    def keep(self, run: str, key: str, files: Path, held: Iterable[Place]) -> None:
        """Move a committed checkpoint's `files` here, if there is room. Each rank may add its own part."""
        is_own = self._home == _home.home()
        if not is_own and not self._root.parent.exists():  # Its spool was carried here, to be sent.
            return
        for older in self._folders(run):
            if older.name.partition("-")[0] < key:
                _delete(older)
        blobs = list(held)
        pid = os.getpid() if is_own else None
        summary = _Summary(host=socket.gethostname(), pid=pid, size=sum(blob.size for blob in blobs))
        folder = self._root / run / f"{key}-{secrets.token_hex(4)}"
        try:
            if not 0 < summary.size <= _most_bytes():
                return
            self._root.parent.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(mode=0o700, parents=True)
            (folder / _INDEX).write_bytes(summary.model_dump_json().encode() + b"\n" + _PLACES.dump_json(blobs))
            files.rename(folder / "files")
        except OSError:
            _delete(folder)
        self.tidy()

    def find(self, run: str) -> dict[str, tuple[Path, int]]:
        """The file and offset of each blob, by its SHA-256."""
        found = {}
        for folder in self._folders(run) if _most_bytes() else ():
            with suppress(OSError, ValueError):
                blobs = _PLACES.validate_json((folder / _INDEX).read_bytes().partition(b"\n")[2])
                paths = {name: folder / "files" / name for name in {blob.path for blob in blobs}}
                found.update({blob.sha256: (paths[blob.path], blob.offset) for blob in blobs})
        return found

    def scratch(self, run: str, name: str) -> Path:
        """A folder for blobs on their way. If a kill leaves it behind, it goes as a copy without an index does."""
        return self._root / run / f"0-{name}"

    def lend(self, home: Path) -> None:
        """Have the copies of another `EPOCHAL_HOME`, on the same file system, kept here so that they outlast it."""
        with suppress(OSError):
            self._root.parent.mkdir(mode=0o700, exist_ok=True)
            (home / _FOLDER).symlink_to(self._root.parent.absolute())

    def remove(self, run: str) -> None:
        for folder in self._folders(run):
            _delete(folder)

    def tidy(self, incoming: float = 0) -> None:
        """Delete those that are old, and the oldest while they take over half of the room, or the disk is short."""
        if not (copies := self._all()):
            return
        try:
            free = free_bytes(self._root)
        except OSError:
            return
        total = sum(copy.size for copy in copies)
        room = free + total - incoming
        bound = min(_most_bytes(), room / 2)
        for copy in sorted(copies, key=lambda copy: copy.user is not None):
            if total > bound or abs(time.time() - copy.made) > _KEPT_SECONDS:
                _delete(copy.folder)
                total -= copy.size

    def tidy_if_due(self) -> None:
        """Call it often, since anything else may fill the disk."""
        if time.monotonic() >= self._tidy_due:
            self._tidy_due = time.monotonic() + _TIDY_SECONDS
            self.tidy()

    def _folders(self, run: str | None = None) -> list[Path]:
        # Unlike `Path.glob`, this does not mind that another process removes a folder meanwhile.
        pattern = f"{glob.escape(run) if run else '*'}/*"
        return [self._root / name for name in glob.glob(pattern, root_dir=self._root)]  # noqa: PTH207

    def _all(self) -> list[_Copy]:
        """The oldest first."""
        copies = []
        for folder in self._folders():
            try:
                made = folder.stat().st_mtime
            except OSError:
                continue
            try:
                with (folder / _INDEX).open("rb") as file:
                    summary = _Summary.model_validate_json(file.readline())
            except (OSError, ValueError):
                if time.time() - made > 60:  # Until then, another process may be making it.
                    _delete(folder)
                continue
            is_in_use = summary.pid and summary.host == socket.gethostname() and psutil.pid_exists(summary.pid)
            copies.append(_Copy(made, folder, summary.size, summary.pid if is_in_use else None))
        return sorted(copies)


def _most_bytes() -> float:
    return math.inf if (most := Settings().copies_bytes) is None else most


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()
