"""The two ways to end a job's processes. Both take at most the job's grace."""

import time
from collections.abc import Callable
from contextlib import suppress

from epochal.internal import JobFolder, write_atomically
from epochal_worker.job import failures
from epochal_worker.job.process import JobProcess

_OWN_ERROR_SECONDS = 2
_QUIET_SECONDS = 3
_QUIET_BYTES = 256 * 1024


class Stopping:
    def __init__(self, process: JobProcess, job: JobFolder, reason: str, grace: float, hurry: Callable[[], bool]):
        self._process, self._job, self._hurry = process, job, hurry
        self._deadline = time.monotonic() + grace
        self._is_asked = False
        with suppress(OSError):
            write_atomically(job.stop, reason.encode(), sync=False)
            self._is_asked = reason != "diverged"  # Nobody needs a last checkpoint of NaN.

    def in_good_order(self, is_anyone_listening: Callable[[], bool]) -> bool:
        """A script that reads `should_stop`, here or on another node, gets no signal. Returns whether one was sent."""
        self._wait_while(lambda: self._is_asked and (self._job.listening.exists() or is_anyone_listening()))
        if self._process.has_ended(0):
            return False
        self._process.terminate()
        self._wait_while(lambda: True)
        return True

    def abruptly(self, output: Callable[[], str]) -> str | None:
        """For a node whose ranks may be stuck in a dead collective. It gets time only for as long as it saves.

        Returns its last output before the signal, or None if it was ending anyway, so that its exit code counts.
        """
        process, job = self._process, self._job
        with suppress(OSError):
            job.cut_off.touch()
        self._wait(_OWN_ERROR_SECONDS)
        self._wait_while(lambda: job.stopped.exists() or job.is_saving)
        if process.has_ended(0):
            return None
        if failures.torchrun_is_closing(before := output()):
            process.kill_ranks()  # It then names the one that failed.
            self._wait(_QUIET_SECONDS)
            return None if process.has_ended(0) else before
        process.terminate()
        written = -_QUIET_BYTES
        while (now := process.written_bytes()) - written >= _QUIET_BYTES:
            written = now
            self._wait(_QUIET_SECONDS)
        return before

    def _wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._wait_while(lambda: time.monotonic() < until)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while time.monotonic() < self._deadline and not self._hurry() and condition():
            if self._process.has_ended(0.05):
                return
