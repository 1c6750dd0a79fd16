"""A spool is one writer's folder, `spool/RUN/CREATED-WRITER/`, used by one process at a time."""

import glob
import json
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from epochal._errors import SpoolError
from epochal._files import write_atomically
from epochal._spool.lock import SpoolLock
from epochal._spool.records import Kind, Record, RecordLog
from epochal._spool.staging import Staging
from epochal.protocol import SYSTEM_PREFIX, batch
from epochal.protocol.base import Reply
from epochal.protocol.runs import StartRun

VERSION = 2


class Meta(Reply):
    """`meta.json`: where the records go. Its version covers the whole folder."""

    version: int = VERSION
    url: str | None
    """None for a run made offline, which goes to whichever server `epochal sync` uses."""
    run: str
    project: str | None = None
    writer: str = Field(default_factory=lambda: secrets.token_hex(8))
    attempt: int | None = None
    node: int = 0
    """Which of the attempt's hosts writes."""
    rank: int = 0
    """Past 0, it holds only that rank's parts of checkpoints."""
    start: str | None = None
    """The request that starts the attempt, as JSON. With neither this nor `attempt`, it is a side writer's."""
    parent: str | None = None
    """The writer whose run another process has been handed."""
    ends_attempt: bool = False
    """False inside a job, whose worker reports the outcome."""

    def start_request(self) -> StartRun | None:
        return StartRun.model_validate_json(self.start) if self.start else None


def folders(home: Path, run_id: str = "*") -> list[Path]:
    """The spools under `home`, each run's in the order they were made."""
    # Unlike `Path.glob`, this does not mind that another process removes a folder meanwhile.
    found = glob.glob(f"{run_id}/*/meta.json", root_dir=home / "spool")  # noqa: PTH207
    return sorted((home / "spool" / meta).parent for meta in found)


def read_meta(folder: Path) -> Meta:
    try:
        fields = json.loads((folder / "meta.json").read_bytes())
        if fields["version"] not in (1, VERSION):
            raise SpoolError(f"The spool {folder} has format {fields['version']}, from a newer Epochal. Upgrade it.")
        return Meta.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SpoolError(f"Cannot read {folder / 'meta.json'}: {str(error).splitlines()[0]}.") from None


def staging_of(folder: Path) -> Staging:
    return Staging(folder / "checkpoints")


def is_system_sample(record: Record) -> bool:
    """Whether it holds only `system/` points, which are logged whether or not the script does anything."""
    return record.kind == Kind.SCALARS and all(
        name.startswith(SYSTEM_PREFIX) for group in batch.decode(record.payload) for name in group.names
    )


class Spool:
    def __init__(self, folder: Path, lock: SpoolLock, meta: Meta) -> None:
        self.folder = folder
        self.meta = meta
        self.log = RecordLog(folder)
        self.staging = staging_of(folder)
        self.media = Staging(folder / "media")
        self.artifacts = Staging(folder / "artifacts")
        self._lock = lock

    @staticmethod
    def create(home: Path, meta: Meta) -> "Spool":
        # Even if the clock has gone back, a new spool sorts after the run's others.
        earlier = [int(folder.name.partition("-")[0]) for folder in folders(home, meta.run)]
        folder = home / "spool" / meta.run / f"{max([time.time_ns(), *(n + 1 for n in earlier)]):020}-{meta.writer}"
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # Another writer of the run has just removed their common folder.
                folder.mkdir(mode=0o700, parents=True)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = SpoolLock(folder)
            lock.acquire()
            spool = Spool(folder, lock, meta)
            spool.save_meta()
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise SpoolError(
                f"Cannot make a spool in {home}: {error.strerror}. Set EPOCHAL_HOME to a folder that can be written."
            ) from None
        return spool

    @staticmethod
    def take_over(folder: Path, is_orphan: bool = False) -> "Spool | None":
        """None if a living process has it, or it has just been delivered."""
        lock = SpoolLock(folder)
        if not folder.exists():
            return None
        try:
            if not lock.acquire(is_orphan):
                return None
        except OSError as error:
            raise SpoolError(f"Cannot open the spool {folder}: {error.strerror}.") from None
        try:
            return Spool(folder, lock, read_meta(folder))
        except SpoolError:
            lock.release()
            if (folder / "meta.json").exists():
                raise
            return None

    def save_meta(self) -> None:
        write_atomically(self.folder / "meta.json", self.meta.model_dump_json().encode())

    def append(self, kind: Kind, payload: BaseModel | bytes) -> None:
        data = payload if isinstance(payload, bytes) else payload.model_dump_json(exclude_unset=True).encode()
        self.log.append(Record(kind, data))

    def set_aside(self, record: Record) -> None:
        """Keep a record that the server refuses, so that those after it can go on."""
        with suppress(OSError), (self.folder / "refused.damaged").open("ab") as file:
            file.write(record.frame())

    @property
    def is_empty(self) -> bool:
        return not self.log.pending_bytes and not self.is_uploading

    @property
    def is_uploading(self) -> bool:
        # Unsorted and lazy, because this is asked after each upload, and thousands of images may wait.
        folders = (self.staging.folder, self.media.folder, self.artifacts.folder)
        return any(any(glob.iglob("*/declared", root_dir=folder)) for folder in folders)  # noqa: PTH207

    @property
    def holds_only_its_ending(self) -> bool:
        """Whether losing it would lose nothing but its attempt's events and ending, and `system/` points."""
        has_files = self.staging.whole() or any(self.media.declared()) or any(self.artifacts.declared())
        return not has_files and all(
            r.kind in (Kind.FINISH, Kind.EVENT) or is_system_sample(r) for r in self.log.pending()
        )

    def close(self) -> None:
        self.log.sync()
        self.staging.sync()
        self.media.sync()
        self.log.close()
        self._lock.release()

    def remove(self) -> None:
        """Delete all but the copies of what could not be delivered, which move to `damaged/`."""
        self.log.close()
        for path in self.folder.glob("*.damaged"):
            kept = self.folder.parents[2] / "damaged" / f"{self.meta.run}-{self.meta.writer}-{path.name}"
            with suppress(OSError):
                kept.parent.mkdir(exist_ok=True)
                path.replace(kept)
        (self.folder / "meta.json").unlink(missing_ok=True)
        self._lock.release()
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()
