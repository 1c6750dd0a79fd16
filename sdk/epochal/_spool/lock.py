"""Keeps a spool to one process, also where `flock` holds only within a node, as on some Lustre and NFS mounts.

Beside the lock, the holder keeps rewriting the file `holder`: its node, its process id and a count.
"""

import itertools
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from epochal._threads import start_thread

FILES = ("lock", "holder")
_BEAT_SECONDS = 2
_WATCH_SECONDS = 10
_STALE_SECONDS = 3600
"""This is more than the clocks of any two nodes differ by."""


class SpoolLock:
    def __init__(self, folder: Path) -> None:
        self._lock = FileLock(folder / "lock", thread_local=False)
        self._file = folder / "holder"
        self._released = threading.Event()
        self._thread: threading.Thread | None = None

    def acquire(self, is_orphan: bool = False) -> bool:
        """False if a living process has it. With `is_orphan`, the caller knows that none on another node does."""
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            return False
        if not is_orphan and self._has_living_holder():
            self._lock.release()
            return False
        self._write(0)
        self._thread = start_thread("spool lock", self._beat)
        return True

    def release(self) -> None:
        self._released.set()
        if thread := self._thread:
            self._thread = None
            thread.join()
            with suppress(OSError):
                self._file.unlink()
        self._lock.release()

    def _write(self, count: int) -> None:
        with suppress(OSError):
            self._file.write_text(f"{machine()} {os.getpid()} {count}")

    def _beat(self) -> None:
        for count in itertools.count(1):
            if self._released.wait(_BEAT_SECONDS):
                return
            self._write(count)

    def _has_living_holder(self) -> bool:
        try:
            first = self._file.read_text(errors="replace")
            node, _, rest = first.partition(" ")
            if node == machine() and not _is_running(rest.partition(" ")[0]):
                return False
            if time.time() - self._file.stat().st_mtime > _STALE_SECONDS:
                return False
            deadline = time.monotonic() + _WATCH_SECONDS
            while time.monotonic() < deadline and self._file.read_text(errors="replace") == first:
                time.sleep(0.2)
            return self._file.read_text(errors="replace") != first
        except FileNotFoundError:
            return False


def machine() -> str:
    """Names this running kernel, which a host name may not."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def _is_running(pid: str) -> bool:
    try:
        return bool(psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, ValueError):
        return False
