"""Finds the run's step for each update of a model, from when the script logged what.

`log` does no work for this. Its rows have times, as the updates do, and the recorder matches the two.
"""

import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import time
from typing import NamedTuple

import numpy as np

from epochal.protocol import SYSTEM_PREFIX, limits
from epochal.protocol.batch import NO_STEP, Group, Ints
from epochal.protocol.bins import Bins, Entry

_MOST_HELD = 20_000
"""Past this many histograms, a script that logs nothing is waited for no longer."""
_REMEMBERED = 256
_MOST_NAMES = 64
_MOST_GIVEN = 4096


class Sample(NamedTuple):
    update: int
    """Counted from 1."""
    time: int
    bins: dict[str, Bins]
    step: int | None = None


@dataclass
class _Axis:
    """For one series, the first step that it logged after each of the latest updates."""

    leads: bool
    """Whether it is logged before the update that it belongs to, as a loss is before its backward pass."""
    rows: int = 0
    weight: int = 0
    """After how many of the updates it was logged."""
    updates: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    steps: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def step_of(self, update: int) -> int:
        """Between two logged steps, and beyond them, it goes at their pace."""
        after = min(int(np.searchsorted(self.updates, update)), len(self.updates) - 1)
        known, step = int(self.updates[after]), int(self.steps[after])
        if known == update:
            return step
        other = after - 1 if after else min(1, len(self.updates) - 1)
        apart, gain = known - int(self.updates[other]), step - int(self.steps[other])
        if not apart or gain * apart < 0:
            apart, gain = (known, max(step, 0)) if known > abs(step) + 1 else (1, 1)
        return step - (known - update) * gain // apart


class Steps:
    """The training's thread adds updates and samples, and the recorder's places them."""

    def __init__(self) -> None:
        self.updates = 0
        self.undecided: float | None = None
        """The time of a backward pass that may yet turn out to have been an update. Later rows wait for that."""
        self._later: list[Group] = []
        self._times: deque[float] = deque()
        self._held: deque[Sample] = deque()
        self._given: dict[int, int] = {}
        self._lock = threading.Lock()
        self._counted = self._released = self._origin = 0
        self._start = 0
        self._next_steps: Mapping[str, int] = {}
        self._axes: dict[str, _Axis] = {}

    def add_update(self, at: float | None, step: int | None) -> None:
        """`step` is the script's own word, which needs no matching."""
        self._times.append(time() if at is None else at)
        self.updates, self.undecided = self.updates + 1, None
        if step is not None:
            self._given[self.updates] = step
            self._given.pop(self.updates - _MOST_GIVEN, None)

    def hold(self, sample: Sample) -> None:
        self._held.append(sample._replace(step=self._given.get(sample.update)))

    def release(self) -> None:
        """Let no sample so far wait for a later `log`."""
        self._released, self.undecided = self.updates, None

    def restart(self, step: int, next_steps: Mapping[str, int]) -> None:
        """The run is at this step, and each series that is logged without steps counts on from its `next_steps`."""
        with self._lock:
            self._start, self._origin, self._next_steps = step, self.updates, next_steps
            self._axes.clear()

    def place(self, logged: Sequence[Group]) -> list[Entry]:
        with self._lock:
            undecided, waiting, self._later = self.undecided, [*self._later, *logged], []
            until = round(undecided * 1e6) if undecided and len(waiting) < _REMEMBERED else math.inf
            times = np.rint(np.array([self._times.popleft() for _ in range(len(self._times))]) * 1e6)
            for group in waiting:
                if group.names[0].startswith(SYSTEM_PREFIX):
                    continue
                if (is_later := group.times >= until).any():
                    self._later.append(group.select(is_later))
                if len((known := group.select(~is_later)).times):
                    self._note(known, self._counted + np.searchsorted(times, known.times, "right"))
            self._counted += len(times)
            axis = max(self._axes.values(), key=lambda axis: axis.weight, default=None)
            if axis and axis.leads and axis.weight == 1:
                axis = None  # It may be an evaluation before the training, on any axis.
            is_full = sum(len(sample.bins) for sample in self._held.copy()) > _MOST_HELD
            ready = math.inf if is_full else max(self._released, axis.updates[-1] if axis else 0)
            entries = []
            while self._held and (self._held[0].update <= ready or self._held[0].step is not None):
                update, at, found, step = self._held.popleft()
                if step is None:
                    step = axis.step_of(update) if axis else self._start + update - self._origin - 1
                step = max(1 - limits.STEP_MAGNITUDE, min(step, limits.STEP_MAGNITUDE - 1))
                entries += [Entry(name, step, at, bins) for name, bins in found.items()]
            for one in self._axes.values():
                one.updates, one.steps = one.updates[-_REMEMBERED:], one.steps[-_REMEMBERED:]
            return entries

    def _note(self, group: Group, updates: Ints) -> None:
        if (axis := self._axes.get(group.names[0])) is None:
            if len(self._axes) >= _MOST_NAMES:
                del self._axes[min(self._axes, key=lambda name: self._axes[name].weight)]
            axis = self._axes[group.names[0]] = _Axis(leads=bool(updates[0] == self._origin))
        counted = self._next_steps.get(group.names[0], self._start) + axis.rows + np.arange(len(updates))
        steps = np.concatenate([axis.steps, np.where(group.steps == NO_STEP, counted, group.steps)])
        before = len(axis.updates)
        axis.updates, firsts = np.unique(np.concatenate([axis.updates, updates + axis.leads]), return_index=True)
        axis.steps = steps[firsts]
        axis.rows += len(updates)
        axis.weight += len(axis.updates) - before
