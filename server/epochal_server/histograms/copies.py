"""Copying a run's histograms into a fork, and deleting those of a purged run.

A week of `watch` leaves millions. So the request does one batch, and the rest follows in the background, with pauses in
which others can write. A purged run's histograms stay until its forks have theirs.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    bindparam,
    case,
    delete,
    exists,
    false,
    func,
    insert,
    literal,
    select,
    tuple_,
    update,
)
from sqlalchemy.orm import Session, aliased

from epochal_server.db import Database, lock
from epochal_server.errors import Unavailable
from epochal_server.histograms import digests, rows
from epochal_server.models import Histogram, HistogramCopy, HistogramPurge, HistogramSeries, Place, Rewind, Run
from epochal_server.projects import lookup
from epochal_server.scalars.points import INHERITED, SIDE

_BATCH = 2000
_SERIES_A_BATCH = 50
_TABLE: Any = Histogram.__table__
_SERIES: Any = HistogramSeries.__table__
_RAISE_PEAK = (
    update(_SERIES)
    .where(_SERIES.c.pk == bindparam("series"), func.coalesce(_SERIES.c.peak_rms, -1) < bindparam("rms"))
    .values(peak_rms=bindparam("rms"), peak_step=bindparam("step"))
)


def copy(session: Session, source: Run, fork: Run, place: Place, step: int | None, rewinds: Sequence[Rewind]) -> None:
    """Give `fork` the histograms of `source` as they stood at `place`. Those of side writers go along up to `step`."""
    require_whole(session, source)
    if (last := session.scalar(select(func.max(Histogram.pk)).where(Histogram.run_pk == source.pk))) is None:
        return
    series = select(literal(fork.pk), HistogramSeries.name, literal(0), literal(0))
    series = series.where(HistogramSeries.run_pk == source.pk).order_by(HistogramSeries.pk)
    session.execute(insert(_SERIES).from_select(["run_pk", "name", "version", "backlog"], series))
    moment = {"place": list(place), "step": step, "rewinds": [[*one.to, *one.end] for one in rewinds]}
    session.add(work := HistogramCopy(run_pk=fork.pk, source_pk=source.pk, copied_to=0, last=last, **moment))
    session.flush()
    _copy_batch(session, work)


def require_whole(session: Session, run: Run) -> None:
    if session.get(HistogramCopy, run.pk):
        raise Unavailable(f"The fork {run.id} is still getting its source's histograms. Try again in a minute.")


def highest_step(session: Session, series: HistogramSeries) -> int | None:
    """Of the histograms that it inherits, while they are on their way."""
    if (work := session.get(HistogramCopy, series.run_pk)) is None:
        return None
    same = select(HistogramSeries.pk).filter_by(run_pk=work.source_pk, name=series.name).scalar_subquery()
    query = select(Histogram.step).where(Histogram.series_pk == same, *_inherited(work, work.last))
    return session.scalar(query.order_by(Histogram.step.desc()).limit(1))


def _inherited(work: HistogramCopy, end: int) -> list[ColumnElement[bool]]:
    """Of the keys up to `end`. A histogram never changes its place, so it holds whatever the run has done since."""
    rewinds = [Rewind(Place(*one[:2]), Place(*one[2:])) for one in work.rewinds]

    def stands(table: Any, last: int) -> list[Any]:
        is_earlier = tuple_(table.attempt, table.position) <= tuple(work.place)
        return [table.pk <= last, is_earlier, *(~rows.undone(table, one) for one in rewinds)]

    later, is_side = aliased(Histogram), Histogram.attempt == SIDE
    same = (later.series_pk == Histogram.series_pk, later.step == Histogram.step)
    is_replaced = exists().where(*same, later.attempt > Histogram.attempt, *stands(later, work.last))
    of_side = is_side if work.step is None else is_side & (Histogram.step <= work.step)
    return [*stands(Histogram, end), (~is_side & ~is_replaced) | of_side]


def _end_of_batch(session: Session, run_pk: int, after: int) -> int | None:
    """None if the rest is less than a batch."""
    keys = select(Histogram.pk).where(Histogram.run_pk == run_pk, Histogram.pk > after).order_by(Histogram.pk)
    return session.scalar(keys.offset(_BATCH - 1).limit(1))


def _copy_batch(session: Session, work: HistogramCopy) -> None:
    end = min(_end_of_batch(session, work.source_pk, work.copied_to) or work.last, work.last)
    shared = ("step", "time", "rms", "nonfinite_step", "data")
    old, new = aliased(HistogramSeries), aliased(HistogramSeries)
    own = (new.run_pk, new.pk, case((Histogram.attempt == SIDE, SIDE), else_=INHERITED), literal(0), false())
    standing = (
        select(*own, *(getattr(Histogram, column) for column in shared))
        .join_from(Histogram, old, old.pk == Histogram.series_pk)
        .join(new, (new.run_pk == work.run_pk) & (new.name == old.name))
        .where(Histogram.run_pk == work.source_pk, Histogram.pk > work.copied_to, *_inherited(work, end))
        .order_by(Histogram.pk)
    )
    copying = insert(_TABLE).from_select(["run_pk", "series_pk", "attempt", "position", "rewound", *shared], standing)
    added = session.execute(copying.returning(_TABLE.c.series_pk, _TABLE.c.rms, _TABLE.c.step)).all()
    rising = sorted((row for row in added if row.rms is not None), key=lambda row: (row.rms, -row.step))
    if peaks := {series: {"series": series, "rms": rms, "step": step} for series, rms, step in rising}:
        session.execute(_RAISE_PEAK, list(peaks.values()))
    changed = {"version": _SERIES.c.version + 1, "backlog": digests.BACKLOG}
    session.execute(update(_SERIES).where(_SERIES.c.run_pk == work.run_pk).values(changed))
    work.copied_to = end
    if end == work.last:
        session.delete(work)


def purge(session: Session, run: Run) -> None:
    session.add(HistogramPurge(run_pk=run.pk))
    _delete_batch(session, run.pk)


def _delete_batch(session: Session, run_pk: int) -> None:
    lock(session, f"histograms {run_pk}")
    if session.scalar(select(exists().where(HistogramCopy.source_pk == run_pk))):
        return
    own = delete(_TABLE).where(Histogram.run_pk == run_pk)
    end = _end_of_batch(session, run_pk, 0)
    session.execute(own if end is None else own.where(Histogram.pk <= end))
    if end is None:  # Digests go with their series.
        some = session.scalars(select(HistogramSeries.pk).filter_by(run_pk=run_pk).limit(_SERIES_A_BATCH)).all()
        session.execute(delete(_SERIES).where(HistogramSeries.pk.in_(some)))
        if len(some) < _SERIES_A_BATCH:
            session.execute(delete(HistogramPurge).filter_by(run_pk=run_pk))


def _go_on_copying(session: Session, run_pk: int) -> None:
    lookup.find_locked(session, Run.pk == run_pk)
    if work := session.get(HistogramCopy, run_pk):
        _copy_batch(session, work)


def catch_up(db: Database) -> None:
    """For a few seconds at most. Forks go first, since someone may be waiting for one."""
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        with db.read() as session:
            forks = session.scalars(select(HistogramCopy.run_pk).order_by(HistogramCopy.run_pk).limit(1)).all()
            due = forks or session.scalars(select(HistogramPurge.run_pk).limit(1)).all()
        if not due:
            return
        step: Callable[[Session, int], None] = _go_on_copying if forks else _delete_batch
        with db.write() as session:
            began = time.monotonic()
            step(session, due[0])
        time.sleep(min((time.monotonic() - began) / 2, 1))
