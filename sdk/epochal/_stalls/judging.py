"""Whether a run has stalled. Pure."""

import math
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

_START_FACTOR, _LONGEST_START = 10, 3600
_PRINTING_STARTS = 5
_PAUSE_FACTOR = 3


class Pulse(BaseModel):
    """The signs of life on one node, or on all. Only a change in a count means anything."""

    marks: int = 0
    printed: int = 0
    busy: int = 0
    """It grows while the processes use the CPU."""
    is_expected: bool = False
    """A process has imported the SDK, so it may be on its way to `init`."""
    is_open: bool = False
    """A living process has a run open."""
    is_working: bool = False
    is_paused: bool = False


def combine(pulses: Iterable[Pulse]) -> Pulse:
    columns = zip(*(vars(pulse).values() for pulse in pulses), strict=True)
    totals = [any(column) if isinstance(column[0], bool) else sum(column) for column in columns]
    return Pulse.model_validate(dict(zip(Pulse.model_fields, totals, strict=True)))


class Judge:
    def __init__(self, record_after: float, restart_after: float | None = None) -> None:
        self.record_after, self.restart_after = record_after or math.inf, restart_after or math.inf
        self.idle = self.last_idle = 0.0
        """The seconds without progress: so far, and before the last progress."""
        limit = restart_after or self.record_after
        self.start_seconds = max(limit, min(_START_FACTOR * limit, _LONGEST_START))
        """The limit until the first step, which may have to load data and compile, and after the run's end."""
        self.age = self._unmarked = 0.0
        self._last = Pulse()
        self._is_stalled = self._has_worked = False

    def advance(self, pulse: Pulse, seconds: float) -> Literal["stalled", "restart", "progressing"] | None:
        """Take the pulse `seconds` after the one before, and say what has changed."""
        last, self._last = self._last, pulse
        is_marked = pulse.marks != last.marks or pulse.is_paused or pulse.is_open != last.is_open
        self.age, self.idle = self.age + seconds, self.idle + seconds
        self._unmarked = 0 if is_marked else self._unmarked + seconds
        self._has_worked |= pulse.is_working
        if pulse.is_open:
            is_starting = not pulse.is_working
            hears_output = is_starting and self._unmarked < _PRINTING_STARTS * self.start_seconds
            is_importing = False
        else:
            is_starting, hears_output = (pulse.is_expected or not pulse.printed) and not self._has_worked, True
            is_importing = pulse.busy != last.busy and self.age < self.start_seconds and not self._has_worked
        if is_marked or is_importing or (hears_output and pulse.printed != last.printed):
            was_stalled, self._is_stalled = self._is_stalled, False
            self.last_idle, self.idle = self.idle, 0
            if last.is_working or (not is_starting and not pulse.is_open):  # Such a pause is likely to come again.
                self.record_after = max(self.record_after, _PAUSE_FACTOR * self.last_idle)
            return "progressing" if was_stalled else None
        is_ending = self._has_worked and not pulse.is_open
        if (is_starting or is_ending) and self.idle < self.start_seconds:
            return None
        if self.idle >= self.restart_after:
            self._is_stalled, self.restart_after = True, math.inf
            return "restart"
        if self.idle >= self.record_after and not self._is_stalled:
            self._is_stalled = True
            return "stalled"
        return None
