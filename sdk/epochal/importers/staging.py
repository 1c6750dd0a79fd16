"""Holds what has been read from one source in a temporary file.

Nothing is sent before the whole source is read, because its last line can purge points or prove it ambiguous.
"""

import hashlib
import json
import math
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochal import EpochalError
from epochal._spool.staging import LoggedFile
from epochal.protocol import bins, limits
from epochal.protocol.base import check_metric_name
from epochal.protocol.batch import Floats
from epochal.protocol.definitions import DefineSeries
from epochal.protocol.files import MediaKind

POINT = np.dtype([("series", "i8"), ("step", "i8"), ("time", "f8"), ("value", "f8")])
Block = NDArray[np.void]
BLOCK_POINTS = 65_536
_MAX_NOTES = 20
_MAX_NAMES = 10
EARLIEST_DATE = 5e8
"""A time before 1985 counts from a run's start, or from nothing."""


class UnreadableError(EpochalError):
    """A source cannot be imported as it is."""


class NoMetricsError(UnreadableError):
    """A file is something other than a log of metrics, such as a data set."""


def quoted(text: object) -> str:
    shown = str(text)
    return repr(shown if len(shown) <= 60 else f"{shown[:60]}...")


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        return found if isinstance(found := json.loads(text), dict) else None
    except ValueError:
        return None


Extent = tuple[int, int]
"""An offset in the stage's file, and a size."""
Unpack = Callable[[bytes], Iterable[LoggedFile]]
"""Turns what a reader has staged into an item's files. Raises OSError or ValueError."""


class Item(NamedTuple):
    """An image, a text or other media. Its files are made only if the server lacks it."""

    name: str
    step: int
    kind: MediaKind
    digest: str
    extent: Extent
    unpack: Unpack


class Histogram(NamedTuple):
    name: str
    step: int
    time: float
    extent: Extent
    """Of its edges and then its counts, as float64."""


@dataclass
class StagedRun:
    config: dict[str, Any] = field(default_factory=dict)
    series: dict[str, int] = field(default_factory=dict)
    """Each name's number in the blocks."""
    waiting: "array[float]" = field(default_factory=lambda: array("d"))
    """Four numbers a point, as in `POINT`. A float64 holds every valid step."""
    extents: list[Extent] = field(default_factory=list)
    purges: list[tuple[int, int]] = field(default_factory=list)
    """How many points came before each, and its step."""
    count: int = 0
    opened: float = math.inf
    """When the log says that it began, which may be well before its first point."""
    seconds: float = 0
    """How long a log without times says that it took."""
    items: list[Item] = field(default_factory=list)
    histograms: list[Histogram] = field(default_factory=list)
    console: list[Extent] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    """What it saved, by name."""
    summary: dict[str, Any] = field(default_factory=dict)
    definitions: dict[str, DefineSeries] = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)
    """Those fields of a `sending.Target` that the log knows better than its path does."""

    @property
    def is_empty(self) -> bool:
        return not (self.count or self.config or self.items or self.histograms or self.labels)


class Stage:
    def __init__(self, file: IO[bytes], default_time: float) -> None:
        self.runs: dict[str, StagedRun] = {}
        """By the name that a table's `run` column gives, or else under the empty one."""
        self._file, self._default_time = file, default_time
        self._waiting = 0
        self._notes: list[str] = []
        self._skipped: dict[str, tuple[int, str]] = {}
        self._names: dict[str, dict[str, None]] = {}

    def run(self, key: str = "") -> StagedRun:
        return self.runs.get(key) or self.runs.setdefault(key, StagedRun())

    def add(self, run: StagedRun, name: str, step: int, time: float | None, value: float) -> None:
        if not -limits.STEP_MAGNITUDE < step < limits.STEP_MAGNITUDE:
            return self.skip("points with a step of 2^53 or more")
        if (series := run.series.get(name)) is None:
            try:
                check_metric_name(name)
            except ValueError as error:
                return self.skip(f"points of {quoted(name)} ({error})")
            if len(run.series) == limits.SERIES_PER_RUN:
                raise UnreadableError("It has over 100,000 series, which is the limit of a run. Split it.")
            series = run.series[name] = len(run.series)
        run.waiting.fromlist([series, step, math.nan if time is None else time, value])
        run.count += 1
        self._waiting += 1
        if self._waiting >= BLOCK_POINTS:
            self._spill()
        return None

    def extend(self, run: StagedRun, points: Floats) -> None:
        """Add rows as in `POINT`, with valid steps, to series that the run has. An unknown time is NaN."""
        run.waiting.frombytes(points.tobytes())
        run.count += len(points)
        self._waiting += len(points)
        if self._waiting >= BLOCK_POINTS:
            self._spill()

    def add_item(self, run: StagedRun, kind: MediaKind, name: str, step: int, data: bytes, unpack: Unpack) -> None:
        if self._is_valid(f"{kind} items", name, step):
            digest = hashlib.sha256(f"{kind} {step} {name}\0".encode() + data).hexdigest()[:32]
            run.items.append(Item(name, step, kind, digest, self.keep(data), unpack))

    def add_histogram(self, run: StagedRun, name: str, step: int, time: float | None, edges: Any, counts: Any) -> None:
        try:
            checked = bins.from_counts(counts, edges)
        except ValueError as error:
            self.skip("histograms that cannot be read", f"at step {step}: {error}", name=name)
            return
        if self._is_valid("histograms", name, step):
            numbers = np.concatenate([checked.all_edges(), checked.counts], dtype=np.float64)
            time = time if time is not None and abs(time) <= limits.TIME_MAGNITUDE else self._default_time
            run.histograms.append(Histogram(sys.intern(name), step, time, self.keep(numbers.tobytes())))

    def _is_valid(self, what: str, name: str, step: int) -> bool:
        try:
            check_metric_name(name)
        except ValueError as error:
            self.skip(f"{what} of {quoted(name)} ({error})")
            return False
        if abs(step) >= limits.STEP_MAGNITUDE:
            self.skip(f"{what} with a step of 2^53 or more")
        return abs(step) < limits.STEP_MAGNITUDE

    def keep(self, data: bytes) -> Extent:
        return self._file.seek(0, 2), self._file.write(data)

    def fetch(self, extent: Extent) -> bytes:
        self._file.seek(extent[0])
        return self._file.read(extent[1])

    def purge(self, run: StagedRun, step: int) -> None:
        """Drop all so far that is at or past `step`."""
        run.purges.append((run.count, step))
        run.items = [item for item in run.items if item.step < step]
        run.histograms = [one for one in run.histograms if one.step < step]

    def blocks(self, run: StagedRun) -> Iterator[Block]:
        """The run's points, in the order in which they were read."""
        for block in self._blocks(run):
            block["time"][np.isnan(block["time"])] = self._default_time
            yield block

    def span(self, run: StagedRun) -> tuple[float, float]:
        """When the run started and ended, by the dates in its log, or else by the default time."""
        dated = [one.time for one in run.histograms if EARLIEST_DATE <= one.time != self._default_time]
        first, last = min(dated, default=math.inf), max(dated, default=-math.inf)
        for block in self._blocks(run):
            dates = block["time"][block["time"] >= EARLIEST_DATE]
            first, last = dates.min(initial=first), dates.max(initial=last)
        if first > last:
            return self._default_time - run.seconds, self._default_time
        return float(min(first, run.opened)), float(last)

    def _blocks(self, run: StagedRun) -> Iterator[Block]:
        self._spill()
        ends = np.array([before for before, _ in run.purges], np.int64)
        steps = np.array([*(step for _, step in run.purges), limits.STEP_MAGNITUDE], np.int64)
        ceilings = np.minimum.accumulate(steps[::-1])[::-1]
        position = 0
        for offset, size in run.extents:
            self._file.seek(offset)
            block = np.rec.fromarrays(np.frombuffer(self._file.read(size)).reshape(-1, 4).T, POINT).view(np.ndarray)
            block["time"][~(np.abs(block["time"]) <= limits.TIME_MAGNITUDE)] = np.nan
            next_purge = np.searchsorted(ends, position + np.arange(len(block)), "right")
            position += len(block)
            yield block[block["step"] < ceilings[next_purge]]

    def _spill(self) -> None:
        if not self._waiting:
            return
        for run in self.runs.values():
            if run.waiting:
                run.extents.append((self._file.seek(0, 2), self._file.write(run.waiting)))
                del run.waiting[:]
        self._waiting = 0

    def note(self, text: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes.append(text)
        else:
            self.skip("further notes")

    def skip(self, what: str, example: str = "", *, name: str | None = None) -> None:
        """Count one more of `what`, which is a plural. The note has the first example, and the first few names."""
        if what not in self._skipped and len(self._skipped) >= _MAX_NOTES:
            what, example = "other values", ""
        count, first = self._skipped.get(what, (0, example))
        self._skipped[what] = (count + 1, first)
        if name is not None and len(names := self._names.setdefault(what, {})) <= _MAX_NAMES:
            names[quoted(name)] = None

    def _named(self, what: str) -> str:
        names = list(self._names.get(what, ()))
        return f" ({', '.join(names[:_MAX_NAMES])}{' and others' * (len(names) > _MAX_NAMES)})" if names else ""

    def notes(self) -> list[str]:
        skipped = [
            f"Skipped {what}: {count:,}{self._named(what)}{f', first {first}' if first else ''}."
            for what, (count, first) in self._skipped.items()
        ]
        return [*self._notes, *skipped]
