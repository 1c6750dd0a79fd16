"""`wandb.save`, and the files that a script writes to `run.dir`."""

import glob
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import epochal

POLICIES = ("now", "live", "end")
_SETTLED_SECONDS = 2
_SMALL_BYTES = 2**24
"""A larger file that is being written is left until it has settled. A smaller one may be a log, which never does."""


@dataclass(frozen=True)
class _Wanted:
    base: Path
    pattern: str
    """From `base` on."""

    def matches(self) -> dict[str, Path]:
        names = glob.glob(self.pattern, root_dir=self.base, recursive=True)  # noqa: PTH207
        return {Path(name).as_posix(): self.base / name for name in sorted(names) if (self.base / name).is_file()}


class Files:
    def __init__(self, run: "epochal.Writer", folder: Path) -> None:
        self.folder = folder
        self.lock = threading.RLock()
        self._run = run
        self._policies: dict[_Wanted, str] = {}
        self._stored: dict[str, tuple[int, int, int]] = {}

    def save(self, path: Path, base: Path | None, policy: str, is_glob: bool) -> list[str]:
        if policy not in POLICIES:
            raise epochal.UsageError(f"wandb.save has no policy {policy!r}. Use one of: {', '.join(POLICIES)}.")
        whole = Path(os.path.normpath(path.absolute()))
        if base is None and whole.is_relative_to(self.folder):
            base = self.folder
        elif base is None:
            base = whole.parent.parent if path.is_absolute() else Path()
        base = Path(os.path.normpath(base.absolute()))
        if not whole.is_relative_to(base):
            raise epochal.UsageError(f"wandb.save cannot name {path}, which is outside {base}. Pass a base_path.")
        pattern = str(whole.relative_to(base))
        wanted = _Wanted(base, pattern if is_glob and not whole.is_file() else glob.escape(pattern))
        found = wanted.matches()
        with self.lock:
            if policy != "now":
                self._policies[wanted] = policy
            if policy != "end":
                self._store(found)
        return [str(one) for one in found.values()]

    def store_changed(self) -> None:
        """Patterns are matched anew, since a script may name its files before it writes them."""
        with self.lock:
            for wanted in [wanted for wanted, policy in self._policies.items() if policy == "live"]:
                self._store(wanted.matches(), only_settled=True)

    def close(self) -> None:
        with self.lock:
            for wanted in [*self._policies, _Wanted(self.folder, "**")]:
                self._store(wanted.matches())
            self._policies.clear()

    def _store(self, files: dict[str, Path], only_settled: bool = False) -> None:
        for name, path in files.items():
            with suppress(FileNotFoundError):  # The script has just removed it.
                found = path.stat()
                state = found.st_ino, found.st_size, found.st_mtime_ns
                is_busy = found.st_size > _SMALL_BYTES and abs(time.time() - found.st_mtime) < _SETTLED_SECONDS
                if self._stored.get(name) != state and not (only_settled and is_busy):
                    self._run.log_file(name, path, replace=True)
                    self._stored[name] = state


def fetch(name: str, run_path: str, replace: bool, root: str) -> IO[str]:
    """`run_path` ends with the run's id."""
    target = Path(root, name)
    if replace or not target.is_file():
        with epochal.Client() as client:
            run = client.run(run_path.rpartition("/")[2])
            if not (found := [item for item in run.media(name) if item.kind == "file"]):
                raise epochal.UsageError(f"Run {run.id} has saved no file {name!r}.")
            found[-1].download(target.parent).replace(target)
    return target.open()
