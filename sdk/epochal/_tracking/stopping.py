"""What `should_stop` listens to: signals, the server and a job's worker."""

import time
from collections.abc import Callable

from epochal._job import JobFolder, note
from epochal._spool.sender import Sender
from epochal._tracking import loaders
from epochal._tracking.signals import Signals
from epochal.protocol.orders import STOP_CAUSES

_DIVERGED = "diverged"
"""What is left is not worth a save, so the script is not asked to stop. The worker's SIGTERM ends it."""


class StopFlag:
    """It hears nothing before `open` and after `close`."""

    def __init__(self, quiet: bool) -> None:
        self.is_set = False
        """Whether the script has been given a True."""
        self.is_read = False
        self.is_deferred = False
        """The next read gives the answer that the ranks have just agreed on in `should_save`."""
        self.is_one_of_several = self._is_noted = False
        self.signals = Signals(quiet, lambda: bool(self._job and self._job.stop_reason() == _DIVERGED))
        self._sender: Sender | None = None
        self._job: JobFolder | None = None
        self._awaits_first_read = self.is_told = False

    def open(self, sender: Sender | None, job: JobFolder | None) -> None:
        self._sender, self._job, self._awaits_first_read = sender, job, True
        self.signals.catch_sigterm()
        loaders.protect()

    def listen(self) -> None:
        """From here on, a signal or the worker only asks for a stop."""
        if self._awaits_first_read:
            self._awaits_first_read = False
            self.signals.listen()
            self.watch()
            if self._job:
                note(self._job.listening)
                self._is_noted = self.is_one_of_several and not self.signals.passes_on_sigterm
                if self._is_noted:
                    self._job.note_rank(is_in_run=True)

    def read(self, agree: Callable[[bool], bool]) -> bool:
        """`agree` turns this process's wish into the answer of all ranks."""
        if not self.is_read:
            self.is_read = True
            self.listen()
        if self.is_deferred:
            self.is_deferred = False
        elif not self.is_set and agree(self.is_told or self.signals.received):
            self.set()
        return self.is_set

    def set(self) -> None:
        self.is_set = True
        if self._job:
            note(self._job.stopped)

    @property
    def is_wanted(self) -> bool:
        """Whether this process has been told to stop, and so may be killed soon."""
        return self.is_set or self.is_told or self.signals.received or self.signals.held

    def watch(self) -> None:
        """Called in the background, so that `read` never touches the disk in a training loop."""
        reason = self._sender and self._sender.stop_reason
        if self._sender and reason == "cancelled":
            client = self._sender.client
            advice = "The script stops if it reads run.should_stop."
            client.notices.warn(f"Run {client.spool.meta.run} was cancelled. {advice}")
        # A taken id is no reason to give up the training: `epochal sync` finds its records another run.
        of_server = reason if reason in ("cancelled", "fenced", *STOP_CAUSES) else None
        of_worker = job.stop_reason() if (job := self._job) else None
        if {of_server, of_worker} - {None, _DIVERGED}:
            self.is_told = True

    def keep_watching(self) -> None:
        """For a process that has no recorder to call `watch`."""
        while self._job and not self.is_told:
            self.watch()
            time.sleep(0.2)

    def note_leaving(self) -> None:
        if self._job and self._is_noted:
            self._job.note_rank(is_in_run=False)

    def close(self) -> None:
        self._awaits_first_read, self._job = False, None
        loaders.release()
        self.signals.restore()
