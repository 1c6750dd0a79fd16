"""The progress of a process that has a run open. The training loop only counts, and a thread writes that down."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import psutil
from pydantic import BaseModel

from epochal import _home
from epochal._job import JobFolder
from epochal._spool import spool
from epochal._stalls import answering, downloads
from epochal._threads import start_thread

FOLDER = "stalls"
"""Its name in a job's folder, or else in rank 0's spool."""
REQUEST = "request"
"""A file whose content changes to ask for stacks."""
BESIDE = "beside"
"""A file that processes touch when they log to a run that they were handed."""
_TICK_SECONDS = 0.25
_READS_BEFORE_A_STEP = 2
"""A loop may read `should_save` and `should_stop` before its first step, which may compile for long."""
_NOTE_BYTES = 256


class Note(BaseModel):
    """The file `*.progress`."""

    pid: int
    born: float
    thread: int = 0
    """One that only waits, so that a signal to it interrupts no call of the script's."""
    rank: int
    marks: int = 0
    is_working: bool = False
    is_paused: bool = False

    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_birth(process) - self.born) < 1 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def _birth(process: psutil.Process) -> float:
    """Since the boot, which a change of the clock does not move."""
    return float(process.create_time() - psutil.boot_time())


def notes(folder: Path) -> list[Note]:
    found = []
    with suppress(OSError):
        for path in folder.glob("*.progress"):
            with suppress(OSError, ValueError):
                found.append(Note.model_validate_json(path.read_bytes()))
    return found


def request_in(folder: Path) -> bytes:
    with suppress(OSError):
        return (folder / REQUEST).read_bytes()
    return b""


def folder_of(leaders_spool: Path) -> Path:
    job = JobFolder.of_this_process()
    return (job.path if job else leaders_spool) / FOLDER


def mark_beside(run: str, writer: str) -> None:
    """For a process that logs to a run which it was handed."""
    with suppress(OSError):
        for folder in _folders_of(run, writer):
            (folder / BESIDE).touch()


@lru_cache(maxsize=16)
def _folders_of(run: str, writer: str) -> list[Path]:
    return [folder_of(own) for own in spool.folders(_home.home(), run) if own.name.endswith(writer)]


class Progress:
    """It only counts, before `open` and after `close`."""

    def __init__(self) -> None:
        self.reads = self.marks = 0
        """Of the flags, and all other signs of life."""
        self.on_working: Callable[[float], None] = lambda _: None
        self._is_working = False
        self._pauses = 0
        self._file: int | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def open(self, folder: Path, rank: int) -> None:
        self._path = folder / f"{secrets.token_hex(8)}.progress"
        self._note = Note(pid=os.getpid(), born=_birth(psutil.Process()), rank=rank)
        with suppress(OSError):  # Training goes on unwatched.
            folder.mkdir(exist_ok=True)
            answering.arm(str(folder))
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            answered = request_in(folder)
            self._note.thread = start_thread("progress", lambda: self._tick(folder, answered)).native_id or 0
            downloads.pauses.add(self.paused)
            self._write()

    def work(self) -> None:
        """The script has logged or saved, so its set-up is over."""
        self.marks += 1
        if not self._is_working and not self._closed.is_set():
            self._is_working = True
            self._write()  # At once, since the next thing that it does may be to hang with the GIL.
            self.on_working(time.time())

    @contextmanager
    def saving(self) -> Iterator[None]:
        """It is no pause, since a save waits for no server, but may for a rank or a disk that hangs."""
        self.marks += 1
        yield
        self.work()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While it waits for the server or moves a checkpoint. Only rank 0 pauses: the others may wait for a hang."""
        self._pause(1)
        try:
            yield
        finally:
            self._pause(-1)

    def _pause(self, change: int) -> None:
        with self._lock:
            self._pauses += change
            self.marks += 1
            self._write()

    def _write(self) -> None:
        with self._lock, suppress(OSError):
            if self._file is not None:
                note = self._note
                note.marks, note.is_working = self.marks + self.reads, self._is_working
                note.is_paused = self._pauses > 0 and note.rank == 0
                os.pwrite(self._file, note.model_dump_json().encode().ljust(_NOTE_BYTES), 0)

    def _tick(self, folder: Path, answered: bytes) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            if self.reads > _READS_BEFORE_A_STEP and not self._is_working:
                self.work()
            if self.marks + self.reads != self._note.marks:
                self._write()
            if (request := request_in(folder)) != answered:
                answered = request
                answering.answer(str(folder))

    def close(self, keeps_answering: bool) -> None:
        """A job's process may yet hang in its teardown. Any other lets go of the spool, which is removed next."""
        self._closed.set()
        downloads.pauses.discard(self.paused)
        with self._lock:
            file, self._file = self._file, None
        if file is not None:
            if not keeps_answering:
                answering.disarm(str(self._path.parent))
            with suppress(OSError):
                os.close(file)
                self._path.unlink()
