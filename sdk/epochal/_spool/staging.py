"""Checkpoints and media that wait on this machine's disk until the server has committed them.

Each is a folder named by its key. It holds `files/`, and for a checkpoint `manifest.json` once those are whole.
`declared` appears when the server knows of it, and `dropped`, with the reason, when it has been given up.
"""

import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from epochal import _blobs
from epochal._files import sync_file, write_atomically
from epochal._notices import warn
from epochal.protocol import limits
from epochal.protocol.base import Reply, check_metric_name
from epochal.protocol.checkpoints import Kind, Metrics
from epochal.protocol.files import DeclareMedia, FileSpec, HashedFileSpec, MediaFileSpec, check_path

_UNSYNCED_SECONDS = 30
_UNPRINTABLE = "\x00-\x1f\x7f-\x9f\ud800-\udfff"


class Manifest(Reply):
    """Without its files, this is also the checkpoint's record in the spool's log."""

    key: str
    step: int
    kind: Kind
    metrics: Metrics
    files: list[FileSpec]
    saved: datetime | None = None
    stage: int = 0
    export: bool | None = None
    interim: bool = False
    parts: list[str] = Field(default_factory=list)
    tensors: int = 0
    nan_tensors: list[str] = Field(default_factory=list)
    owes_checksums: list[str] = Field(default_factory=list)
    """The files whose SHA-256 is given only with the commit."""


class Staged:
    def __init__(self, folder: Path) -> None:
        self.folder, self.key, self.files = folder, folder.name, folder / "files"

    def manifest(self) -> Manifest | None:
        try:
            return Manifest.model_validate_json((self.folder / "manifest.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def seal(self, manifest: Manifest) -> None:
        write_atomically(self.folder / "manifest.json", manifest.model_dump_json().encode(), sync=False)

    def sync(self) -> None:
        for folder, _, names in os.walk(self.folder, topdown=False):
            for name in names:
                with suppress(FileNotFoundError):  # It has been committed or dropped meanwhile.
                    sync_file(Path(folder, name))

    @property
    def is_declared(self) -> bool:
        return (self.folder / "declared").exists()

    @property
    def dropped(self) -> str | None:
        try:
            return (self.folder / "dropped").read_text() or "dropped"
        except (FileNotFoundError, NotADirectoryError):
            return None

    def drop(self, why: str) -> None:
        # The marker goes first, or an upload would take the missing files for damage. A full disk takes it after.
        self._mark_dropped(why)
        shutil.rmtree(self.files, ignore_errors=True)
        self._mark_dropped(why)

    def _mark_dropped(self, why: str) -> None:
        with suppress(OSError):
            write_atomically(self.folder / "dropped", why.encode(), sync=False)

    def remove(self) -> None:
        # The marker goes first, so that a crash halfway leaves nothing that looks ready to upload.
        for name in ("declared", "manifest.json"):
            with suppress(FileNotFoundError, NotADirectoryError):
                (self.folder / name).unlink()
        shutil.rmtree(self.folder, ignore_errors=True)


class Staging:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writing: set[str] = set()
        """Keys whose files this process has yet to finish."""
        self.uploading: str | None = None
        self.unsynced: dict[str, float] = {}
        """When each was sealed that a power cut could still undo. One that is committed promptly is never synced."""
        self._last = 0
        self._syncing = threading.RLock()

    def sync(self, keys: Iterable[str] | None = None) -> None:
        """It also waits for those that another thread has begun."""
        with self._syncing:
            for key in self.unsynced.copy() if keys is None else keys:
                if self.unsynced.pop(key, None) is not None:
                    try:
                        self.get(key).sync()
                    except OSError as error:  # The checksums keep what is damaged from being committed or restored.
                        warn(f"The files in {self.folder / key} may not have reached the disk: {error}.")

    def overdue(self, seconds: float = _UNSYNCED_SECONDS) -> set[str]:
        """By default, those that the kernel has written by now anyway, so that a sync costs little."""
        return {key for key, sealed in self.unsynced.copy().items() if time.monotonic() - sealed >= seconds}

    def reserve(self) -> Staged:
        """A place for the next checkpoint. Keys sort in the order of saving."""
        self._last = max(self._last + 1, time.time_ns())
        staged = self.get(f"{self._last:016x}{secrets.token_hex(4)}")
        self.writing.add(staged.key)
        return staged

    def get(self, key: str) -> Staged:
        return Staged(self.folder / key)

    def all(self) -> Iterator[Staged]:
        """The oldest first."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return map(self.get, sorted(os.listdir(self.folder)))  # noqa: PTH208  Paths sort ten times slower.
        return iter(())

    def declared(self) -> Iterator[Staged]:
        return (staged for staged in self.all() if staged.is_declared)

    def whole(self) -> list[tuple[Staged, Manifest]]:
        return [(staged, manifest) for staged in self.all() if not staged.dropped and (manifest := staged.manifest())]


class LoggedFile(NamedTuple):
    name: str
    content: bytes | Path
    caption: object = None
    blob_bytes: int = limits.BLOB_BYTES


def stage_media(media: Staging, files: Iterable[LoggedFile], **fields: Any) -> DeclareMedia:
    """Take a copy of an item's files, and return the record for the log. Raises OSError or ValueError."""
    check_metric_name(str(fields["name"]))  # Before the files are encoded.
    staged = media.reserve()
    try:
        staged.files.mkdir(parents=True)
        record = describe_media(staged.files, files, key=staged.key, **fields)
        media.unsynced[staged.key] = time.monotonic()
        return record
    except BaseException:
        staged.remove()
        raise
    finally:
        media.writing.discard(staged.key)


def describe_media(folder: Path, files: Iterable[LoggedFile], **fields: Any) -> DeclareMedia:
    """Write an item's files to `folder`, and return its declaration."""
    first, *further = [_stage_file(folder, file) for file in files]
    own = HashedFileSpec(**first.model_dump(exclude={"caption"}))
    return DeclareMedia(file=own, caption=first.caption, further_files=further, **fields)


def _stage_file(folder: Path, file: LoggedFile) -> MediaFileSpec:
    if isinstance(file.content, Path) and not file.content.is_file():
        raise ValueError(f"{str(file.content)!r} is not a file")
    name = re.sub(rf"[{_UNPRINTABLE}\\]|(?<=^[A-Za-z]):", "_", file.name)
    words = [] if file.caption is None else re.sub(f"[{_UNPRINTABLE}]", " ", str(file.caption)).split()
    path = folder / check_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.content) if isinstance(file.content, bytes) else shutil.copyfile(file.content, path)
    return MediaFileSpec(
        **dict(_blobs.describe(path, name, file.blob_bytes)), caption=" ".join(words)[: limits.LABEL_CHARS] or None
    )
