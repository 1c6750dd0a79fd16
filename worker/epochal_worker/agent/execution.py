"""One attempt of one job on this worker, in a thread of its own: keep its lease, run it, and report."""

import errno
import logging
import os
from collections.abc import Sequence
from contextlib import suppress

from epochal._errors import AuthError, EpochalError, UnreachableError
from epochal._files import write_atomically
from epochal._job import JobFolder
from epochal._notices import Notices
from epochal._spool import spool as spools
from epochal._spool.courier import Courier
from epochal._spool.recorder import Recorder
from epochal._spool.sender import Sender
from epochal._spool.spool import Meta, Spool
from epochal._threads import start_thread
from epochal.protocol.jobs import Assignment, Gpu
from epochal.protocol.runs import FinishAttempt, StartedRun
from epochal_worker.agent import outcome, reporting, supervision
from epochal_worker.agent.host import Host

_NO_SPACE = [os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)]

log = logging.getLogger(__name__)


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
        self._outcome_file = self._job.path / "outcome.json"
        self._courier: Courier | None = None
        self._console: Recorder | None = None
        self.thread = start_thread(f"job-{run.id}", lambda: self._execute(assignment))

    @property
    def holds_lease(self) -> bool:
        return self._courier is None or self._courier.holds_lease

    def _execute(self, assignment: Assignment | None) -> None:
        try:
            report = self._attempt(assignment) if assignment else self._recall()
            self.gpus = ()
            if self._console:
                self._console.close()  # Its last output is on disk before the outcome is.
            with suppress(OSError):
                write_atomically(self._outcome_file, report.model_dump_json().encode())
            reporting.conclude(self._host, self.run, self._job.path, report, self._console)
        except (UnreachableError, AuthError) as error:
            log.warning("%s Run %s will be reported when this worker next starts.", error, self.run.id)
        except Exception:
            log.exception("Run %s could not be reported. It is queued again when its lease expires.", self.run.id)
        finally:
            if self._courier:
                self._courier.close()

    def _attempt(self, assignment: Assignment) -> FinishAttempt:
        workspace = self._host.workspace
        if trouble := workspace.trouble():  # It began while the claim was waiting.
            return outcome.disk_trouble(trouble)
        try:
            self._job.path.mkdir(mode=0o700)
            write_atomically(self._job.run_file, self.run.model_dump_json().encode())
            show = self._open_console().print
            report = outcome.classify(
                supervision.run(self._host, self._job, assignment, self.gpus, show, self._stop_reason)
            )
        except Exception as error:
            is_expected = isinstance(error, EpochalError | OSError | ValueError)
            log.error("Run %s could not be started: %s", self.run.id, error, exc_info=not is_expected)
            report = outcome.setup_failure(error)
        if report.outcome != "failed":
            return report
        self.ran_out_of_disk = any(words in (report.error or "") for words in _NO_SPACE)
        # A full disk breaks a job in many ways, and none of them should use up its retries.
        trouble = workspace.trouble()
        return outcome.disk_trouble(trouble) if trouble else report

    def _recall(self) -> FinishAttempt:
        ending = supervision.recall(self._job)
        try:
            self._open_console()
        except (EpochalError, OSError) as error:
            log.warning("Run %s: %s", self.run.id, error)
        try:
            return FinishAttempt.model_validate_json(self._outcome_file.read_bytes())
        except (OSError, ValueError):
            return outcome.classify(ending)

    def _open_console(self) -> Recorder:
        """The job's output has a spool of its own, whose courier also keeps the lease."""
        home = self._job.path / "console"
        meta = Meta(url=self._host.transport.url, run=self.run.id, attempt=self.run.attempt)
        earlier = spools.folders(home)
        spool = (Spool.take_over(earlier[0]) if earlier else None) or Spool.create(home, meta)
        sender = Sender(spool, self._host.transport, Notices(silent=True))
        sender.started = self.run
        self._courier = Courier(sender, Notices(silent=True), beats=True)
        self._console = Recorder(spool, self._courier, Notices())
        return self._console

    def _stop_reason(self) -> outcome.StopReason | None:
        if self._courier and self._courier.stop_reason:
            return "cancelled" if self._courier.stop_reason == "cancelled" else "fenced"
        return "worker_stopped" if self._host.stopping.is_set() else None
