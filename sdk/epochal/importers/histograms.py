"""Gives an imported run the histograms that it lacks."""

import secrets
from collections import Counter

import numpy as np

from epochal import _blobs
from epochal._transport import Transport, route
from epochal.importers.report import Advance
from epochal.importers.staging import Histogram, Stage, StagedRun
from epochal.protocol import bins, limits
from epochal.protocol.batch import Floats
from epochal.protocol.runs import Run

_BATCH_BYTES = 4 * limits.MIB
_BATCH_HISTOGRAMS = 2000


class Histograms:
    """A staged run's histograms, beside those that the server holds."""

    def __init__(self, transport: Transport, stage: Stage, staged: StagedRun) -> None:
        self._transport, self._stage, self.count = transport, stage, len(staged.histograms)
        self._places: dict[tuple[str, int], list[Histogram]] = {}
        for one in staged.histograms:
            self._places.setdefault((one.name, one.step), []).append(one)
        self._held = Counter[tuple[str, int]]()
        self._compared_attempt = 0

    def compare(self, run: Run) -> bool:
        """Whether the source still has all that the run has under its names."""
        names, self._compared_attempt = {name for name, _ in self._places}, run.attempt
        listed = self._transport.items(route("runs", run.id, "histogram-names")) if names else ()
        for name in [item["name"] for item in listed if item["name"] in names]:
            for held in self._transport.items(route("runs", run.id, "histograms"), {"name": name}):
                place = name, held["step"]
                rest = self._places.get(place, [])[self._held[place] :]
                if not rest or not np.array_equal(self._numbers(rest[0]), [*held["edges"], *held["counts"]]):
                    return False
                self._held[place] += 1
        return True

    def forget(self) -> None:
        self._held.clear()

    def has_news(self) -> bool:
        return self._held.total() < self.count

    def send(self, run: Run, advance: Advance) -> int:
        """Returns how many were new. A later attempt's supersedes those at its step, so they go again with it."""
        params = {"writer": f"import-{secrets.token_hex(8)}", "attempt": run.attempt}
        advance(self._held.total())
        wanted = (
            one
            for place, some in self._places.items()
            if (held := self._held[place]) < len(some)
            for one in some[held if run.attempt == self._compared_attempt else 0 :]
        )
        for some in _blobs.batches(
            enumerate(wanted, 1), lambda pair: pair[1].extent[1], _BATCH_BYTES, _BATCH_HISTOGRAMS
        ):
            body = bins.pack(self._entry(*pair) for pair in some)
            self._transport.call("POST", route("runs", run.id, "histograms"), params=params, content=body, timeout=300)
            advance(len(some))
        return self.count - self._held.total()

    def _numbers(self, one: Histogram) -> Floats:
        return np.frombuffer(self._stage.fetch(one.extent))

    def _entry(self, record: int, one: Histogram) -> bins.Entry:
        edges, counts = np.array_split(self._numbers(one), 2)
        return bins.Entry(one.name, one.step, round(one.time * 1e6), bins.from_counts(counts, edges), record)
