"""Puts the checkpoints and artifacts that a job reads into its folder."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from epochal import Artifact, Checkpoint, EpochalError
from epochal.internal import Transport, find_artifact, retrying
from epochal.protocol.files import check_path
from epochal.protocol.runs import Input, StartedRun

_PLACEHOLDERS = (".gitkeep", ".gitignore", ".keep")
_ADVICE = "Choose another path, or list it in .gitignore."


def download(transport: Transport, run: StartedRun, code: Path, tick: Callable[[], None]) -> None:
    """Call it once the code is unpacked. Like the code, these files are no outputs while they do not change."""

    def pause(seconds: float) -> None:
        tick()
        time.sleep(seconds)

    def fetch(given: Input, folder: Path) -> None:
        _source(transport, run, given).download(folder, progress=lambda _: tick())

    for given in run.inputs:
        if not given.artifact and given.path not in run.input_checkpoints:
            continue
        try:  # Trying again here keeps what has arrived.
            retrying(partial(fetch, given, _make_folder(code, given.path)), math.inf, sleep=pause)
        except EpochalError as error:
            raise EpochalError(f"Cannot put the input {given.path!r} in place. {error}") from None


def _source(transport: Transport, run: StartedRun, given: Input) -> Artifact | Checkpoint:
    if given.artifact:
        return find_artifact(transport, run.project, f"{given.artifact}:v{given.version}")
    return Checkpoint(transport, run.input_checkpoints[given.path], through_run=run.id)


def given_since(transport: Transport, run: StartedRun, attempt: int | None) -> set[str]:
    """The files and folders of the inputs that a resume has given the job after that attempt."""
    paths = [
        PurePosixPath(given.path, file["path"])
        for given in run.inputs
        if attempt and given.attempt and given.attempt > attempt
        for file in _source(transport, run, given).files
    ]
    return {str(part) for path in paths for part in (path, *path.parents[:-1])}


def _make_folder(code: Path, path: str) -> Path:
    """Nothing of the code is followed, replaced or mixed in: a stale model there could be loaded instead."""
    folder = code
    for part in check_path(path).split("/"):
        folder /= part
        if folder.is_symlink() or folder.is_file():
            kind = "link" if folder.is_symlink() else "file"
            raise EpochalError(f"The code has a {kind} at {folder.relative_to(code)}. {_ADVICE}")
        folder.mkdir(exist_ok=True)
    for entry in sorted(folder.iterdir()):
        if entry.name not in _PLACEHOLDERS or not entry.is_file() or entry.is_symlink():
            raise EpochalError(f"The code has {path}/{entry.name} already. {_ADVICE}")
    return folder
