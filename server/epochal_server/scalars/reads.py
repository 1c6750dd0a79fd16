"""Reading points and summaries. Every read sees all that has been acknowledged."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from epochal.protocol import SYSTEM_PREFIX
from epochal.protocol.base import spell, suggest
from epochal.protocol.scalars import ScalarsQuery
from epochal_server.auth.access import Principal
from epochal_server.db import batches, raw_rows
from epochal_server.errors import Invalid, NotFound
from epochal_server.models import Chunk, JournalRow, Run, Series
from epochal_server.projects import lookup
from epochal_server.scalars import chunks, tail
from epochal_server.scalars.points import Points, Summary

LOWEST, HIGHEST = -(2**62), 2**62
_SERIES_A_PAGE = 2000


class Piece(NamedTuple):
    run: str
    name: str
    points: Points


def scan(session: Session, series: tail.Merged, first: int = LOWEST, last: int = HIGHEST) -> Iterator[Points]:
    """The points from step `first` to `last`, superseded ones too, in step order and a piece at a time."""
    pieces = [piece for piece in (p.between(first, last) for p in series.pieces) if len(piece)]
    stored: list[int] = []
    if series.row and first <= series.row.high_step:
        of_series = Chunk.series_pk == series.row.pk
        start = select(Chunk.low_step).where(of_series, Chunk.low_step <= first).order_by(Chunk.low_step.desc())
        lowest = session.scalar(start.limit(1))
        query = select(Chunk.pk).where(of_series, Chunk.low_step.between(first if lowest is None else lowest, last))
        replaced = set(series.replaced)
        stored = [pk for pk in session.scalars(query.order_by(Chunk.low_step)) if pk not in replaced]
    for points in chunks.load_points(session, stored):
        while pieces and pieces[0].steps[0] < points.steps[0]:
            yield pieces.pop(0)
        yield points.between(first, last)
    yield from pieces


def page(
    session: Session, run: Run, name: str, cursor: str | None, limit: int, superseded: bool
) -> tuple[Points, str | None]:
    series = tail.read(session, run.pk, [name]).get(name)
    if series is None:
        known = suggest(name, tail.read(session, run.pk))
        raise NotFound(f"Run {run.id} has no series {name!r}. {known}", field="name")
    return _page(session, series, cursor, limit, superseded)


def page_of_many(session: Session, who: Principal, query: ScalarsQuery) -> tuple[list[Piece], str | None]:
    """A cursor is a run's place in the query, the cursor within a series, and that series' name."""
    if not (match := re.fullmatch(r"(?s)([0-9]{1,4}):([-_0-9]*):(.*)", query.cursor or "0::")):
        raise Invalid("cursor", "pass the next_cursor of the page before, unchanged.")
    start, within, first_name = int(match[1]), match[2], match[3]
    pieces: list[Piece] = []
    room = query.limit
    for index, run_id in enumerate(query.runs[start:], start):
        found = tail.read(session, lookup.get(session, who, run_id).pk, query.names)
        for name in sorted(found):
            if (index, name) < (start, first_name) or (query.names is None and name.startswith(SYSTEM_PREFIX)):
                continue
            if not room or len(pieces) == _SERIES_A_PAGE:
                return pieces, f"{index}::{name}"
            cursor = within if (index, name) == (start, first_name) else None
            points, rest = _page(session, found[name], cursor, room, superseded=False)
            pieces.append(Piece(run_id, name, points))
            room -= len(points)
            if rest:
                return pieces, f"{index}:{rest}:{name}"
    return pieces, None


def _page(
    session: Session, series: tail.Merged, cursor: str | None, limit: int, superseded: bool
) -> tuple[Points, str | None]:
    # A cursor is a step, and how many points at that step have been given.
    first, skip = LOWEST, 0
    if cursor:
        if not (match := re.fullmatch(r"(-?[0-9]{1,17})_([0-9]{1,12})", cursor)):
            raise Invalid("cursor", "pass the next_cursor of the page before, unchanged.")
        first, skip = map(int, match.groups())

    found, total = [], 0
    for points in scan(session, series, first):
        found.append(points.superseded() if superseded else points.live())
        total += len(found[-1])
        if total > skip + limit:
            break
    points = Points.join(found)
    end = skip + limit
    if total <= end:
        return points[skip:], None
    step = int(points.steps[end])
    return points[skip:end], f"{step}_{len(points[:end].between(step, step))}"


def at_steps(session: Session, run: Run, names: Sequence[str], steps: Sequence[int]) -> dict[tuple[str, int], Points]:
    """The points at each name and step, superseded ones too, in their order of arrival."""
    if not names or not steps:
        return {}
    return {
        (name, step): Points.join(list(scan(session, series, step, step)))
        for name, series in tail.read(session, run.pk, names).items()
        for step in set(steps)
    }


Shown = dict[str, dict[str, Any]]
"""Summaries by name, as the API shows them."""

_FOLDED = (
    select(Series.run_pk, Series.name, Series.last, Series.min, Series.max, Series.count, Series.last_step)
    .where(Series.run_pk.in_(bindparam("pks", expanding=True)), Series.count > 0)
    .order_by(Series.run_pk, Series.name)
)


def exact_summary(session: Session, run: Run) -> Shown:
    summaries = sorted((name, series.summary) for name, series in tail.read(session, run.pk).items())
    return {name: _shown(s.last, s.min, s.max, s.count, s.last_step) for name, s in summaries if s.count}


def folded_summaries(session: Session, run_pks: Sequence[int], names: Sequence[str] | None = None) -> dict[int, Shown]:
    """Summaries of many runs at once. Those of live runs may trail by a few seconds."""
    found: dict[int, Shown] = {pk: {} for pk in run_pks}
    query = _FOLDED if names is None else _FOLDED.where(Series.name.in_(names))
    for run_pk, name, last, low, high, count, last_step in raw_rows(session, query, pks=run_pks):
        found[run_pk][name] = _shown(last, low, high, count, last_step)
    return found


def exact_summaries(
    session: Session, run_pks: Sequence[int], names: Sequence[str] | None = None
) -> dict[int, dict[str, Summary]]:
    """Summaries of many runs, with all that has been acknowledged. Each live run among them costs a few queries."""
    found: dict[int, dict[str, Summary]] = {pk: {} for pk in run_pks}
    query = select(Series.run_pk, Series.name, *chunks.summary_of(Series)).where(Series.count > 0)
    query = query if names is None else query.where(Series.name.in_(names))
    for some in batches(run_pks):
        for run_pk, name, *summary in raw_rows(session, query.where(Series.run_pk.in_(some))):
            found[run_pk][name] = Summary._make(summary)
        for run_pk in session.scalars(select(JournalRow.run_pk).where(JournalRow.run_pk.in_(some)).distinct()).all():
            found[run_pk] = {n: s.summary for n, s in tail.read(session, run_pk, names).items() if s.summary.count}
    return found


def _shown(last: Any, low: Any, high: Any, count: int, last_step: int | None) -> dict[str, Any]:
    if last is None or low is None or not math.isfinite(last + low + high):
        last, low, high = ("NaN" if value is None else spell(value) for value in (last, low, high))
    return {"last": last, "min": low, "max": high, "count": count, "last_step": last_step}
