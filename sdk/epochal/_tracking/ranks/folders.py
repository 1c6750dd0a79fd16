"""A folder that the ranks of several hosts have written together, each on its own host's disk."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from epochal._client.checkpoint import Checkpoint
from epochal._job import Stamp, stamp_of
from epochal.protocol import limits
from epochal.protocol.files import check_path

TOO_MANY = "a checkpoint has at most 10,000 files"
Listing = Mapping[str, tuple[int, bool]]
"""The files in one rank's folder: the size of each, and whether it is fresh."""


class Freshness:
    """Tells the files that this launch wrote from the copies that a restore or an earlier attempt left on each host."""

    def __init__(self) -> None:
        self._began = time.time_ns()
        self._restored: dict[Path, Stamp] = {}

    def note_restored(self, directory: Path, checkpoint: Checkpoint) -> None:
        for path in (directory / file.path for file in checkpoint._info.files):
            with suppress(OSError):
                self._restored[path.resolve()] = stamp_of(path.stat())

    def listing(self, files: Mapping[str, Path]) -> Listing:
        def describe(path: Path) -> tuple[int, bool]:
            size, modified = stamp_of(path.stat())
            return size, modified >= self._began and (size, modified) != self._restored.get(path.resolve())

        return {name: describe(path) for name, path in files.items()}


def owners(listings: Mapping[int, Listing]) -> dict[str, int]:
    """The rank that gives each file: the lowest that has a fresh one, or else the lowest that has one."""
    offers = sorted((not fresh, rank, name) for rank, names in listings.items() for name, (_, fresh) in names.items())
    return {name: rank for _, rank, name in reversed(offers)}


def list_files(source: Path) -> dict[str, Path]:
    if not source.is_dir():
        if not source.is_file():
            raise ValueError("there is no such file or folder")
        return {check_path(source.name): source}

    def fail(error: OSError) -> None:
        raise error

    files = {}
    for folder, _, names in os.walk(source, onerror=fail, followlinks=True):
        for path in (Path(folder, name) for name in names):
            files[check_path(path.relative_to(source).as_posix())] = path
        if len(files) > limits.CHECKPOINT_FILES:
            raise ValueError(TOO_MANY)
    return dict(sorted(files.items()))
