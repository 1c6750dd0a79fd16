"""A process's share in saving: all of it, what rank 0 asks of it, or none."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from epochal import _cuda
from epochal._errors import UsageError
from epochal._job import JobFolder
from epochal._state import describing, loading
from epochal._tracking.attempt import AttemptOutput
from epochal._tracking.points import Points, read_step
from epochal._tracking.ranks.folders import Freshness
from epochal._tracking.ranks.member import Member

Metrics = Mapping[str, Any] | None
_MOST_METRICS = 10_000


class OwnSaves:
    """Each call is a meeting of all ranks, so that an error here is raised on the others too."""

    def __init__(self, output: AttemptOutput, freshness: Freshness) -> None:
        self._output, self._saver = output, output.saver
        self._freshness = freshness

    def save(self, state: Mapping[str, Any], step: int, metrics: Metrics) -> None:
        with self._output.ranks.meet("save") as meeting:
            loading.check_state(state)
            self._save(step, metrics, partial(self._saver.save, state, self._output.config.saved, meeting.values))

    def save_files(
        self, path: str | PathLike[str], step: int, metrics: Metrics, export: bool | None, stage: int
    ) -> None:
        with self._output.ranks.meet("save_files"):
            _check_files(export, stage)
            source = Path(path)
            gather = partial(self._output.ranks.gather_files, freshness=self._freshness, is_folder=source.is_dir())
            self._save(step, metrics, partial(self._saver.save_files, source, gather, export=export, stage=stage))

    def _save(self, step: int, metrics: Metrics, save: Callable[[int, dict[str, float]], None]) -> None:
        checked = _read(self._output.points, step, metrics)
        earlier = self._saver.take_failure() or self._output.store_failure()
        save(*checked)
        if self._output.spool.meta.parent:  # A pool may kill this process as soon as its task returns.
            self._saver.wait()
        if earlier:
            raise earlier


class SharedSaves:
    """On every rank but 0. It adds its random state to a save."""

    def __init__(self, member: Member, freshness: Freshness) -> None:
        self._member = member
        self._freshness = freshness

    def save(self, *_: object) -> None:
        self._member.ask("save", describing.describe(None, self._member.rank).values)

    def save_files(self, path: object, *_: object) -> None:
        files = self._member.offer(Path(path) if isinstance(path, str | PathLike) else None, self._freshness)
        if files and (job := JobFolder.of_this_process()):
            job.note_checkpointed(files)


class NoSaves:
    """It checks the arguments, so that a script that works without tracking also works with it."""

    def __init__(self, points: Points, refusal: str = "") -> None:
        self._points, self._refusal = points, refusal

    def save(self, state: Mapping[str, Any], step: int, metrics: Metrics) -> None:
        loading.check_state(state)
        self.save_files(None, step, metrics, None, 0)

    def save_files(self, path: object, step: int, metrics: Metrics, export: bool | None, stage: int) -> None:
        _check_files(export, stage)
        _read(self._points, step, metrics)
        if self._refusal:
            raise UsageError(self._refusal)


Saves = OwnSaves | SharedSaves | NoSaves


def _check_files(export: object, stage: object) -> None:
    if type(stage) is not int or not 0 <= stage < 2**31 or not isinstance(export, bool | None):
        raise UsageError("stage is a whole number from 0 up, and export is True, False or None.")


def _read(points: Points, step: object, metrics: Metrics) -> tuple[int, dict[str, float]]:
    try:
        number = read_step(step)
    except ValueError as error:
        raise UsageError(f"Cannot save: {error}.") from None
    if not isinstance(metrics, Mapping | None):
        raise UsageError(f"metrics must be a dict of names and numbers, not {type(metrics).__name__}.")
    given = points.read(metrics or {})
    _cuda.await_values()
    if len(given) > _MOST_METRICS:
        raise UsageError(f"A checkpoint has at most {_MOST_METRICS:,} metrics. Pass the others to log.")
    return number, {name: float(value) for name, value in given.items()}
