"""One attempt of one job on this worker: start it, watch it, deliver what it left, and report."""

import errno
import logging
import math
import os
import tarfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from epochal._errors import ApiError, EpochalError, UnreachableError
from epochal._files import write_atomically
from epochal._job import JobFolder
from epochal._notices import Notices
from epochal._spool import spool as spools
from epochal._spool import sync
from epochal._spool.courier import Courier
from epochal._spool.recorder import Recorder
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._threads import start_thread
from epochal._transport import Transport, route
from epochal.protocol.jobs import Assignment, Gpu
from epochal.protocol.runs import FinishAttempt, StartedRun
from epochal_worker.agent import launching
from epochal_worker.agent.masking import Masker
from epochal_worker.agent.outcome import Ending, StopReason, classify
from epochal_worker.agent.process import JobProcess, kernel_kills, kill_strays
from epochal_worker.agent.workspace import Workspace

_OUTPUT_CHARS = 4000
_PATIENCE = 15

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """What all of a worker's executions share."""

    transport: Transport
    workspace: Workspace
    python: Path
    stopping: threading.Event
    """The worker is going away: jobs get their grace."""
    hurrying: threading.Event
    """And now without it."""


class Execution:
    """With no assignment, it takes over the folder that an earlier life of this worker left."""

    def __init__(
        self, host: Host, run: StartedRun, assignment: Assignment | None = None, gpus: Sequence[Gpu] = ()
    ) -> None:
        self.run = run
        self.gpus = gpus
        """Given back as soon as its processes are gone."""
        self.ran_out_of_disk = False
        self._host = host
        self._job = JobFolder(host.workspace.jobs / f"{run.id}-{run.attempt}")
        self._exit_file = self._job.path / "exit"
        self._outcome_file = self._job.path / "outcome.json"
        self._courier: Courier | None = None
        self._output = ""
        self.thread = start_thread(f"job-{run.id}", lambda: self._execute(assignment))

    @property
    def holds_lease(self) -> bool:
        return self._courier is None or self._courier.holds_lease

    def _execute(self, assignment: Assignment | None) -> None:
        console = None
        try:
            self._job.path.mkdir(mode=0o700, exist_ok=assignment is None)
            write_atomically(self._job.run_file, self.run.model_dump_json().encode())
            console = self._open_console()
            report = self._run_process(assignment, console) if assignment else self._recall()
        except Exception as error:
            report = self._setup_failure(error)
        self.gpus = ()
        with suppress(OSError):
            write_atomically(self._outcome_file, report.model_dump_json().encode())
        try:
            self._conclude(report, console)
        except UnreachableError:
            log.warning("Run %s could not be reported. This worker will do so when it next starts.", self.run.id)
        finally:
            if self._courier:
                self._courier.close()

    def _open_console(self) -> Recorder:
        """The job's output has a spool of its own, whose courier also keeps the lease."""
        home = self._job.path / "console"
        meta = Meta(url=self._host.transport.url, run=self.run.id, attempt=self.run.attempt)
        earlier = spools.folders(home)
        spool = (Spool.take_over(earlier[0]) if earlier else None) or Spool.create(home, meta)
        sender = Sender(spool, self._host.transport, Notices(silent=True))
        sender.started = self.run
        self._courier = Courier(sender, Notices(silent=True), beats=True)
        return Recorder(spool, self._courier, Notices())

    def _run_process(self, assignment: Assignment, console: Recorder) -> FinishAttempt:
        host, job = self._host, self._job
        while True:
            try:
                cwd = launching.unpack_code(host.transport, assignment, job.path)
                break
            except UnreachableError:
                if host.stopping.is_set():
                    return classify(Ending(None, "worker_stopped"))
        masker = Masker([assignment.token, *assignment.secrets.values()])

        def show(text: str) -> None:
            console.print(text)
            self._output = (self._output + text)[-_OUTPUT_CHARS:]

        kills = kernel_kills()
        process = JobProcess(
            launching.command(assignment, host.python, job.path),
            cwd,
            launching.environment(assignment, host.python, job, host.transport.url, self.gpus),
            self._exit_file,
            lambda text: show(masker.feed(text)),
        )
        try:
            told = self._supervise(process, assignment.job.timeout or math.inf, assignment.job.grace)
        finally:
            code = process.close()
        show(masker.finish())
        self.ran_out_of_disk = code != 0 and os.strerror(errno.ENOSPC) in self._output
        told = told or ("worker_stopped" if host.stopping.is_set() and code != 0 else None)
        return classify(Ending(code, told, job.stopped.exists(), kernel_kills() > kills, self._output))

    def _supervise(self, process: JobProcess, timeout: float, grace: float) -> StopReason | None:
        deadline = time.monotonic() + timeout
        while not (told := self._stop_reason(deadline)):
            if process.has_ended(0.05):
                return None
        log.info("Stopping run %s (%s).", self.run.id, told)
        try:
            self._job.stop.write_text(told)
            listens = self._job.listening.exists()
        except OSError:
            listens = False
        if not listens:
            process.terminate()
        deadline = time.monotonic() + grace
        while not process.has_ended(0.05) and time.monotonic() < deadline and not self._host.hurrying.is_set():
            pass
        return told

    def _stop_reason(self, deadline: float) -> StopReason | None:
        if self._courier and self._courier.stop_reason:
            return "cancelled" if self._courier.stop_reason == "cancelled" else "fenced"
        if self._host.stopping.is_set():
            return "worker_stopped"
        return "timeout" if time.monotonic() > deadline else None

    def _recall(self) -> FinishAttempt:
        """How a job ended while no worker was there to report it."""
        kill_strays(self._job.path)
        with suppress(OSError, ValueError):
            return FinishAttempt.model_validate_json(self._outcome_file.read_bytes())
        code, told = None, None
        with suppress(OSError, ValueError):
            code = int(self._exit_file.read_text())
        with suppress(OSError):
            told = self._job.stop.read_text() or None
        return classify(Ending(code, told, self._job.stopped.exists()))  # type: ignore[arg-type]

    def _setup_failure(self, error: Exception) -> FinishAttempt:
        log.error("Run %s could not be started: %s", self.run.id, error)
        message = f"The worker could not start it: {error}"
        if self._host.workspace.trouble() or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            self.ran_out_of_disk = True
            return FinishAttempt(outcome="interrupted", cause="worker_disk", error=message)
        if not isinstance(error, EpochalError | OSError | ValueError | tarfile.TarError):
            log.exception("This is a bug in the worker.", exc_info=error)
        return FinishAttempt(outcome="failed", cause="setup", error=message)

    def _conclude(self, report: FinishAttempt, console: Recorder | None) -> None:
        """The outcome comes last, so that whoever sees it can count on the run's data being there."""
        problems = [problem for folder in spools.folders(self._job.path) for problem in self._deliver(folder)]
        for problem in problems:
            log.warning("Run %s: %s", self.run.id, problem)
        if problems and report.outcome == "finished":
            kept = self._host.workspace.kept / self._job.path.name
            message = f"Not all that it recorded has reached the server. {problems[0]} What is left is in {kept}."
            report = FinishAttempt(outcome="failed", cause="undelivered", exit_code=report.exit_code, error=message)
        if console and self._courier:
            console.close()
            while not self._courier.wait(_PATIENCE) and not isinstance(self._courier.error, ApiError):
                self._give_up_if_stopping()
            console.spool.close()

        address = route("runs", self.run.id, "attempts", self.run.attempt, "finish")
        while True:
            try:
                status = self._host.transport.call("POST", address, report, patience=_PATIENCE)["status"]
                log.info("Run %s is %s%s.", self.run.id, status, f" ({report.cause})" if report.cause else "")
                break
            except ApiError as error:
                log.warning("Run %s: %s", self.run.id, error)
                break
            except UnreachableError:
                self._give_up_if_stopping()
        self._host.workspace.retire(self._job.path, keep=report.outcome == "failed")

    def _deliver(self, folder: Path) -> list[str]:
        """Take over a spool of the dead job. Returns what went wrong."""
        while True:
            try:
                spool = Spool.take_over(folder)
            except (EpochalError, OSError) as error:
                return [str(error)]
            if spool is None:
                return []
            delivery = sync.deliver(spool, self._host.transport, _PATIENCE)
            if not isinstance(delivery.error, UnreachableError):
                return delivery.losses + ([str(delivery.error)] if delivery.error else [])
            self._give_up_if_stopping()

    def _give_up_if_stopping(self) -> None:
        if self._host.stopping.is_set():
            raise UnreachableError("The worker is stopping.")
