"""The worker's folder: its identity, a folder for each job, and those of failures, within a bound.

The file `version` covers all that is in it, except for spools, copies and Slurm's folders, which carry their own.
"""

import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from epochal import Settings, UsageError
from epochal.internal import Copies, JobFolder, format_size, spool_folders, write_atomically
from epochal.protocol import limits
from epochal.protocol.runs import StartedRun

VERSION = 1
_UNSTORED = "outputs-not-stored"
_KEPT_FOLDERS = 20
_KEPT_BYTES = 10 * limits.GIB


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.jobs = root / "jobs"
        self.kept = root / "kept"
        self.recipe_cache = root / "recipes.json"
        self.copies = Copies(root)
        self._tidying = threading.Lock()
        self._least_free = Settings().worker_min_free_bytes
        self._lock = FileLock(root / "lock", thread_local=False)
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
            if (version := _read_or_make(root / "version", str(VERSION))) != str(VERSION):
                raise UsageError(
                    f"The folder {root} has format {version[:20]!r}, and this Epochal reads {VERSION}. Upgrade it, or"
                    " choose another folder with --dir."
                )
            self.jobs.mkdir(exist_ok=True)
            self.worker_id = _read_or_make(root / "id", secrets.token_hex(8))
        except Timeout:
            raise UsageError(f"Another worker is using {root}. Give this one its own folder with --dir.") from None
        except OSError as error:
            raise UsageError(
                f"Cannot write to the folder {root}: {error.strerror}. Choose another with --dir."
            ) from None

    def left_over(self) -> Iterator[StartedRun]:
        """The attempts whose folders an earlier life of the worker left. Those that never began are cleared away."""
        for folder in sorted(self.jobs.iterdir()):
            try:
                yield JobFolder(folder).run()
            except (OSError, ValueError):
                self.retire(folder, keep=False)

    def trouble(self) -> str | None:
        """Why a job started now would only fail."""
        self.copies.tidy_if_due()
        try:
            if shutil.disk_usage(self.jobs).free < self._least_free:
                self.copies.tidy(self._least_free)
            free = shutil.disk_usage(self.jobs).free
            with tempfile.TemporaryFile(dir=self.jobs, buffering=0) as probe:
                probe.write(b"0")
        except OSError as error:
            return f"it cannot write to its disk ({error.strerror})"
        return f"its disk has less than {format_size(self._least_free)} free" if free < self._least_free else None

    def retire(self, folder: Path, keep: bool, has_outputs: bool = False) -> Path | None:
        """Delete a job's folder, or keep it for a look and say where. What the server lacks is never deleted."""
        if has_outputs:
            with suppress(OSError):
                (folder / _UNSTORED).touch()
        if not keep and not has_outputs and not _is_only_copy(folder):
            _remove(folder)
            return None
        target = self.kept / folder.name
        with self._tidying:
            try:
                self.kept.mkdir(exist_ok=True)
                folder.replace(target).touch()
                others = sorted(set(self.kept.iterdir()) - {target}, key=lambda path: -path.lstat().st_mtime_ns)
            except OSError:
                return None
            total = _size(target)
            for count, old in enumerate(others, 2):
                total += _size(old)
                if (count > _KEPT_FOLDERS or total > _KEPT_BYTES) and not _is_only_copy(old):
                    _remove(old)
        return target


def _is_only_copy(folder: Path) -> bool:
    return (folder / _UNSTORED).exists() or any(spool_folders(own.path) for own in JobFolder(folder).of_each_node())


def _read_or_make(file: Path, text: str) -> str:
    if not file.exists():
        write_atomically(file, text.encode())
    return file.read_text(errors="replace").strip()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # The job left folders that cannot be written, as some package caches are.
        for top, names, _ in os.walk(folder):
            for path in (Path(top, name) for name in names):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _size(folder: Path) -> int:
    total = 0
    for top, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(top, name).lstat().st_size
    return total
