"""Sees one allocation through, in a thread of its own: its launcher runs the job, and then this reports it."""

import logging
import threading
from contextlib import suppress

from epochal import EpochalError
from epochal.internal import spool_folders, start_thread, write_atomically
from epochal.protocol.jobs import Assignment, Holding
from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent import reporting
from epochal_worker.agent.launcher import Allocation, Backend
from epochal_worker.job import outcome, peers
from epochal_worker.job.host import Host

_RETRY_SECONDS = 15

log = logging.getLogger(__name__)


class Execution:
    def __init__(self, backend: Backend, allocation: Allocation) -> None:
        self.allocation = allocation
        self.launcher = backend.launcher(allocation)
        self.is_storing = False
        """Its processes are gone, and what they left is on its way to the server."""
        self.is_over = False
        """The worker no longer answers for it. One that stops still answers for the jobs that outlive it."""
        self.done = threading.Event()

    @property
    def holds_lease(self) -> bool:
        return self.allocation.console is None or self.allocation.console.sender.holds_lease

    @property
    def holding(self) -> Holding:
        own = self.allocation
        gpus = [gpu.index for gpu in own.gpus]
        return Holding(
            run=own.run.id,
            attempt=own.run.attempt,
            gpus=gpus,
            share=own.share,
            waiting=own.waiting,
            storing=self.is_storing,
        )

    def begin(self, assignment: Assignment | None = None) -> None:
        """With no assignment, it takes over the folder that an earlier life of this worker left."""
        start_thread(f"job-{self.allocation.run.id}", lambda: self._execute(assignment))

    def _execute(self, assignment: Assignment | None) -> None:
        is_reported = False
        try:
            is_reported = self._see_through(assignment)
            if console := self.allocation.console:
                console.sender.close()
        finally:  # Whatever went wrong, the worker must get its slot back and be able to stop.
            self.is_over = is_reported or not self.launcher.outlives_worker
            self.done.set()

    def _see_through(self, assignment: Assignment | None) -> bool:
        """Whether it has been reported."""
        own = self.allocation
        report = self._start(assignment) if assignment else None
        while True:
            try:
                if report := report or self.launcher.watch():
                    # A full disk breaks a job in many ways, and none of them should use up its retries.
                    if assignment and report.outcome == "failed" and (trouble := own.workspace.trouble()):
                        report = outcome.disk_trouble(trouble, report.duration)
                    self._conclude(report)
                return report is not None
            except Exception as error:
                is_expected = isinstance(error, EpochalError | OSError)
                log.warning("Run %s is not reported yet: %s", own.run.id, error, exc_info=not is_expected)
                # The server keeps a job that outlives its worker for that worker, so giving up would leave it waiting.
                if not self.launcher.outlives_worker or own.host.stopping.wait(_RETRY_SECONDS):
                    log.warning("Run %s will be reported when this worker next starts.", own.run.id)
                    return False

    def _start(self, assignment: Assignment) -> FinishAttempt | None:
        """How it ends, if it cannot start."""
        job, workspace = self.allocation.job, self.allocation.workspace
        if assignment.job.nodes > 1 and not self.launcher.outlives_worker:  # A scheduler runs all of them.
            self.allocation.node = assignment.node
        self.allocation.brought_token = (assignment.job.env | assignment.secrets).get("EPOCHAL_TOKEN")
        if self.allocation.is_apart:
            self.allocation.host = self.allocation.with_token(assignment.token)
        if trouble := workspace.trouble():  # It began while the claim was waiting.
            return outcome.disk_trouble(trouble)
        try:
            job.path.mkdir(mode=0o700)
            if self.allocation.node is not None:
                job.node_file.write_text(str(self.allocation.node))
            self.launcher.start(assignment)
            for own in job.of_each_node():
                workspace.copies.lend(own.path)
            write_atomically(job.run_file, assignment.run.model_dump_json().encode())  # Last: it marks the rest whole.
        except Exception as error:
            workspace.retire(job.path, keep=False)  # The launcher may have left the job's token there.
            return outcome.setup_failure(assignment.run.id, error)
        return None

    def _conclude(self, report: FinishAttempt) -> None:
        own = self.allocation
        own.gpus, own.waiting, self.is_storing = (), None, True
        if own.node is not None:
            report = report.model_copy(update={"node": own.node})
        # A console that the worker did not write itself is delivered as any spool of the job is.
        is_inherited = own.console is None and (own.is_apart or spool_folders(own.job.path / "console"))
        if not is_inherited:
            self._close_console(own.host)  # Its last output is on disk before the outcome is.
        with suppress(OSError):
            outcome.save(own.outcome_file, report)
        host = own.as_job() if is_inherited else own.host  # This waits out an outage, so the outcome is saved first.
        if is_inherited:
            self._close_console(host)
        peers.report_ending(host, own.run, report)
        reporting.conclude(own, report)

    def _close_console(self, host: Host) -> None:
        own = self.allocation
        try:
            if own.job.path.exists():
                own.open_console(host).recorder.close()
        except (EpochalError, OSError) as error:
            log.warning("Run %s: %s", own.run.id, error)
