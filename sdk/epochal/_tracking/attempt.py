"""The output of an attempt, which has more to record than points: its config, console and host, and how it ended."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from epochal._copies import Copies
from epochal._errors import CheckpointError, EpochalError, UsageError
from epochal._job import JobFolder
from epochal._settings import Settings
from epochal._spool.records import Kind
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._stalls.script import ScriptWatcher
from epochal._threads import start_thread
from epochal._tracking import ending, environment, system
from epochal._tracking.configuring import Configuration
from epochal._tracking.due import SaveFlag
from epochal._tracking.orders import take_save_request
from epochal._tracking.origin import Origin
from epochal._tracking.output import Output, SpoolOutput
from epochal._tracking.points import Points
from epochal._tracking.ranks.contributor import Contributor
from epochal._tracking.ranks.leader import Alone, Leader
from epochal._tracking.saver import Saver
from epochal._tracking.signals import is_interactive, is_worker_leaving
from epochal._tracking.stopping import StopFlag
from epochal.protocol.policy import EffectivePolicy
from epochal.protocol.runs import ReportAttempt
from epochal.protocol.uses import RecordUse


class AttemptOutput(SpoolOutput):
    def __init__(
        self,
        points: Points,
        spool: Spool,
        sender: Sender | None,
        config: Configuration,
        stop: StopFlag,
        policy: EffectivePolicy | None,
    ) -> None:
        super().__init__(points, spool, sender)
        self.config = config
        self.ranks: Alone | Leader = Alone()
        self.saver = Saver(self.recorder, policy)
        points.observe = self.saver.room.observe
        self.saver.collector.is_stopping = lambda: stop.is_wanted
        self._stop = stop
        self._started = time.monotonic()
        self._reported_drops = points.dropped
        self._tees: list[_Tee] = []
        self._ended = threading.Event()
        self._describing: list[threading.Thread] = []
        self.watcher: ScriptWatcher | None = None

    def watch(self, origin: Origin) -> None:
        """Start to record the console, the system and the environment. Only the process that opened the run does."""
        settings, job = Settings(), JobFolder.of_this_process()
        if settings.console and not job:  # A job's output is captured whole by its worker.
            for stream in [sys.stdout] if sys.stdout is sys.stderr else [sys.stdout, sys.stderr]:
                with suppress(AttributeError, TypeError):  # There is no stream, or it takes no attributes.
                    self._tees.append(_Tee(stream, partial(self._print, origin)))
        if not job:
            self.watcher = ScriptWatcher(self.recorder, is_interactive())
            self.watcher.ask_ranks = self.saver.collector.stacks
            self.watcher.start()
        self._stop.open(self.sender, job)
        self.recorder.on_tick += [self._stop.watch, origin.poll, self.report, Copies().tidy_if_due]
        self.report()
        if (seconds := settings.system_seconds) and not (job and job.node() is not None):  # Or each node's worker does.
            sample = partial(system.sample, self.points.add_system, seconds, Path.cwd(), self.notices, self._ended)
            start_thread("system", sample)
        describe = partial(self._report_environment, Path.cwd(), environment.main_script(), with_git=not job)
        self._describing.append(start_thread("environment", describe))

    def hear_requests(self, due: SaveFlag) -> None:
        """Tell the server once the script reads `should_save`, and from then on pass its requests on."""
        job, is_reported = JobFolder.of_this_process(), False

        def hear() -> None:
            nonlocal is_reported
            if due.is_read and not is_reported:
                is_reported = True
                self.recorder.record(Kind.REPORT, ReportAttempt(saves_on_request=True))
            if is_reported and take_save_request(self.sender, job):
                due.is_asked = True

        self.recorder.on_tick.append(hear)

    def _print(self, origin: Origin, text: str) -> None:
        self.recorder.print(text)
        if self.watcher:
            self.watcher.printed += 1
        if origin.note_printing():
            self.points.rows.layouts.clear()  # So that the next `log` takes the checked path, which tells `origin`.

    def _report_environment(self, directory: Path, script: Path | None, with_git: bool) -> None:
        try:
            described = environment.describe(directory, script, with_git)
        except Exception as error:
            self.notices.warn(f"Could not record the run's environment: {error}")
        else:
            self.recorder.record(Kind.REPORT, ReportAttempt(environment=described))

    def report(self) -> None:
        try:
            if news := self.config.news():
                self.recorder.record(Kind.REPORT, news)
        except UsageError as error:
            self.notices.warn(f"A change to run.config was not recorded: {error}")
        if (dropped := self.points.dropped) != self._reported_drops:
            self._reported_drops = dropped
            self.recorder.record(Kind.REPORT, ReportAttempt(dropped=dropped))

    def settle(self) -> None:
        self.drain()
        for thread in self._describing:
            thread.join()
        self.report()
        self.saver.wait()
        super().settle()

    def end(self, error: BaseException | None) -> None:
        signals, of_other_rank = self._stop.signals, None
        if isinstance(self.ranks, Leader):
            signals.holding = True  # A launcher answers a rank's failure with SIGTERM to all, and the run must say so.
        elif not signals.received and not is_worker_leaving(None):
            signals.restore()  # But a script that was told to stop must outlive a repeated SIGTERM while it uploads.
        self.saver.collector.is_stopping = lambda: self._stop.is_wanted or not ending.is_clean(error)
        self._ended.set()
        if self.watcher:
            self.watcher.close()
        self._stop_capturing()
        # Python prints the traceback only when it has left the `with` block, and so the run.
        if self._tees and isinstance(error, Exception) and error is not getattr(sys, "last_value", None):
            self.recorder.print(f"{ending.report(error, False).error}\n")
        try:
            of_other_rank = self.ranks.close(ending.is_clean(error))
            self.settle()
            self.saver.close()
        except KeyboardInterrupt as interruption:
            self._record_outcome(error or interruption, of_other_rank)
            raise
        if self.saver.failure and ending.is_clean(error):
            failure = CheckpointError(self.saver.failure)
            self._record_outcome(failure, of_other_rank, "undelivered")
            raise failure
        self._record_outcome(error, of_other_rank)

    def _record_outcome(self, error: BaseException | None, of_other_rank: str | None, cause: str | None = None) -> None:
        if self.spool.meta.ends_attempt:
            report = ending.report(error, self._stop.is_set, of_other_rank)
            report.cause = cause or report.cause
            report.duration = time.monotonic() - self._started
            report.ended = datetime.now(timezone.utc) if self.spool.meta.url is None else None
            self.recorder.record(Kind.FINISH, report)

    def close(self) -> EpochalError | None:
        try:
            return super().close()
        finally:
            self.saver.collector.close()

    def disown(self) -> None:
        self._stop_capturing()
        self.saver.collector.disown()
        if self.watcher:
            self.watcher.disown()

    def _stop_capturing(self) -> None:
        for tee in self._tees:
            tee.remove()


class RankOutput(Output):
    """On every rank but 0. It records nothing, and at its end sees its parts of checkpoints to safety."""

    def __init__(self, points: Points, contributor: Contributor, stop: StopFlag) -> None:
        super().__init__(points)
        self._contributor, self._stop = contributor, stop
        self._has_failed = False

    def add_use(self, use: RecordUse) -> None:
        self._contributor.pass_on(use)

    def end(self, error: BaseException | None) -> None:
        self._has_failed = not ending.is_clean(error)
        self._stop.signals.holding = True

    def close(self) -> EpochalError | None:
        return self._contributor.close(lambda: self._has_failed or self._stop.is_wanted)

    def disown(self) -> None:
        self._contributor.disown()


class _Tee:
    """Stands in for a stream's `write`. The stream stays, so logging handlers that already hold it are heard too."""

    def __init__(self, stream: Any, copy: Callable[[str], None]) -> None:
        self._stream, self._write = stream, stream.write
        self._was_patched = "write" in vars(stream)
        self._copy: Callable[[str], None] | None = copy
        stream.write = self

    def __call__(self, text: str) -> Any:
        written = self._write(text)
        if (copy := self._copy) and isinstance(text, str):
            copy(text)
        return written

    def remove(self) -> None:
        self._copy = None  # Someone else may have wrapped it since.
        if self._stream.write is self:
            if self._was_patched:
                self._stream.write = self._write
            else:
                del self._stream.write
