"""The run that a training script writes to. Its calls hand the work to parts that suit this process.

|                       | output          | saves         | restores            | ranks               |
|-----------------------|-----------------|---------------|---------------------|---------------------|
| It records            | `AttemptOutput` | `OwnSaves`    | `OwnRestores`       | `Alone` or `Leader` |
| Another rank          | `RankOutput`    | `SharedSaves` | `SharedRestores`    | `Member`            |
| Another node, no rank | `Output`        | `NoSaves`     | `ElsewhereRestores` | `Alone`             |
| Disabled              | `Output`        | `NoSaves`     | `NoRestores`        | `Alone`             |
"""

import math
import os
import signal
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from epochal import _lineage
from epochal._client.checkpoint import Checkpoint
from epochal._client.inputs import Input, of_this_job
from epochal._durations import Duration, interval
from epochal._job import JobFolder, note
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._stalls import progress
from epochal._threads import start_thread
from epochal._tracking import ending, process
from epochal._tracking.attempt import AttemptOutput, RankOutput
from epochal._tracking.configuring import Configuration
from epochal._tracking.due import SaveFlag
from epochal._tracking.origin import Origin
from epochal._tracking.output import SpoolOutput
from epochal._tracking.points import is_progress
from epochal._tracking.ranks.contributor import Contributor
from epochal._tracking.ranks.folders import Freshness
from epochal._tracking.ranks.leader import Alone, Leader
from epochal._tracking.ranks.member import Member
from epochal._tracking.ranks.world import World, host_name
from epochal._tracking.restores import ElsewhereRestores, NoRestores, OwnRestores, Restores, SharedRestores
from epochal._tracking.saves import NoSaves, OwnSaves, Saves, SharedSaves
from epochal._tracking.stopping import StopFlag
from epochal._tracking.writer import Writer
from epochal.protocol.policy import EffectivePolicy

if TYPE_CHECKING:
    from epochal._artifacts.inputs import InputArtifact
    from epochal._histograms.watching import Watch

_FIRST_NAMES = 8
"""Logging these shows which function trains, in a run that is over before anything else has looked."""


class Run(Writer):
    """Made by `epochal.init`. Use it in a `with` block, call `finish`, or let the end of the process finish it.

    To read it back, such as its metrics or its events, use `epochal.Client().run(run.id)`.

    Under `torchrun`, every rank must call `should_save`, `should_stop`, the saves, the restores and `load` in the same
    order, or they raise `RankError`.
    """

    def __init__(
        self, meta: Meta, config: Configuration, strict: bool, policy: EffectivePolicy | None = None, rank: int = 0
    ) -> None:
        super().__init__(meta, strict)
        self._config, self._policy = config, policy
        self._origin = Origin()
        self._stop = StopFlag(quiet=rank > 0)
        self._due = SaveFlag(self._stop)
        self._ranks: Alone | Leader | Member = Alone(rank)
        self._saves: Saves = NoSaves(self._points)
        self._restores: Restores = NoRestores()
        self._freshness = Freshness()
        self._watches: list[Watch] = []
        self._restored_step = 0
        self._opened = monotonic()
        _lineage.add_reader(self)

    def _record(self, spool: Spool, sender: Sender | None, is_new: bool = False) -> Self:
        """`is_new` says that the run has no earlier attempt and no source, so there is nothing to restore."""
        if self._is_copy and spool.meta.attempt is None:
            refusal = f"Run {self.id} has not reached a server, so only the process that opened it has checkpoints."
            self._saves, self._restores = NoSaves(self._points, refusal), NoRestores(refusal)
            return super()._record(spool, sender)
        output = AttemptOutput(self._points, spool, sender, self._config, self._stop, self._policy)
        self._saves, self._restores = OwnSaves(output, self._freshness), OwnRestores(output, is_new, self._freshness)
        self._send_to(output)
        if not self._is_copy:
            self._origin = Origin(watches=True)
            output.hear_requests(self._due)
            self._progress.on_working = partial(output.recorder.event, "working", key="working")
            self._points.on_progress = self._progress.work
            self._progress.open(progress.folder_of(spool.folder), 0)
            output.watch(self._origin)
        return self

    def _lead(self, world: World) -> None:
        """Let the other ranks join."""
        assert isinstance(self._output, AttemptOutput)
        welcome = {"id": self.id, "config": self._config.saved, "overrides": asdict(self._config.overrides)}
        where = {"url": self._meta.url, "host": host_name(), "spool": str(self._output.spool.folder)}
        self._output.saver.collector.on_use = self._output.add_use
        leader = Leader(world, {**welcome, **where, "attempt": self.attempt}, self._output.saver.collector.admit)
        self._ranks = self._output.ranks = leader
        self._stop.is_one_of_several = True

    def _follow(self, member: Member) -> Self:
        if contributor := Contributor(member, member.channel) if member.channel else None:
            self._output = RankOutput(self._points, contributor, self._stop)
            process.before_hard_exit(contributor.before_hard_exit)
        self._ranks, self._saves = member, SharedSaves(member, contributor, self._freshness)
        self._restores = SharedRestores(member, self._config, self._freshness)
        self._stop.is_one_of_several = True
        self._stop.open(None, job := JobFolder.of_this_process())
        if job or member.welcome["host"] == host_name():
            self._progress.open(progress.folder_of(Path(member.welcome["spool"])), member.rank)
        process.register(self)
        return self

    def _stand_by(self, job: JobFolder) -> Self:
        self._restores = ElsewhereRestores()
        self._stop.open(None, job)
        self._progress.open(job.path / progress.FOLDER, self.rank)
        start_thread("stop", self._stop.keep_watching)
        process.register(self)
        return self

    def _claim_on_reads(self) -> tuple[bool, bool, float] | None:
        """A further node of a job has no way to the run, so the job's folder takes what it reads."""
        if self._is_finished or isinstance(self._restores, ElsewhereRestores):
            return None
        return not self._is_copy, self._is_copy or not self._origin.is_busy_elsewhere(), self._opened

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    @property
    def config(self) -> dict[str, Any]:
        """The script's config, with what a job or a fork set in its place. Changes to it are recorded."""
        return self._config.read()

    @property
    def attempt(self) -> int | None:
        """Which start of the run this is. None until the server has numbered it."""
        return self._meta.attempt

    @property
    def url(self) -> str | None:
        """The run's page in the dashboard. None when offline or disabled."""
        return f"{self._meta.url}/runs/{self.id}" if self._meta.url else None

    @property
    def rank(self) -> int:
        """This process's rank under a launcher such as `torchrun`, and otherwise 0. Only rank 0 records."""
        return self._ranks.rank

    @property
    def inputs(self) -> dict[str, Input]:
        """The checkpoints that `--input` gave the job, by path. Outside a job there are none."""
        return of_this_job()

    @property
    def input_artifacts(self) -> "dict[str, InputArtifact]":
        """The versions of artifacts that `--input` gave the job, by path. Outside a job there are none."""
        from epochal._artifacts.inputs import given_to_this_job

        return given_to_this_job()

    @property
    def save_every(self) -> float | None:
        """The `save_every` of `init`, in seconds. Setting it, to anything that `init` takes, starts its clock anew."""
        return None if math.isinf(self._due.every) else self._due.every

    @save_every.setter
    def save_every(self, value: Duration | None) -> None:
        self._due.every = interval(value, "save_every")
        self._due.restart_clock()

    @property
    def should_save(self) -> bool:
        """True when `save_every` has passed, after `epochal save`, or when told to stop, and then until the next save.

        All ranks get the same answer. Reading it takes over the signals as `should_stop` does. If the script does not
        read that too, the save for a stop ends it by raising `SystemExit`.
        """
        self._progress.reads += 1
        due, stop = self._due, self._stop
        if monotonic() < due.quiet_until and not (due.is_asked or stop.is_told or stop.signals.received):
            stop.is_deferred = True
            return False
        return due.read(self._ranks)

    @property
    def should_stop(self) -> bool:
        """True after Ctrl-C, SIGTERM, a cancel, a worker's request or a takeover. Save, then leave the loop.

        Reading it is what makes the signals set it instead of ending the script. All ranks get the same answer.
        """
        self._progress.reads += 1
        return self._stop.read(self._ranks.agree_to_stop)

    @property
    def is_abandoned(self) -> bool:
        """Whether an exception has left the code that opened the run, and the script has gone on without it."""
        return self._origin.failed_call() is not None

    def update_config(self, config: object, *, built: bool = False) -> list[str]:
        """Add to the config, key by key. As in `init`, what a job or a fork set wins, in the passed object too.

        Args:
            config: As in `init`.
            built: For a trainer's integration, whose config describes what is built already. Keys that the script
                gave, or its command passed, then stay as they are.

        Returns:
            The dotted paths of the values that a job or a fork has changed in `config`.

        Raises:
            UsageError: The config is too large, or cannot take a value that a job or a fork set.
        """
        output = self._open()
        changed = self._config.update(config, built)
        output.report()
        return changed

    def watch(
        self,
        model: Any,
        every: int = 100,
        *,
        weights: bool = True,
        gradients: bool = True,
        name: str | None = None,
        step: Callable[[], int] | None = None,
    ) -> "Watch":
        """Record histograms and norms of each parameter and its gradient, at the steps that the script logs.

        Args:
            model: A `torch.nn.Module`, wrapped or not. Nothing is added to it, and its training does not change.
            every: The optimizer's steps from one sample to the next. The first NaN is sampled whenever it comes.
            weights: Whether to record `weights/NAME`.
            gradients: Whether to record `gradients/NAME`.
            name: Put before the parameters' names, with a `/`, to tell several models apart.
            step: Gives the step, in each backward pass. By default it is that of the series logged most often.

        Returns:
            The watch, whose `remove` ends it.

        Raises:
            UsageError: An argument is wrong.
        """
        from epochal._histograms import watching

        output = self._open()
        watch = watching.start(self._watches, model, every, name, weights, gradients, step)
        if isinstance(output, SpoolOutput):
            watch._start(output, self._restored_step)
            self._watches.append(watch)
        return watch

    def _settle_watches(self) -> None:
        for watch in self._watches:
            watch._settle()

    def _note_restored(self, restored: Checkpoint | None) -> None:
        self._due.restart_clock()
        if restored:
            self._restored_step = restored.step
            for watch in self._watches:
                watch._restart(restored.step)

    def save(
        self, state: Mapping[str, Any], step: int, metrics: Mapping[str, Any] | None = None, *, interim: bool = False
    ) -> None:
        """Save a checkpoint. It returns once the tensors are copied in memory, and the rest goes on in the background.

        Args:
            state: The parts by name: anything with `state_dict()`, tensors, arrays or plain values. The global random
                generators go along.
            step: The step that the state is at.
            metrics: They score the checkpoint, and are logged at `step` unless they are there already.
            interim: It is only there to resume from. The policy neither counts it nor waits for its score, and the
                next checkpoint replaces it. One that gets a score, or answers `epochal save`, is an ordinary one.

        Raises:
            CheckpointError: A part cannot be stored without pickle, or an earlier save has failed.
            UsageError: An argument is wrong.
        """
        self._open()
        self._settle_watches()
        self._collect()
        with self._due.saving() as was_asked, self._progress.saving():
            self._saves.save(state, step, metrics, bool(interim) and not was_asked)

    def save_files(
        self,
        path: str | os.PathLike[str],
        step: int,
        metrics: Mapping[str, Any] | None = None,
        *,
        export: bool | None = None,
        stage: int = 0,
        interim: bool = False,
    ) -> None:
        """Save files as a checkpoint, under the same policy. They have been copied when this returns.

        Args:
            path: A file, or a folder of files. What the ranks of other hosts have put in theirs is added.
            step: As in `save`.
            metrics: As in `save`.
            export: Whether this is a finished model, which training cannot resume from. By default the files tell.
            stage: Numbers the trainings of a run that has several, such as folds, so that each resumes as itself.
            interim: As in `save`.

        Raises:
            CheckpointError: The files cannot be copied, or an earlier save has failed.
            UsageError: An argument is wrong.
        """
        self._open()
        self._settle_watches()
        self._collect()
        with self._due.saving() as was_asked, self._progress.saving():
            self._saves.save_files(path, step, metrics, export, stage, bool(interim) and not was_asked)

    def restore(self, state: MutableMapping[str, Any], *, timeout: float | None = None) -> Checkpoint | None:
        """Load the newest healthy checkpoint that `save` made, and rewind the run's curves to it.

        Args:
            state: The parts, as in `save`. Tensors and arrays are filled in place, and plain values are replaced.
            timeout: The seconds to wait for an unreachable server. By default, `EPOCHAL_RESTORE_TIMEOUT`.

        Returns:
            The checkpoint, or None on a first start.

        Raises:
            CheckpointError: The checkpoint does not fit the parts, or all are damaged.
            PartlyLoadedError: Damage or an outage has ended it halfway, and no older checkpoint has loaded.
            UnreachableError: The server did not answer in time.
        """
        self._open()
        self._settle_watches()
        with self._progress.paused():
            restored = self._restores.restore(state, timeout)
        self._note_restored(restored)
        return restored

    def restore_files(
        self, directory: str | os.PathLike[str], *, timeout: float | None = None, stage: int = 0
    ) -> Checkpoint | None:
        """Like `restore`, for the newest checkpoint that `save_files` made. It returns and raises the same.

        Args:
            directory: Where to write the files.
            timeout: As in `restore`.
            stage: Only this stage's checkpoints count.
        """
        self._open()
        self._settle_watches()
        with self._progress.paused():
            restored = self._restores.restore_files(Path(directory), timeout, stage)
        self._note_restored(restored)
        return restored

    def load(self, state: MutableMapping[str, Any], checkpoint: str | int | Checkpoint = "best") -> Checkpoint:
        """Load one of this run's checkpoints once the server has them all. It neither rewinds nor sets random state.

        Args:
            state: The parts to fill, on every rank.
            checkpoint: A step, a `Checkpoint`, or a selector as in `RunHandle.checkpoint`.

        Raises:
            CheckpointError: It does not fit the parts, or `save_files` made it.
            NotFoundError: There is no such checkpoint.
            PartlyLoadedError: Damage or an outage has ended it halfway.
            UnreachableError: The server does not have all checkpoints yet.
            UsageError: The run is offline or disabled.
        """
        self._open()
        with self._progress.paused():
            return self._restores.load(state, checkpoint)

    def finish(self) -> None:
        """End the attempt, with the exception under way if there is one, and deliver what is left.

        Raises:
            CheckpointError: A checkpoint could not be written or stored.
            SpoolError: Records were lost.
        """
        self._end(self._origin.at_finish())

    def __enter__(self) -> Self:
        self._origin.forget(is_in_block=True)
        return self

    def _log_checked(self, values: Mapping[str, Any], step: object) -> None:
        if type(values) is dict and not values and not self._is_finished and not self._is_copy:
            self._progress.marks += 1
            return
        if isinstance(values, Mapping) and is_progress(values):
            self._progress.work()
        if self._ranks.rank == 0:
            self._origin.note_logging()
            if len(self._points.names) < _FIRST_NAMES:
                self._origin.poll()
            super()._log_checked(values, step)

    def _end_implicitly(self, error: BaseException | None) -> None:
        self._end(self._origin.verdict(error))

    def _close(self, error: BaseException | None) -> None:
        self._origin.forget()
        while self._watches:
            self._watches.pop().remove()
        self._stop.note_leaving()
        job = JobFolder.of_this_process()
        fault = None if isinstance(self._ranks, Alone) else ending.fault(error, self._stop.is_set)
        if fault and job and job.node() is not None:
            note(job.rank_error(self.rank), fault)  # First, since the other ranks fail once they hear.
        if not job or self.rank:  # Only rank 0 pauses, and another may outlast it with an upload.
            self._progress.close(keeps_answering=bool(job))
        if isinstance(self._ranks, Member):
            self._ranks.leave(fault)
        self._stand_alone()
        try:
            with self._progress.paused():
                super()._close(error)
        finally:
            self._progress.close(keeps_answering=True)
            self._stop.close()
        signals = self._stop.signals
        if signals.held and error is None and not signals.received:
            signals.held = False
            signal.raise_signal(signal.SIGTERM)

    def _disown(self) -> None:
        super()._disown()
        while self._watches:
            self._watches.pop()._unhook()
        self._ranks.disown()
        self._stand_alone()
        self._origin = Origin()
        self._config.after_fork()
        self._stop.close()
        self._stop.signals.held = False

    def _stand_alone(self) -> None:
        self._ranks, self._saves, self._restores = Alone(self.rank), NoSaves(self._points), NoRestores()

    def _blank(self) -> Callable[[], Writer]:
        return partial(Run, self._meta, self._config, self._points.strict, self._policy, self.rank)
