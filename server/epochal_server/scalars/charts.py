"""Charts: exact buckets that all the series of a query share, from digests wherever those are fine enough."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from epochal.protocol.batch import Floats
from epochal.protocol.scalars import ChartQuery
from epochal_server.auth.access import Principal
from epochal_server.db import raw_rows
from epochal_server.errors import Invalid
from epochal_server.models import Chunk
from epochal_server.projects import lookup
from epochal_server.scalars import buckets, chunks, edges, superseded, tail
from epochal_server.scalars.axes import Course, Placed, width_for
from epochal_server.scalars.buckets import BUCKET, Buckets
from epochal_server.scalars.edges import Edges
from epochal_server.scalars.points import Points
from epochal_server.scalars.reads import HIGHEST, LOWEST

MAX_BUCKETS = 2_000_000


_CHUNKS = (
    select(Chunk.pk, Chunk.first_step, Chunk.last_step, Chunk.count, Chunk.digest_shift, Chunk.digest)
    .where(
        Chunk.series_pk == bindparam("series"),
        Chunk.low_step <= bindparam("last"),
        Chunk.last_step >= bindparam("first"),
    )
    .order_by(Chunk.low_step)
)
_PK, _FIRST_STEP, _LAST_STEP, _COUNT, _SHIFT, _DIGEST = range(6)


@dataclass(frozen=True)
class _Source:
    whole: list[Any]
    """The rows of the stored chunks that lie wholly inside the chart's range."""
    loose: list[Points]

    @property
    def count(self) -> int:
        return int(sum(map(itemgetter(_COUNT), self.whole))) + sum(map(len, self.loose))

    def ends(self) -> Iterator[int]:
        if self.whole:
            yield from (self.whole[0][_FIRST_STEP], self.whole[-1][_LAST_STEP])
        for points in self.loose:
            yield from (int(points.steps[0]), int(points.steps[-1]))


class Line(NamedTuple):
    run: str
    name: str
    superseded_attempt: int | None
    width: float
    buckets: Buckets
    edges: Edges
    x: Floats | None = None
    course: Course | None = None


class Chart(NamedTuple):
    lines: list[Line]
    without_axis: list[str]


_Found = dict[tuple[str, str], tail.Merged]
_Key = tuple[str, str, int | None]
_Tails = dict[_Key, superseded.Abandoned]


def query(session: Session, who: Principal, request: ChartQuery) -> Chart:
    """One line for each run and name that exists, in the order asked for. Superseded lines come after those."""
    first = -math.inf if request.first is None else request.first
    last = math.inf if request.last is None else request.last
    if first > last:
        raise Invalid("from", "it is greater than `to`. Swap them.")
    metric = None if request.x in ("step", "time", "elapsed") else request.x.removeprefix("metric:")
    found: _Found = {}
    axes: dict[str, str | tail.Merged] = {}
    without_axis = []
    for run_id in dict.fromkeys(request.runs):
        series = tail.read(session, lookup.get(session, who, run_id).pk, [*request.names, *filter(None, [metric])])
        if metric is None or metric in series:
            axes[run_id] = request.x if metric is None else series[metric]
            found |= {(run_id, name): series[name] for name in request.names if name in series}
        elif series:
            without_axis.append(run_id)
    if not axes:
        raise Invalid("x", f"none of the runs has a series {metric!r}. Use step, time, elapsed or a metric's name.")
    steps = (LOWEST, HIGHEST)
    if request.x == "step":
        steps = (math.ceil(max(LOWEST, min(first, HIGHEST))), math.floor(max(LOWEST, min(last, HIGHEST))))
    tails: _Tails = {
        (*key, abandoned.attempt): abandoned
        for key, series in found.items()
        if request.superseded
        for abandoned in superseded.by_attempt(session, series, *steps)
    }
    counts = [series.summary.count for series in found.values()] + [each.count for each in tails.values()]
    if sum(min(count, request.buckets) for count in counts) > MAX_BUCKETS:
        raise Invalid("buckets", f"a reply has at most {MAX_BUCKETS:,} buckets. Ask for fewer runs, names or buckets.")
    if request.x == "step":
        return Chart(_by_step(session, found, tails, *steps, request.buckets), [])
    placed: dict[_Key, Placed] = {
        (run, name, None): Placed(session, series, axes[run], first, last) for (run, name), series in found.items()
    }
    placed |= {key: Placed(session, found[key[:2]], axes[key[0]], first, last, each) for key, each in tails.items()}
    return Chart(_by_other_axis(placed, request.buckets), without_axis)


def _by_step(session: Session, found: _Found, tails: _Tails, first: int, last: int, count: int) -> list[Line]:
    sources = {key: _source(session, series, first, last) for key, series in found.items()}
    ends = [step for source in sources.values() for step in source.ends()]
    ends += [step for abandoned in tails.values() for step in abandoned.steps]
    shift = buckets.shift_for(min(ends, default=0), max(ends, default=0), count)
    lines = []
    for key, source in sources.items():
        around = Edges() if (first, last) == (LOWEST, HIGHEST) else edges.by_step(session, found[key], first, last)
        around.span = (min(source.ends()), max(source.ends())) if source.count else None
        if source.count <= count:
            lines.append(Line(*key, None, 0, _point_for_point(session, source), around))
        else:
            lines.append(Line(*key, None, 1 << shift, _bucketed(session, source, shift), around))
    for tail_key, abandoned in tails.items():
        if abandoned.count <= count:
            lines.append(Line(*tail_key, 0, buckets.point_for_point(Points.join(list(abandoned.pieces()))), Edges()))
        else:
            filled = buckets.combine([buckets.of_points(points, shift) for points in abandoned.pieces()], shift)
            lines.append(Line(*tail_key, 1 << shift, filled, Edges()))
    return lines


def _by_other_axis(placed: dict[_Key, Placed], count: int) -> list[Line]:
    ends = [end for series in placed.values() if series.count for end in (series.low, series.high)]
    width = width_for(min(ends, default=0), max(ends, default=0), count)
    lines = []
    for key, series in placed.items():
        if series.count or not series.abandoned:
            x, filled = series.point_for_point() if series.count <= count else series.bucketed(width)
            lines.append(Line(*key, 0 if series.count <= count else width, filled, series.edges, x, series.course))
    return lines


def mean(session: Session, series: tail.Merged) -> float:
    """Of its finite values. Digests give it, so the cost does not grow with the points."""
    halves = _bucketed(session, _source(session, series, LOWEST, HIGHEST), 62)
    halves = halves[halves["count"] > 0]
    return float((halves["mean"] * (halves["count"] / halves["count"].sum())).sum()) if len(halves) else math.nan


def first(session: Session, series: tail.Merged) -> float:
    """Its value at the lowest step."""
    source = _source(session, series, LOWEST, HIGHEST)
    return float(_point_for_point(session, _Source(source.whole[:1], source.loose))["mean"][0])


def _source(session: Session, series: tail.Merged, first: int, last: int) -> _Source:
    whole = raw_rows(session, _CHUNKS, series=series.row.pk, first=first, last=last) if series.row else []
    if replaced := set(series.replaced):
        whole = [row for row in whole if row[_PK] not in replaced]
    # Only the chunks at either end can reach beyond the range.
    cut = [whole.pop(0)[_PK]] if whole and whole[0][_FIRST_STEP] < first else []
    if whole and whole[-1][_LAST_STEP] > last:
        cut.append(whole.pop()[_PK])
    loose = (points.between(first, last).live() for points in (*chunks.load_points(session, cut), *series.pieces))
    return _Source(whole, [points for points in loose if len(points)])


def _point_for_point(session: Session, source: _Source) -> Buckets:
    stored = [points.live() for points in chunks.load_points(session, [row[_PK] for row in source.whole])]
    return buckets.point_for_point(Points.join(sorted([*stored, *source.loose], key=lambda p: int(p.steps[0]))))


def _bucketed(session: Session, source: _Source, shift: int) -> Buckets:
    digests = np.frombuffer(b"".join([row[_DIGEST] for row in source.whole if row[_SHIFT] <= shift]), BUCKET)
    coarse = [row[_PK] for row in source.whole if row[_SHIFT] > shift]
    decoded = (points.live() for points in chunks.load_points(session, coarse))
    return buckets.combine([digests, *(buckets.of_points(p, shift) for p in chain(decoded, source.loose))], shift)
