"""Ends what is left of a torchrun as soon as one of its ranks has died without a word.

The others can no longer save. They take torchrun's SIGTERM as a request to stop, so one that sits in a collective would
hold its GPU until torchrun gives up on it, after 30 s.
"""

import threading
from collections.abc import Sequence
from pathlib import PurePath

from epochal.internal import JobFolder
from epochal_worker.job import failures, outcome
from epochal_worker.job.console import Tail
from epochal_worker.job.process import JobProcess

_RECENT_SECONDS = 10


class Survivors:
    def __init__(self, job: JobFolder, command: Sequence[str], tail: Tail) -> None:
        self._job, self._tail = job, tail
        self._is_torchrun = PurePath(command[0]).name == "torchrun"
        self._is_closing = threading.Event()
        self.exit_code: int | None = None
        """What torchrun was about to exit with, if it was not waited for."""

    def hear(self, text: str) -> None:
        if failures.torchrun_is_closing(text) or "ChildFailedError" in text:
            self._is_closing.set()

    def check(self, process: JobProcess) -> None:
        """It costs nothing until torchrun has spoken."""
        if not self._is_closing.is_set():
            return
        output, ranks, notes = self._tail.of_the_last(_RECENT_SECONDS), process.ranks(), self._job.noted_ranks()
        if not ranks and self._is_torchrun and outcome.names_a_killed_rank(output):
            self.exit_code = 1  # It has said all, and unloading torch would take it half a second more.
            process.kill()
        elif not failures.torchrun_is_closing(output):
            self._is_closing.clear()
        elif ranks and not any(map(self._job.is_saving_in, ranks)):
            has_lost_one = any(pid not in ranks and not note.stat().st_size for pid, note in notes.items())
            if has_lost_one:
                process.kill_ranks(notes)
                for note in notes.values():  # With --max-restarts, other ranks follow.
                    note.unlink(missing_ok=True)
