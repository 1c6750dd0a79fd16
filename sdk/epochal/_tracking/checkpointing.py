"""A process's share in saving and restoring: all of it, what rank 0 asks of it, or none."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from epochal import _cuda
from epochal._client.checkpoint import Checkpoint, selector_of
from epochal._errors import DamagedError, UsageError
from epochal._job import JobFolder, note
from epochal._state import loading, randomness
from epochal._state.settings import OptimizerSettings
from epochal._state.snapshot import INDEX
from epochal._tracking import restoring
from epochal._tracking.attempt import AttemptOutput
from epochal._tracking.configuring import Configuration
from epochal._tracking.points import Points, read_step
from epochal._tracking.ranks.folders import Freshness
from epochal._tracking.ranks.member import Member
from epochal.protocol.checkpoints import Kind
from epochal.protocol.files import check_path

State = MutableMapping[str, Any]
Metrics = Mapping[str, Any] | None
Parts = list[str] | None
_MOST_METRICS = 10_000


class OwnCheckpoints:
    """Each call is a meeting of all ranks, so that an error here is raised on the others too."""

    def __init__(self, output: AttemptOutput, is_new: bool) -> None:
        self._output, self._saver = output, output.saver
        self._is_new = is_new
        self._freshness = Freshness()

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

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        with self._output.ranks.meet("restore"):
            loading.check_state(state)
            OptimizerSettings(state)  # On a first start too, so that the saves can say how they were built.
            return self._restore("state", timeout, 0, partial(self._load_state, state, self._output.config.saved))

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        with self._output.ranks.meet("restore_files"):
            return self._restore("files", timeout, stage, partial(self._load_files, directory))

    def _restore(self, kind: Kind, timeout: float | None, stage: int, load: restoring.Load) -> Checkpoint | None:
        output = self._output
        if job := JobFolder.of_this_process():
            note(job.restores)
        if self._is_new and not self._saver.saves:
            return None
        output.settle()
        timeout = restoring.default_timeout() if timeout is None else timeout
        sender = output.sender
        choices = restoring.on_server(sender, timeout) if sender else restoring.on_this_machine(output.spool)
        return restoring.restore(output.recorder, choices, kind, stage, load)

    def load(self, state: State, checkpoint: str | int | Checkpoint) -> Checkpoint:
        output = self._output
        with output.ranks.meet("load"):
            if not output.sender:
                raise UsageError(f"No server has the checkpoints of run {output.spool.meta.run}: it is offline.")
            chosen = restoring.by_selector(output.sender, selector_of(checkpoint), output.flush(10))
            chosen._check_loadable()
            self._load_state(state, None, chosen, None)
            return chosen

    def _load_state(self, state: State, config: dict[str, Any] | None, chosen: Checkpoint, parts: Parts) -> None:
        ranks, provided = self._output.ranks, dict[str, Path]()
        with chosen._provider(self._output.spool.folder / "restore") as provide:

            def provide_and_list(paths: list[str]) -> Path:
                folder = provide(paths)
                provided.update(dict.fromkeys(paths, folder))
                return folder

            loading.load(state, provide_and_list, only=parts, config=config, world_size=ranks.size)
            ranks.share(chosen, provided[INDEX], provided, parts)

    def _load_files(self, directory: Path, chosen: Checkpoint, parts: Parts) -> None:
        """A damaged checkpoint leaves none of its files to mix with those of the one before."""
        new = [path for file in chosen._info.files if not (path := directory / check_path(file.path)).exists()]
        try:
            chosen.download(directory)
        except DamagedError:
            for path in new:
                path.unlink(missing_ok=True)
            raise
        self._output.ranks.share(chosen, directory, {file.path for file in chosen._info.files}, parts)
        self._freshness.note_restored(directory, chosen)


class SharedCheckpoints:
    """On every rank but 0. It adds its random state to a save, and loads what rank 0 has chosen."""

    def __init__(self, member: Member, config: Configuration) -> None:
        self._member, self._config = member, config
        self._freshness = Freshness()

    def save(self, *_: object) -> None:
        self._member.ask("save", randomness.pack())

    def save_files(self, path: object, *_: object) -> None:
        files = self._member.offer(Path(path) if isinstance(path, str | PathLike) else None, self._freshness)
        if files and (job := JobFolder.of_this_process()):
            job.note_checkpointed(files)

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        def load(checkpoint: Checkpoint, folder: Path, parts: Parts) -> None:
            loading.load(state, lambda _: folder, only=parts, config=self._config.saved, rank=self._member.rank)

        return self._member.accept("restore", load)

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        if job := JobFolder.of_this_process():
            note(job.restores)
        found = self._member.accept(
            "restore_files", lambda chosen, folder, _: restoring.copy(chosen, folder, directory)
        )
        if found:
            self._freshness.note_restored(directory, found)
            if job:
                job.note_checkpointed(directory / file.path for file in found._info.files)
        return found

    def load(self, state: State, checkpoint: object) -> Checkpoint:
        loaded = self._member.accept("load", lambda _, folder, __: loading.load(state, lambda _: folder))
        assert loaded is not None
        return loaded


class NoCheckpoints:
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

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        loading.check_state(state)
        return None

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        return None

    def load(self, state: State, checkpoint: object) -> Checkpoint:
        raise UsageError(self._refusal or "No server has this run's checkpoints: it records nothing in this process.")


class ElsewhereCheckpoints(NoCheckpoints):
    """On a job's further nodes, with no rank. To restore nothing would start it over while node 0 goes on."""

    def restore(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "Only the ranks of a launcher can restore on several nodes. Start the script with torchrun, or pass"
            ' rank=int(os.environ["NODE_RANK"]) and world_size=int(os.environ["NNODES"]) to init.'
        )

    restore_files = load = restore


Checkpoints = OwnCheckpoints | SharedCheckpoints | NoCheckpoints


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
