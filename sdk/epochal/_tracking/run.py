"""The run that a training script writes to."""

import os
import signal
import time
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from epochal import _config, _home
from epochal._client.checkpoint import Checkpoint
from epochal._errors import CheckpointError, UsageError
from epochal._job import JobFolder
from epochal._notices import Notices
from epochal._spool.courier import Courier
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._spool.spool import Spool
from epochal._state import loading
from epochal._state.snapshot import INDEX
from epochal._threads import start_thread
from epochal._tracking import ending, environment, exiting, restoring, system
from epochal._tracking.console import Capture
from epochal._tracking.ranks import sharing
from epochal._tracking.ranks.leader import Leader, Meeting
from epochal._tracking.ranks.link import RankError
from epochal._tracking.ranks.place import Place
from epochal._tracking.saver import Saver
from epochal._tracking.signals import Signals
from epochal._tracking.values import read_step
from epochal._tracking.writer import Writer
from epochal.protocol import checkpoints, limits
from epochal.protocol.base import check_config, merge_config
from epochal.protocol.batch import NO_STEP, Group
from epochal.protocol.policy import EffectivePolicy
from epochal.protocol.runs import FinishAttempt, ReportAttempt

_MOST_METRICS = 10_000


@dataclass(frozen=True)
class Opening:
    """What `init` has found out."""

    id: str
    config: dict[str, Any]
    policy: EffectivePolicy | None = None
    is_new: bool = True
    """Known to have no earlier attempt and no source, so there is nothing to restore."""
    job: JobFolder | None = None
    strict: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)
    """What a job or a fork has set in the config."""
    place: Place | None = None


class Run(Writer):
    """Made by `epochal.init`. Use it as a context manager, or let the end of the process finish it."""

    def __init__(
        self,
        opening: Opening,
        spool: Spool | None = None,
        courier: Courier | None = None,
        notices: Notices | None = None,
    ) -> None:
        self._opening = opening
        self._meta = spool and spool.meta
        self._saver: Saver | None = None
        self._place = opening.place
        self._leader: Leader | None = None
        self._other_ranks_failure: str | None = None
        self._awaits_start = courier is not None and courier.sender.needs_start
        super().__init__(opening.id, spool, courier, notices or Notices(), opening.strict)
        self._started = time.monotonic()
        self._signals = Signals() if spool else None
        self._capture = self._sampler = None
        self._listening = self._told_to_stop = self._stopped = False
        self._reported_drops = 0
        self._saved_config = _config.to_json(opening.config)
        if recorder := self._recorder:
            self._saver = Saver(recorder, self._policy)
            if not opening.job and os.environ.get("EPOCHAL_CONSOLE", "").lower() != "off":
                self._capture = Capture(recorder.print)
            recorder.on_tick += [self._watch_for_stop, self._watch_for_overrides, partial(self._report_drops, recorder)]
            self._sampler = system.Sampler(self._log_system, system.interval(), self._notices)
            where = (Path.cwd(), environment.main_script())
            self._describing = start_thread("environment", partial(self._report_environment, recorder, *where))

    def _lead(self, place: Place) -> None:
        """Let the other ranks join."""
        welcome = {"id": self.id, "config": self._saved_config, "overrides": self._opening.overrides}
        self._leader = Leader(place, {**welcome, "attempt": self.attempt, "url": self._meta and self._meta.url})
        self._place = place

    def _meet(self, call: str) -> AbstractContextManager[Meeting]:
        return self._leader.meet(call) if self._leader else nullcontext(Meeting({}))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A data set may hold the run. Its copy in a spawned loader records nothing.
        return Run, (Opening(self.id, self._saved_config),)

    @property
    def config(self) -> dict[str, Any]:
        """The script's config, with what a job or a fork set in its place."""
        return self._opening.config

    @property
    def attempt(self) -> int | None:
        """Which start of the run this is. None until the server has numbered it."""
        return self._meta.attempt if self._meta else None

    @property
    def url(self) -> str | None:
        """The run's page in the dashboard. None when offline or disabled."""
        return f"{self._meta.url}/runs/{self.id}" if self._meta and self._meta.url else None

    @property
    def rank(self) -> int:
        """This process's rank under a launcher such as `torchrun`, and otherwise 0. Only rank 0 records."""
        return self._place.rank if self._place else 0

    @property
    def should_stop(self) -> bool:
        """True after Ctrl-C, SIGTERM, a cancel, a worker's request or a takeover. Save, then leave the loop.

        Reading it is what makes the signals set it instead of ending the script. Under `torchrun` every rank must
        read it as often as the others, and all get the same answer.
        """
        if not self._listening:
            self._listen()
        if not self._stopped and self._agree_to_stop(
            self._told_to_stop or bool(self._signals and self._signals.received)
        ):
            self._stopped = True
            if self._opening.job:
                with suppress(OSError):
                    self._opening.job.stopped.touch()
        return self._stopped

    def _agree_to_stop(self, wanted: bool) -> bool:
        if not self._leader:
            return wanted
        with self._leader.meet("should_stop") as meeting:
            meeting.reply = wanted = wanted or any(meeting.values.values())
        return wanted

    def _listen(self) -> None:
        self._listening = True
        if self._signals and not self._finished and not self._disowned:
            self._signals.listen()
        if self._recorder:
            self._watch_for_stop()
            if self._opening.job:
                with suppress(OSError):
                    self._opening.job.listening.touch()

    def _watch_for_stop(self) -> None:
        reason = self._courier and self._courier.stop_reason
        if reason == "cancelled":
            self._notices.warn(f"Run {self.id} was cancelled. The script stops if it reads run.should_stop.")
        # A taken id is no reason to give up the training: `epochal sync` finds its records another run.
        if reason in ("cancelled", "fenced") or (self._opening.job and self._opening.job.stop.exists()):
            self._told_to_stop = True

    def _watch_for_overrides(self) -> None:
        """An `init` that could not reach the server has not heard what a fork changed in the config."""
        if self._awaits_start and (started := self._courier and self._courier.sender.started):
            self._awaits_start = False
            own = check_config(self._saved_config)
            wanted = merge_config(own, started.overrides)
            if missed := [key for key in wanted if wanted[key] != own.get(key)]:
                self._notices.warn(
                    f"Run {self.id} sets {', '.join(missed)} in the config, but the server was unreachable at init, so"
                    " this script runs with its own values. Start it again to use the run's."
                )

    def save(self, state: Mapping[str, Any], step: int, metrics: Mapping[str, Any] | None = None) -> None:
        """Save a dict of parts: anything with `state_dict()`, tensors, arrays or plain values.

        It returns once the tensors are copied in memory; writing and uploading go on in the background. The random
        generators' states go along. `metrics` score the checkpoint, and are logged at `step` unless already there.
        """
        with self._meet("save") as meeting:
            loading.check_state(state)
            self._save(step, metrics, lambda saver, *at: saver.save(state, self._saved_config, meeting.values, *at))

    def save_files(self, path: str | os.PathLike[str], step: int, metrics: Mapping[str, Any] | None = None) -> None:
        """Save a file, or a folder's files, under the same policy. They have been copied when this returns."""
        with self._meet("save_files"):
            self._save(step, metrics, lambda saver, *at: saver.save_files(Path(path), *at))

    def _save(
        self, step: int, metrics: Mapping[str, Any] | None, save: Callable[[Saver, int, dict[str, float]], None]
    ) -> None:
        self._check_open()
        try:
            step = read_step(step)
        except ValueError as error:
            raise UsageError(f"Cannot save: {error}.") from None
        if not isinstance(metrics, Mapping | None):
            raise UsageError(f"metrics must be a dict of names and numbers, not {type(metrics).__name__}.")
        scores = {name: float(value) for name, value in self._read(metrics or {}).items()}
        if len(scores) > _MOST_METRICS:
            raise UsageError(f"A checkpoint has at most {_MOST_METRICS:,} metrics. Pass the others to log.")
        if self._saver:
            earlier = self._saver.take_failure() or exiting.store_failure(self._courier)
            save(self._saver, step, scores)
            if earlier:
                raise earlier

    def restore(self, state: MutableMapping[str, Any], *, timeout: float | None = None) -> Checkpoint | None:
        """Load the newest checkpoint made by `save` into the parts, and rewind the run's curves to it.

        Returns None on a first start. Tensors and arrays are filled in place; plain values are replaced in the dict.
        If the server stays unreachable for `timeout` seconds (60, or a day inside a job) this raises.
        """
        with self._meet("restore"):
            loading.check_state(state)
            return self._restore("state", timeout, partial(self._load_state, state, self._saved_config))

    def restore_files(self, directory: str | os.PathLike[str], *, timeout: float | None = None) -> Checkpoint | None:
        """Like `restore`, but writes the newest checkpoint made by `save_files` into `directory`."""

        def load(checkpoint: Checkpoint, parts: list[str] | None, scratch: Path) -> None:
            restoring.download(checkpoint, Path(directory))
            if self._leader:
                paths = {file.path for file in checkpoint._info.files}
                sharing.offer(self._leader, checkpoint, Path(directory), paths, parts)

        with self._meet("restore_files"):
            return self._restore("files", timeout, load)

    def load(self, state: MutableMapping[str, Any], checkpoint: str = "best") -> Checkpoint:
        """Load one of this run's checkpoints into the parts, on every rank, once the server has all that were saved.

        `checkpoint` is a selector. Unlike `restore`, this rewinds nothing and leaves the random generators alone.
        """
        with self._meet("load"):
            self._check_open()
            loading.check_state(state)
            if not self._courier or not self._recorder:
                raise UsageError(f"No server has the checkpoints of run {self.id}: it is offline or disabled.")
            chosen = restoring.by_selector(self._courier, checkpoint, self.flush())
            if chosen._info.kind != "state":
                raise CheckpointError(f"Checkpoint {chosen.id} was made by save_files. Use download() for it.")
            self._load_state(state, None, chosen, None, self._recorder.spool.folder / "restore")
            return chosen

    def _load_state(
        self,
        state: MutableMapping[str, Any],
        config: dict[str, Any] | None,
        checkpoint: Checkpoint,
        parts: list[str] | None,
        scratch: Path,
    ) -> None:
        with checkpoint._provider(scratch) as provide:
            provided: dict[str, Path] = {}

            def note(paths: list[str]) -> Path:
                folder = provide(paths)
                provided.update(dict.fromkeys(paths, folder))
                return folder

            world_size = 1 + len(self._leader.links) if self._leader else 1
            loading.load(state, note, only=parts, config=config, world_size=world_size)
            if self._leader:
                sharing.offer(self._leader, checkpoint, provided[INDEX], provided, parts)

    def _restore(
        self,
        kind: checkpoints.Kind,
        timeout: float | None,
        load: Callable[[Checkpoint, list[str] | None, Path], object],
    ) -> Checkpoint | None:
        self._check_open()
        recorder = self._recorder
        if not recorder or not self._saver or (self._opening.is_new and not self._saver.saves):
            return None
        self._settle()
        if timeout is None:
            timeout = _home.number_from_environment("EPOCHAL_RESTORE_TIMEOUT", 86400 if self._opening.job else 60)
        choices = (
            restoring.on_server(self._courier, timeout) if self._courier else restoring.on_this_machine(recorder.spool)
        )
        self._watch_for_overrides()
        usable = [checkpoint for checkpoint in choices.checkpoints if checkpoint._info.kind == kind]
        if choices.checkpoints and not usable:
            other = "save_files, which restore_files loads" if kind == "state" else "save, which restore loads"
            self._notices.warn(f"Nothing was restored: the checkpoints of run {self.id} were made by {other}.")
            return None
        restored = None
        if usable:
            restored = restoring.load_newest(
                usable, lambda c: load(c, choices.parts, recorder.spool.folder / "restore")
            )
        recorder.record(Kind.REWIND, checkpoints.Rewind(checkpoint=restored.id if restored else None))
        if self._courier:
            self._courier.wait(10)
        return restored

    def _policy(self) -> EffectivePolicy | None:
        started = self._courier and self._courier.sender.started
        return started.policy if started else self._opening.policy

    def _log_system(self, values: dict[str, float]) -> None:
        # Past the limit, the server would refuse the script's points that travel with these.
        if len(self._names) + sum(name not in self._names for name in values) <= limits.SERIES_PER_RUN:
            self._names.update(values)
            self._rows.add(tuple(values), NO_STEP, values.values())

    def _take_rows(self) -> list[list[Group]]:
        batches = super()._take_rows()
        if self._saver:
            self._saver.observe([group for groups in batches for group in groups])
        return batches

    def _settle(self) -> None:
        if self._recorder and self._saver:
            self._describing.join()
            self._report_drops(self._recorder)
            self._saver.wait()
        super()._settle()

    def _report_environment(self, recorder: Recorder, directory: Path, script: Path | None) -> None:
        try:
            described = environment.describe(directory, script, with_git=not self._opening.job)
        except Exception as error:
            self._notices.warn(f"Could not record the run's environment: {error}")
        else:
            recorder.record(Kind.REPORT, ReportAttempt(environment=described))

    def _report_drops(self, recorder: Recorder) -> None:
        if self._dropped != self._reported_drops:
            self._reported_drops = self._dropped
            recorder.record(Kind.REPORT, ReportAttempt(dropped=self._dropped))

    def _end(self, error: BaseException | None) -> None:
        if self._leader and self._signals:
            self._signals.hold()  # A launcher answers one rank's failure with SIGTERM to all, and the run must say so.
        try:
            super()._end(error)
        finally:
            self._let_go()
        if self._signals and self._signals.held and error is None and not self._signals.received:
            self._signals.held = False
            signal.raise_signal(signal.SIGTERM)

    def _record_ending(self, recorder: Recorder, error: BaseException | None) -> None:
        assert self._saver is not None and self._sampler is not None
        self._sampler.stop()
        if self._capture:
            self._capture.stop()
        # A script that was told to stop must not die of the repeated SIGTERM while its last save is on its way.
        leader, self._leader = self._leader, None
        if self._signals and not self._signals.received and not leader:
            self._signals.restore()
        try:
            if leader:
                self._other_ranks_failure = leader.close(ending.is_clean(error))
            self._settle()
            self._saver.close()
        except KeyboardInterrupt as interruption:
            self._record_outcome(recorder, error or interruption)
            raise
        failure = self._saver.take_failure()
        self._record_outcome(recorder, failure if failure and ending.is_clean(error) else error)
        if failure and error is None:
            raise failure

    def _record_outcome(self, recorder: Recorder, error: BaseException | None) -> None:
        if recorder.spool.meta.ends_attempt:
            report = ending.report(error, self._stopped)
            if failure := self._other_ranks_failure:
                # This rank's own error most often only follows from the other's, as a broken collective does.
                own = report.error if report.error and not isinstance(error, RankError) else None
                text = f"On rank 0: {own}\n{failure}" if own else failure
                cause = report.cause if own else "exception"
                report = FinishAttempt(outcome="failed", cause=cause, error=ending.error_text(text))
            report.duration = time.monotonic() - self._started
            recorder.record(Kind.FINISH, report)

    def _let_go(self) -> None:
        if self._signals:
            self._signals.restore()
        if self._capture:
            self._capture.stop()

    def _disown(self) -> None:
        super()._disown()
        if self._leader:
            self._leader.disown()
        self._saver = self._leader = None
        self._let_go()
