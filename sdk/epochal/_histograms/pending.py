"""Histograms in memory, until the recorder takes them."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from epochal.protocol import bins, limits
from epochal.protocol.base import check_metric_name
from epochal.protocol.batch import Group

FULL = 4096
_A_RECORD = 100
"""Even with the most bins, these fit in a request."""


class Pending:
    def __init__(self) -> None:
        self.entries: deque[bins.Entry] = deque()
        self.placers: list[Callable[[Sequence[Group]], list[bins.Entry]]] = []
        """Each hears of the points as they leave for the spool, and gives the histograms whose steps they tell."""
        self._names: set[str] = set()
        self._records = itertools.count(1)

    def admit(self, name: object) -> None:
        """Raises ValueError for a name that the server would refuse."""
        if not isinstance(name, str):
            raise ValueError(f"its name is a {type(name).__name__}, not a str")
        if name not in self._names:
            if len(self._names) >= limits.HISTOGRAM_NAMES:
                raise ValueError(f"a run has histograms under at most {limits.HISTOGRAM_NAMES:,} names")
            self._names.add(check_metric_name(name))

    def take(self, logged: Sequence[Group]) -> Iterator[bytes]:
        """One thread at a time may call this."""
        taken = [self.entries.popleft() for _ in range(len(self.entries))]
        taken += [entry for place in self.placers.copy() for entry in place(logged)]
        for start in range(0, len(taken), _A_RECORD):
            yield bins.pack(entry._replace(record=next(self._records)) for entry in taken[start : start + _A_RECORD])
