"""SIGINT and SIGTERM: a request to stop for a script that reads `should_stop`, and the usual end for any other."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from traceback import walk_stack
from types import FrameType
from typing import Any

from epochal._tracking import waking

# If unwinding hangs, say on a thread that never ends, SIGTERM must still end the process.
_UNWIND_SECONDS = 60


class Terminated(SystemExit):
    """Unwinds the script on SIGTERM, so that its run is closed before the signal takes its course."""


terminations: list[Terminated] = []


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def is_worker_leaving(frame: FrameType | None) -> bool:
    """A pool tells its workers to exit, and sends them SIGTERM in the same breath."""
    return multiprocessing.parent_process() is not None and any(
        (outer.f_globals.get("__name__"), outer.f_code.co_name) == ("multiprocessing.util", "_exit_function")
        for outer, _ in walk_stack(frame)
    )


def die_if_terminated() -> None:
    if terminations:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # While unwinding, a library may have put a handler back.
        os.kill(os.getpid(), signal.SIGTERM)


class Signals:
    def __init__(self, quiet: bool, has_diverged: Callable[[], bool]) -> None:
        self._has_diverged = has_diverged
        self.received = False
        self.holding = self.held = False
        """While `holding`, a SIGTERM only sets `held`."""
        self._quiet = quiet
        self._listening = False
        self._previous: dict[int, Any] = {}

    def catch_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            self._install(signal.SIGTERM)

    def listen(self) -> None:
        self._listening = True
        for number in (signal.SIGINT, signal.SIGTERM):
            self._install(number)

    @property
    def passes_on_sigterm(self) -> bool:
        return callable(self._previous.get(signal.SIGTERM))

    def _install(self, number: int) -> None:
        usable = threading.current_thread() is threading.main_thread() and not is_interactive()
        if usable and number not in self._previous and signal.getsignal(number) is not None:
            self._previous[number] = signal.signal(number, self._handle)
            if multiprocessing.parent_process():
                waking.watch(os.getpid())

    def restore(self) -> None:
        self._listening = self.holding = False
        with suppress(ValueError):  # Only the main thread can. The handler then acts as the earlier one did.
            for number, previous in self._previous.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, previous)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        previous = self._previous[number]
        if number == signal.SIGTERM and (self.holding or is_worker_leaving(frame)):
            self.held = True
        elif number == signal.SIGTERM and self._has_diverged():
            # A launcher repeats the signal, which must not cut short an earlier, healthy save.
            self.received = self.holding = True
            terminations.append(Terminated(128 + number))
            raise terminations[0]
        # Schedulers repeat SIGTERM, so only a second Ctrl-C is taken as impatience.
        elif self._listening and not (self.received and number == signal.SIGINT):
            if not self.received and not self._quiet:
                with suppress(OSError):
                    os.write(2, b"epochal: Stopping at the next step. Ctrl-C stops at once.\n")
            self.received = True
            if callable(previous) and previous is not signal.default_int_handler:
                previous(number, frame)
        elif callable(previous):
            previous(number, frame)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        elif previous == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            terminations.append(Terminated(128 + number))
            timer = threading.Timer(_UNWIND_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))
            timer.daemon = True
            timer.start()
            raise terminations[0]
