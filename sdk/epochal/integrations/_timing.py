"""How often a trainer's callback saves by time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import epochal

SaveEvery = float | str | timedelta | None

_LEAST_SECONDS = 600
_MOST_SHARE = 0.02
"""Of the time, what saving may take when nobody has chosen how often."""


class Timing:
    def __init__(self, save_every: SaveEvery) -> None:
        self._given = save_every
        self._chosen: float | None = None

    def start(self, run: "epochal.Run", is_wanted: bool = True) -> None:
        """With "auto", the run's own `save_every` holds if it has one."""
        if self._given != "auto":
            run.save_every = self._given
        elif is_wanted and run.save_every in (None, self._chosen):
            run.save_every = self._chosen = _LEAST_SECONDS

    @contextmanager
    def saving(self, run: "epochal.Run") -> Iterator[None]:
        began = time.monotonic()
        yield
        if self._chosen and run.save_every == self._chosen:
            run.save_every = self._chosen = max(_LEAST_SECONDS, (time.monotonic() - began) / _MOST_SHARE)
