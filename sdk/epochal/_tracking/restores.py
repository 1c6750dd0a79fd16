"""A process's share in restoring: all of it, what rank 0 offers it, or none."""

from collections.abc import MutableMapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from epochal._client.checkpoint import Checkpoint, selector_of
from epochal._client.filling import Filling, FolderFilling, StateFilling
from epochal._errors import UsageError
from epochal._job import JobFolder, note
from epochal._state import loading
from epochal._state.settings import OptimizerSettings
from epochal._tracking import restoring
from epochal._tracking.attempt import AttemptOutput
from epochal._tracking.configuring import Configuration
from epochal._tracking.ranks import sharing
from epochal._tracking.ranks.folders import Freshness
from epochal._tracking.ranks.leader import Meeting
from epochal._tracking.ranks.member import Member
from epochal.protocol.checkpoints import Kind

State = MutableMapping[str, Any]


class OwnRestores:
    """Each call is a meeting of all ranks, so that an error here is raised on the others too."""

    def __init__(self, output: AttemptOutput, is_new: bool, freshness: Freshness) -> None:
        self._output, self._saver = output, output.saver
        self._is_new, self._freshness = is_new, freshness

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        filling = StateFilling(state, 0, self._output.config.saved)
        with self._output.ranks.meet("restore") as meeting, filling.guard():
            loading.check_state(state)
            OptimizerSettings(state)  # On a first start too, so that the saves can say how they were built.
            return self._restore("state", timeout, 0, self._loader(meeting, filling))

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        with self._output.ranks.meet("restore_files") as meeting:
            found = self._restore("files", timeout, stage, self._loader(meeting, FolderFilling(directory)))
            return _noted(found, directory, self._freshness)

    def _loader(self, meeting: Meeting, filling: Filling) -> restoring.Load:
        return partial(sharing.share, self._output.ranks, meeting.values, filling)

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
        output, filling = self._output, StateFilling(state, 0)
        with output.ranks.meet("load") as meeting, filling.guard():
            if not output.sender:
                raise UsageError(f"No server has the checkpoints of run {output.spool.meta.run}: it is offline.")
            chosen = restoring.by_selector(output.sender, selector_of(checkpoint), output.flush(10))
            chosen._check_loadable()
            self._loader(meeting, filling)(chosen, None)
            return chosen


class SharedRestores:
    """On every rank but 0. It loads what rank 0 has chosen."""

    def __init__(self, member: Member, config: Configuration, freshness: Freshness) -> None:
        self._member, self._config, self._freshness = member, config, freshness

    def restore(self, state: State, timeout: float | None) -> Checkpoint | None:
        return sharing.accept(self._member, "restore", StateFilling(state, self._member.rank, self._config.saved))

    def restore_files(self, directory: Path, timeout: float | None, stage: int) -> Checkpoint | None:
        if job := JobFolder.of_this_process():
            note(job.restores)
        found = sharing.accept(self._member, "restore_files", FolderFilling(directory))
        return _noted(found, directory, self._freshness)

    def load(self, state: State, checkpoint: object) -> Checkpoint:
        loaded = sharing.accept(self._member, "load", StateFilling(state, self._member.rank))
        assert loaded is not None
        return loaded


def _noted(restored: Checkpoint | None, directory: Path, freshness: Freshness) -> Checkpoint | None:
    if restored:
        freshness.note_restored(directory, restored)
        if job := JobFolder.of_this_process():
            job.note_checkpointed(directory / file.path for file in restored._info.files)
    return restored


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
