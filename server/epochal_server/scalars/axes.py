"""Charts whose x axis is not the step: wall time, or another metric such as the epoch.

No digest helps here, so the points are read twice, a chunk at a time: for the range, and then for the buckets.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sqlalchemy.orm import Session

from epochal.protocol.batch import Floats
from epochal_server.scalars import buckets, reads
from epochal_server.scalars.buckets import BUCKET, Buckets
from epochal_server.scalars.edges import Edges
from epochal_server.scalars.points import REWOUND, STEP, Points
from epochal_server.scalars.superseded import Abandoned
from epochal_server.scalars.tail import Merged


@dataclass
class Course:
    """How a metric that serves as the axis goes along a whole series, whatever the chart's range."""

    unplaced: int = 0
    rises: bool = False
    falls: bool = False
    latest: float = math.nan

    def follow(self, xs: Floats) -> None:
        placed = np.concatenate([[self.latest], xs[np.isfinite(xs)]])
        self.unplaced += len(xs) + 1 - len(placed)
        self.rises |= bool((placed[1:] > placed[:-1]).any())
        self.falls |= bool((placed[1:] < placed[:-1]).any())
        self.latest = float(placed[-1])

    def reply(self) -> dict[str, object]:
        return {"unplaced": self.unplaced, "monotonic": not (self.rises and self.falls)}


@dataclass
class Placed:
    """A series' points that have an x between `first` and `last`."""

    session: Session
    series: Merged
    axis: str | Merged
    """`time`, `elapsed` or the series that gives x."""
    first: float
    last: float
    abandoned: Abandoned | None = None
    """To place these instead of the series' curve."""

    def __post_init__(self) -> None:
        self._origin = 0
        if self.axis == "elapsed":
            curve = _live(self.session, self.series) if self.series.summary.count else self._points()
            self._origin = min((int(points.times.min()) for points in curve), default=0)
        self.count, self.low, self.high = 0, math.inf, -math.inf
        self.edges, self.course = Edges(), Course()
        for xs, _ in self._pieces(self.edges):
            self.count += len(xs)
            self.low, self.high = min(self.low, float(xs.min())), max(self.high, float(xs.max()))
        self.edges.span = (self.low, self.high) if self.count else None

    def _points(self) -> Iterator[Points]:
        return self.abandoned.pieces() if self.abandoned else _live(self.session, self.series)

    def _axis_points(self, axis: Merged) -> Iterator[Points]:
        if not self.abandoned:
            return _live(self.session, axis)
        # The axis as that attempt knew it.
        attempt = self.abandoned.attempt
        scanned = reads.scan(self.session, axis)
        return filter(
            len, (p[(p.attempts == attempt) | ((p.attempts < attempt) & (p.flags < REWOUND))] for p in scanned)
        )

    def _pieces(self, edges: Edges | None = None) -> Iterator[tuple[Floats, Points]]:
        lookup = _AsOf(self._axis_points(self.axis)) if isinstance(self.axis, Merged) else None
        for points in self._points():
            xs = lookup.at(points) if lookup else (points.times - self._origin) / 1e6
            if edges and lookup:
                self.course.follow(xs)
            inside = np.isfinite(xs) & (xs >= self.first) & (xs <= self.last)
            if inside.all():
                yield xs, points
                continue
            if edges:
                edges.note(xs, points.values, self.first, self.last)
            if inside.any():
                yield xs[inside], points[inside]

    def point_for_point(self) -> tuple[Floats, Buckets]:
        pieces = list(self._pieces())
        xs = np.concatenate([np.empty(0), *(xs for xs, _ in pieces)])
        order = np.argsort(xs, kind="stable")
        return xs[order], buckets.point_for_point(Points.join([points for _, points in pieces])[order])

    def bucketed(self, width: float) -> tuple[Floats, Buckets]:
        """Where each bucket starts, and the buckets, whose `step` is the lowest in each."""
        base = int(self.low // width)
        lowest = np.full(int(self.high // width) - base + 1, reads.HIGHEST)
        merged = np.empty(0, BUCKET)
        parts: list[Buckets] = []
        for xs, points in self._pieces():
            cells = np.floor(xs / width).astype(np.int64) - base
            cells -= (xs < 0) & (cells == -base)  # The quotient of a tiny negative x underflows to zero.
            np.minimum.at(lowest, cells, points.steps)
            order = np.argsort(cells, kind="stable")
            by_cell = points[order]
            by_cell.table[STEP] = cells[order]
            parts.append(buckets.of_points(by_cell, 0))
            if len(parts) == 64:
                merged, parts = buckets.combine([merged, *parts], 0), []
        merged = buckets.combine([merged, *parts], 0)
        with np.errstate(over="ignore"):
            starts = np.maximum((merged["step"] + base) * width, -sys.float_info.max)
        merged["step"] = lowest[merged["step"]]
        return starts, merged


def width_for(low: float, high: float, count: int) -> float:
    """The smallest power of two whose aligned ranges cover `low` to `high` in at most `count` buckets."""
    finest = math.ulp(max(abs(low), abs(high)))
    width = max(finest, 2.0 ** (math.frexp(max(high / count - low / count, finest))[1] - 1))
    while high // width - low // width >= count and width < 2.0**1023:
        width *= 2
    return width


def _live(session: Session, series: Merged) -> Iterator[Points]:
    return filter(len, (points.live() for points in reads.scan(session, series)))


class _AsOf:
    """The value that a series had at each step, or last had before it. Steps are asked for in rising order."""

    def __init__(self, pieces: Iterator[Points]) -> None:
        self._pieces = pieces
        self._next = next(pieces, None)
        self._current: Points | None = None

    def at(self, points: Points) -> Floats:
        values = np.full(len(points), np.nan)
        while True:
            if self._current is not None:
                found = np.searchsorted(self._current.steps, points.steps, "right") - 1
                values[found >= 0] = self._current.values[found[found >= 0]]
            if self._next is None or self._next.steps[0] > points.steps[-1]:
                return values
            self._current, self._next = self._next, next(self._pieces, None)
