"""A host's built environments. Threads and processes share them through locks that end with their holders.

    built/KEY.RANDOM/   `venv/`; `lock`, which its builder and its users share; and `ready.json`, which is written last
    resolved/KEY.json   what declarations were resolved to
    uv/                 uv's cache, whose files are hard links to those in `built/`
    locks/              for building

The folder's name has the format's version.
"""

import base64
import csv
import fcntl
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from epochal.internal import write_atomically
from epochal.protocol.base import Reply
from epochal_worker.job.environments.building import Built
from epochal_worker.job.environments.installed import site_packages
from epochal_worker.job.environments.resolving import Resolution

VERSION = 1
UNUSED_SECONDS = 30 * 86_400
_SEALED = 1_000_000_000
"""The time that every installed file is given. Any other means that the file is new, or has been written to."""


class Ready(Reply):
    built: Built
    fingerprint: str
    size: int


class Entry(NamedTuple):
    folder: Path
    used: float
    size: int


@dataclass(frozen=True)
class Cache:
    root: Path
    most_bytes: int

    @classmethod
    def open(cls, folder: Path, most_bytes: int) -> "Cache":
        for name in ("built", "resolved", "locks"):
            (folder / f"v{VERSION}" / name).mkdir(parents=True, exist_ok=True)
        return cls(folder / f"v{VERSION}", most_bytes)

    @property
    def downloads(self) -> Path:
        return self.root / "uv"

    def recall(self, key: str, most_seconds: float) -> Resolution | None:
        with suppress(OSError, ValueError):
            file = self.root / "resolved" / f"{key}.json"
            found = Resolution.model_validate_json(file.read_bytes())
            return found if time.time() - file.stat().st_mtime < most_seconds and found.python.exists() else None
        return None

    def remember(self, key: str, resolution: Resolution) -> None:
        write_atomically(self.root / "resolved" / f"{key}.json", resolution.model_dump_json().encode(), sync=False)

    @contextmanager
    def locked(self, name: str, wait: Callable[[], None], mode: int = fcntl.LOCK_EX) -> Iterator[None]:
        with ExitStack() as held:
            while not _lock(self.root / "locks" / name, mode, held):
                wait()
                time.sleep(0.05)
            yield

    def take(self, key: str, held: ExitStack) -> tuple[Path, Built] | None:
        """An environment that is as it was built. It is not evicted until `held` is closed."""
        for file in self.root.glob(f"built/{key}.*/ready.json"):
            with ExitStack() as trial, suppress(FileNotFoundError, ValueError):
                if _lock(file.with_name("lock"), fcntl.LOCK_SH, trial):
                    ready, folder = Ready.model_validate_json(file.read_bytes()), file.with_name("venv")
                    if _survey(folder)[0] == ready.fingerprint and (folder / "bin/python").exists():
                        os.utime(file)
                        held.push(trial.pop_all())
                        held.callback(_touch, file)
                        return folder, ready.built
                    file.unlink()  # The job that changed it may still run in it.
        return None

    def add(self, key: str, build: Callable[[Path], Built], held: ExitStack) -> tuple[Path, Built]:
        """Raises Altered if a job has written to a file that uv's cache shares."""
        while True:  # A tidier may remove the folder before it is locked.
            (home := self.root / "built" / f"{key}.{secrets.token_hex(4)}").mkdir()
            with suppress(FileNotFoundError):
                if _lock(home / "lock", fcntl.LOCK_SH, held) and (home / "lock").exists():
                    break
        try:
            built = build(home / "venv")
            _seal(home / "venv", (home / "lock").stat().st_mtime)
            fingerprint, size = _survey(home / "venv")
            ready = Ready(built=built, fingerprint=fingerprint, size=size)
            write_atomically(home / "ready.json", ready.model_dump_json().encode())
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise
        held.callback(_touch, home / "ready.json")
        return home / "venv", built

    def tidy(self, is_disk_full: bool = False) -> None:
        """Three quarters of the bound are for environments, and the rest for downloads that none of them uses."""
        now, entries, bound = time.time(), [], 0 if is_disk_full else self.most_bytes
        for home in (self.root / "built").iterdir():
            try:
                size = Ready.model_validate_json((home / "ready.json").read_bytes()).size
                entries.append(Entry(home, (home / "ready.json").stat().st_mtime, size))
            except (OSError, ValueError):
                _remove_if_idle(home, unless_ready=True)
        for home in to_evict(entries, now, bound * 3 // 4):
            _remove_if_idle(home)
        for file in (self.root / "resolved").iterdir():
            with suppress(OSError):
                if now - file.stat().st_mtime > UNUSED_SECONDS:
                    file.unlink()
        with ExitStack() as held, suppress(FileNotFoundError):
            if _lock(self.root / "locks/uv", fcntl.LOCK_EX, held):
                unshared = sum(status.st_size for _, status in _files(str(self.downloads)) if status.st_nlink == 1)
                if unshared > bound // 4:  # It is moved first, so that a kill cannot leave half a package in it.
                    _remove_if_idle(self.downloads.rename(self.root / "built" / f"uv.{secrets.token_hex(4)}"))


class Altered(Exception):
    """Its arguments are the packages' names."""


def to_evict(entries: Sequence[Entry], now: float, most_bytes: int) -> list[Path]:
    total, evicted = 0, []
    for entry in sorted(entries, key=lambda entry: -entry.used):
        total += entry.size
        if total > most_bytes or now - entry.used > UNUSED_SECONDS:
            evicted.append(entry.folder)
    return evicted


def _lock(path: Path, mode: int, held: ExitStack) -> bool:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    with ExitStack() as trial, suppress(BlockingIOError):
        trial.callback(os.close, descriptor)
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        held.push(trial.pop_all())
        return True
    return False


def _touch(file: Path) -> None:
    with suppress(OSError):
        os.utime(file)


def _remove_if_idle(home: Path, unless_ready: bool = False) -> None:
    with ExitStack() as held, suppress(OSError):
        if _lock(home / "lock", fcntl.LOCK_EX, held):
            with suppress(OSError, ValueError):
                if unless_ready and Ready.model_validate_json((home / "ready.json").read_bytes()):
                    return  # Its build has ended since the caller looked.
            (home / "ready.json").unlink(missing_ok=True)
            shutil.rmtree(home, ignore_errors=True)


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Python writes `__pycache__` as it goes, so that is left out."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield entry.path, entry.stat(follow_symlinks=False)
            elif entry.name != "__pycache__":
                yield from _files(entry.path)


def _survey(folder: Path) -> tuple[str, int]:
    """A digest that changes when a file is added, removed or written to, and the files' size."""
    start = len(str(folder))
    files = sorted((path[start:], status.st_size, status.st_mtime_ns) for path, status in _files(str(folder)))
    return hashlib.sha256(ascii(files).encode()).hexdigest(), sum(size for _, size, _ in files)


def _seal(folder: Path, began: float) -> None:
    """A file from before the build that is not sealed is one of a build that was cut short, or has been edited."""
    site, altered = site_packages(folder), set()
    older = {path for path, status in _files(str(site)) if _SEALED != status.st_mtime < began}
    for record in site.glob("*.dist-info/RECORD") if older else ():
        for name, expected, *_ in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
            if f"{site}/{name}" in older and expected.startswith("sha256=") and not _has_hash(site / name, expected):
                altered.add(record.parent.name.partition("-")[0])
    if altered:
        raise Altered(*altered)
    for path, status in _files(str(site)):
        if status.st_mtime != _SEALED:
            os.utime(path, (_SEALED, _SEALED), follow_symlinks=False)


def _has_hash(path: Path, expected: str) -> bool:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return expected.rstrip("=") == f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"
