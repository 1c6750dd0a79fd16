"""Finding stored histograms."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, bindparam, exists, select, tuple_
from sqlalchemy.orm import Session, aliased

from epochal.protocol import bins as binary
from epochal.protocol import histograms as wire
from epochal.protocol.base import suggest
from epochal_server.errors import NotFound
from epochal_server.models import Histogram, HistogramSeries, Rewind, Run
from epochal_server.scalars.points import SIDE

_later = aliased(Histogram)
_SAME_STEP = (_later.series_pk == Histogram.series_pk, _later.step == Histogram.step)
_IS_LIVE = ~Histogram.rewound & (
    (Histogram.attempt == SIDE) | ~exists().where(*_SAME_STEP, _later.attempt > Histogram.attempt, ~_later.rewound)
)
"""As with points, an attempt that logs a step again replaces what an earlier one logged there."""
IN_ORDER = (Histogram.step, Histogram.attempt, Histogram.pk)


def live(series_pk: Any, *columns: Any) -> Select[Any]:
    return select(*columns).where(Histogram.series_pk == series_pk, _IS_LIVE)


def undone(table: Any, applied: Rewind) -> ColumnElement[bool]:
    place = tuple_(table.attempt, table.position)
    return and_(place > tuple(applied.to), place <= tuple(applied.end))


def of_each(column: Any, *order: Any, where: ColumnElement[bool] | None = None) -> Any:
    """In a query of series, a column of each one's first live histogram in that order."""
    query = live(HistogramSeries.pk, column).correlate(HistogramSeries)
    return (query if where is None else query.where(where)).order_by(*order).limit(1).scalar_subquery()


LAST_STEP = of_each(Histogram.step, Histogram.step.desc())
_SERIES = select(
    *(HistogramSeries.pk, HistogramSeries.digested_to),
    *(of_each(Histogram.step, Histogram.step).label("first"), LAST_STEP.label("last")),
).where(HistogramSeries.run_pk == bindparam("run"), HistogramSeries.name == bindparam("name"))
_BETWEEN = (
    live(bindparam("series"), Histogram.step, Histogram.data)
    .where(Histogram.step.between(bindparam("first"), bindparam("last")))
    .order_by(Histogram.step)
)


def names(session: Session, run: Run) -> list[wire.HistogramName]:
    query = select(HistogramSeries.name, LAST_STEP, HistogramSeries.version).where(HistogramSeries.run_pk == run.pk)
    found = session.execute(query.order_by(HistogramSeries.pk))
    return [wire.HistogramName(name=name, last_step=step, version=n) for name, step, n in found if step is not None]


def find(session: Session, run: Run, name: str) -> Any:
    """A series' `pk`, `digested_to`, and `first` and `last` live steps, which are None if all was rewound."""
    if found := session.connection().execute(_SERIES, {"run": run.pk, "name": name}).first():
        return found
    known = session.scalars(select(HistogramSeries.name).where(HistogramSeries.run_pk == run.pk)).all()
    raise NotFound(f"Run {run.id} has no histograms named {name!r}. {suggest(name, known)}", field="name")


def between(session: Session, series_pk: int, first: int, last: int) -> Iterator[Sequence[Any]]:
    """Steps and stored histograms, in order and some at a time."""
    return session.connection().execute(_BETWEEN, {"series": series_pk, "first": first, "last": last}).partitions(1024)


def page(
    session: Session, series_pk: int, first: int, last: int, after: tuple[int, ...] | None, limit: int
) -> tuple[list[wire.Histogram], str | None]:
    query = live(series_pk, *IN_ORDER, Histogram.time, Histogram.data)
    query = query.where(Histogram.step.between(max(first, after[0]) if after else first, last))
    if after:
        query = query.where(tuple_(*IN_ORDER) > after)
    found = session.execute(query.order_by(*IN_ORDER).limit(limit + 1)).all()
    cursor = "_".join(map(str, found[limit - 1][:3])) if len(found) > limit else None
    return [_reply(row.step, row.time, binary.decode(row.data)) for row in found[:limit]], cursor


def _reply(step: int, time: int, bins: binary.Bins) -> wire.Histogram:
    arrays = {"counts": bins.counts.tolist(), "edges": bins.all_edges().tolist()}
    return wire.Histogram.model_validate(bins._asdict() | arrays | {"step": step, "time": time / 1e6})
