"""A process's share in restoring: all of it, what rank 0 offers it, or none."""

from collections.abc import MutableMapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from epochal._client.checkpoint import Checkpoint, selector_of
from epochal._errors import DamagedError, UsageError
from epochal._job import JobFolder, note
from epochal._state import loading
from epochal._state.settings import OptimizerSettings
from epochal._state.snapshot import INDEX
from epochal._tracking import restoring
from epochal._tracking.attempt import AttemptOutput
from epochal._tracking.configuring import Configuration
from epochal._tracking.ranks import sharing
from epochal._tracking.ranks.folders import Freshness
from epochal._tracking.ranks.member import Member
from epochal.protocol.checkpoints import Kind
from epochal.protocol.files import check_path

State = MutableMapping[str, Any]
Parts = list[str] | None


class OwnRestores:
    """Each call is a meeting of all ranks, so that an error here is raised on the others too."""

    def __init__(self, output: AttemptOutput, is_new: bool, freshness: Freshness) -> None:
        self._output, self._saver = output, output.saver
        self._is_new, self._freshness = is_new, freshness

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

            source = loading.FolderSource(provide_and_list([file.path for file in chosen._info.files]))
            loading.load(state, source, only=parts, config=config, world_size=ranks.size)
            sharing.share(ranks, chosen, provided[INDEX], provided, parts)

    def _load_files(self, directory: Path, chosen: Checkpoint, parts: Parts) -> None:
        """A damaged checkpoint leaves none of its files to mix with those of the one before."""
        new = [path for file in chosen._info.files if not (path := directory / check_path(file.path)).exists()]
        try:
            chosen.download(directory)
        except DamagedError:
            for path in new:
                path.unlink(missing_ok=True)
            raise
        sharing.share(self._output.ranks, chosen, directory, {file.path for file in chosen._info.files}, parts)
        self._freshness.note_restored(directory, chosen)


class SharedRestores:
    """On every rank but 0. It loads what rank 0 has chosen."""

    def __init__(self, member: Member, config: Configuration, freshness: Freshness) -> None:
        self._member, self._config, self._freshness = member, config, freshness

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        def load(checkpoint: Checkpoint, folder: Path, parts: Parts) -> None:
            loading.load(
                state, loading.FolderSource(folder), only=parts, config=self._config.saved, rank=self._member.rank
            )

        return sharing.accept(self._member, "restore", load)

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        if job := JobFolder.of_this_process():
            note(job.restores)
        found = sharing.accept(
            self._member, "restore_files", lambda chosen, folder, _: restoring.copy(chosen, folder, directory)
        )
        if found:
            self._freshness.note_restored(directory, found)
            if job:
                job.note_checkpointed(directory / file.path for file in found._info.files)
        return found

    def load(self, state: State, checkpoint: object) -> Checkpoint:
        loaded = sharing.accept(
            self._member, "load", lambda _, folder, __: loading.load(state, loading.FolderSource(folder))
        )
        assert loaded is not None
        return loaded


class NoRestores:
    """It checks the arguments, so that a script that works without tracking also works with it."""

    def __init__(self, refusal: str = "") -> None:
        self._refusal = refusal

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        loading.check_state(state)
        return None

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        return None

    def load(self, state: State, checkpoint: object) -> Checkpoint:
        raise UsageError(self._refusal or "No server has this run's checkpoints: it records nothing in this process.")


class ElsewhereRestores(NoRestores):
    """On a job's further nodes, with no rank. To restore nothing would start it over while node 0 goes on."""

    def restore(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "Only the ranks of a launcher can restore on several nodes. Start the script with torchrun, or pass"
            ' rank=int(os.environ["NODE_RANK"]) and world_size=int(os.environ["NNODES"]) to init.'
        )

    restore_files = load = restore


Restores = OwnRestores | SharedRestores | NoRestores
