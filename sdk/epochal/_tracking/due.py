"""What `should_save` listens to: the clock, a request, and all that `should_stop` does."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from traceback import walk_stack

from epochal._tracking.ranks.leader import Alone, Leader
from epochal._tracking.ranks.member import Member
from epochal._tracking.stopping import StopFlag


class SaveFlag:
    """Only rank 0's clock and requests count. All else here changes on every rank alike."""

    def __init__(self, stop: StopFlag) -> None:
        self.every = self._deadline = math.inf
        self.quiet_until = -math.inf
        """Until then, a process that is alone need not call `read` unless it has been asked or told something."""
        self.has_clock = True
        self.is_read = self.is_asked = False
        self._stop = stop
        self._is_due = self._has_saved_for_stop = False

    def restart_clock(self) -> None:
        self._deadline = monotonic() + self.every if self.has_clock else math.inf
        self.quiet_until = -math.inf

    def read(self, ranks: Alone | Leader | Member) -> bool:
        stop = self._stop
        if not self.is_read:
            self.is_read = True
            stop.listen()
        if self._is_due:
            return True
        if stop.is_set:
            if not self._has_saved_for_stop:
                return True
            if not stop.is_read:
                raise SystemExit(0)
        stopping, due = stop.is_told or stop.signals.received, self.is_asked or monotonic() >= self._deadline
        if not isinstance(ranks, Alone):
            stopping, due = ranks.agree_to_save(stopping, due)
        if stopping and not stop.is_set:
            stop.set()
            due = True
        # A stop that came between this False and the script's look at `should_stop` would end it without a save.
        stop.is_deferred = not due
        self._is_due = due
        self.quiet_until = self._deadline if isinstance(ranks, Alone) and not (due or stop.is_set) else -math.inf
        return due

    @contextmanager
    def saving(self) -> Iterator[bool]:
        """Gives whether the save was asked for. After one for a stop, it ends a script that would not end by itself."""
        stop, was_asked = self._stop, self.is_asked
        yield was_asked
        if was_asked:  # A request that came during the save is still to be answered.
            self.is_asked = False
        self._is_due = stop.is_deferred = False
        self._has_saved_for_stop = stop.is_set
        self.restart_clock()
        if stop.is_set and not stop.is_read and not _may_read_should_stop():
            raise SystemExit(0)


def _may_read_should_stop() -> bool:
    """A loop may look only after a save, so for the first time now. If it does not, its next `should_save` ends it."""
    return any("should_stop" in frame.f_code.co_names for frame, _ in walk_stack(sys._getframe()))
