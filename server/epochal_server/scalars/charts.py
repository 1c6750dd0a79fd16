"""Charts: exact buckets that all the series of a query share, from digests wherever those are fine enough."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.scalars import ChartQuery
from epochal_server.auth.access import Principal
from epochal_server.errors import Invalid
from epochal_server.runs import lookup
from epochal_server.scalars import buckets, chunks, tail
from epochal_server.scalars.buckets import BUCKET, Buckets
from epochal_server.scalars.points import Points
from epochal_server.scalars.reads import HIGHEST, LOWEST
from epochal_server.scalars.tables import Chunk

MAX_BUCKETS = 2_000_000


class _Whole(NamedTuple):
    """A stored chunk that lies wholly inside the chart's range."""

    pk: int
    first_step: int
    last_step: int
    points: int
    digest_shift: int
    digest: bytes


@dataclass(frozen=True)
class _Source:
    whole: list[_Whole]
    loose: list[Points]

    @property
    def count(self) -> int:
        return sum(chunk.points for chunk in self.whole) + sum(map(len, self.loose))

    def ends(self) -> Iterator[int]:
        if self.whole:
            yield from (self.whole[0].first_step, self.whole[-1].last_step)
        for points in self.loose:
            yield from (int(points.steps[0]), int(points.steps[-1]))


class Line(NamedTuple):
    run: str
    name: str
    width: int
    buckets: Buckets


def query(session: Session, who: Principal, request: ChartQuery) -> list[Line]:
    """One line for each run and name that exists, in the order asked for."""
    first = LOWEST if request.first is None else request.first
    last = HIGHEST if request.last is None else request.last
    if first > last:
        raise Invalid("from", "it is greater than `to`. Swap them.")
    sources = {}
    for run_id in dict.fromkeys(request.runs):
        found = tail.read(session, lookup.get(session, who, run_id).pk, request.names)
        for name in request.names:
            if name in found:
                sources[run_id, name] = _source(session, found[name], first, last)
    if sum(min(source.count, request.buckets) for source in sources.values()) > MAX_BUCKETS:
        raise Invalid("buckets", f"a reply has at most {MAX_BUCKETS:,} buckets. Ask for fewer runs, names or buckets.")

    ends = [step for source in sources.values() for step in source.ends()]
    shift = buckets.shift_for(min(ends, default=0), max(ends, default=0), request.buckets)
    return [
        Line(*key, 0, _point_for_point(session, source))
        if source.count <= request.buckets
        else Line(*key, 1 << shift, _bucketed(session, source, shift))
        for key, source in sources.items()
    ]


def _source(session: Session, series: tail.Merged, first: int, last: int) -> _Source:
    whole, cut = [], []
    if series.row:
        replaced = set(series.replaced)
        rows = session.execute(
            select(Chunk.pk, Chunk.first_step, Chunk.last_step, Chunk.count, Chunk.digest_shift, Chunk.digest)
            .where(Chunk.series_pk == series.row.pk, Chunk.low_step <= last, Chunk.last_step >= first)
            .order_by(Chunk.low_step)
        )
        for chunk in map(_Whole._make, rows):
            if chunk.pk in replaced:
                continue
            if first <= chunk.first_step and chunk.last_step <= last:
                whole.append(chunk)
            else:
                cut.append(chunk.pk)
    loose = (points.between(first, last).live() for points in (*chunks.load_points(session, cut), *series.pieces))
    return _Source(whole, [points for points in loose if len(points)])


def _point_for_point(session: Session, source: _Source) -> Buckets:
    stored = [points.live() for points in chunks.load_points(session, [chunk.pk for chunk in source.whole])]
    return buckets.point_for_point(Points.join(sorted([*stored, *source.loose], key=lambda p: int(p.steps[0]))))


def _bucketed(session: Session, source: _Source, shift: int) -> Buckets:
    parts = [chunk.digest for chunk in source.whole if chunk.digest_shift <= shift]
    coarse = [chunk.pk for chunk in source.whole if chunk.digest_shift > shift]
    parts += [buckets.of_points(points.live(), shift).tobytes() for points in chunks.load_points(session, coarse)]
    digests_only = not coarse and not source.loose
    parts += [buckets.of_points(points, shift).tobytes() for points in source.loose]
    narrow = np.frombuffer(b"".join(parts), BUCKET)
    return buckets.widen(narrow if digests_only else narrow[np.argsort(narrow["step"], kind="stable")], shift)
