"""Adding histograms to a run's log, and rewinding them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, func, insert, select, update
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.batch import NO_STEP
from epochal.protocol.bins import Entry
from epochal_server.db import batches
from epochal_server.errors import Invalid
from epochal_server.histograms import copies, digests, rows
from epochal_server.models import Attempt, Checkpoint, Histogram, HistogramSeries, Place, Rewind, Run, Writer
from epochal_server.scalars import places
from epochal_server.scalars.points import SIDE

_TABLE: Any = Histogram.__table__


def add(session: Session, run: Run, attempt: Attempt | None, stream: str, sent: Sequence[tuple[Entry, bytes]]) -> int:
    """Returns how many were new."""
    writer = session.get(Writer, (run.pk, stream))
    fresh = [(entry, data) for entry, data in sent if writer is None or entry.record > writer.last_seq]
    if not fresh:
        return 0
    session.merge(Writer(run_pk=run.pk, key=stream, last_seq=max(entry.record for entry, _ in fresh)))
    series = _series(session, run, list(dict.fromkeys(entry.name for entry, _ in fresh)))
    saved_step, saved_position = _newest_save(session, run, attempt)
    position = 0
    if attempt and any(entry.step != saved_step for entry, _ in fresh):
        position = places.take_for_record(session, run, attempt, None)

    added, steps = [], {name: list[int]() for name in series}
    highest = {name: _highest_step(session, series[name]) for name in {e.name for e, _ in fresh if e.step == NO_STEP}}
    for entry, data in fresh:
        one, step, rms = series[entry.name], entry.step, entry.bins.rms
        if entry.name in highest:
            known = highest[entry.name]
            step = step if step != NO_STEP else 0 if known is None else known + 1
            highest[entry.name] = step if known is None else max(step, known)
        if step >= limits.STEP_MAGNITUDE:
            raise Invalid("step", f"counting on for {entry.name!r} would reach 2^53. Give a step.")
        if rms is not None and (one.peak_rms is None or rms > one.peak_rms):
            one.peak_rms, one.peak_step = rms, step
        steps[entry.name].append(step)
        added.append(
            {"run_pk": run.pk, "series_pk": one.pk, "step": step, "time": entry.time, "rewound": False}
            | {"attempt": attempt.number if attempt else SIDE}
            | {"position": saved_position if entry.step == saved_step else position}
            | {"rms": rms, "nonfinite_step": None if entry.bins.is_finite else step, "data": data}
        )
    session.execute(insert(_TABLE), added)
    for name, own in steps.items():
        series[name].backlog += len(own)
        digests.void(session, series[name], min(own), max(own))
    return len(added)


def _series(session: Session, run: Run, names: list[str]) -> dict[str, HistogramSeries]:
    """New ones are numbered in the order of their names, which for a watched model is that of its layers."""
    own = HistogramSeries.run_pk == run.pk
    query = select(HistogramSeries).where(own)
    query = query.where(HistogramSeries.name.in_(names)) if len(names) < 100 else query
    known = {one.name: one for one in session.scalars(query)}
    if new := [HistogramSeries(run_pk=run.pk, name=n, version=0, backlog=0) for n in names if n not in known]:
        if session.execute(select(func.count()).where(own)).scalar_one() + len(new) > limits.HISTOGRAM_NAMES:
            most = f"a run has histograms under at most {limits.HISTOGRAM_NAMES:,} names"
            raise Invalid("name", f"{most}, so there is no room for {new[-1].name!r}.")
        session.add_all(new)
        session.flush()
        known |= {one.name: one for one in new}
    return {name: known[name] for name in names}


def _newest_save(session: Session, run: Run, attempt: Attempt | None) -> tuple[int | None, int]:
    """Histograms travel behind the points, so those of a checkpoint's step take its position to stay with it."""
    if attempt is None:
        return None, 0
    own = (Checkpoint.run_pk == run.pk, Checkpoint.attempt == attempt.number)
    query = select(Checkpoint.step, Checkpoint.position).where(*own).order_by(Checkpoint.position.desc())
    found = session.execute(query.limit(1)).first()
    is_past = found and any(known.end >= Place(attempt.number, found[1]) for known in attempt.applied_rewinds)
    return (found[0], found[1]) if found and not is_past else (None, 0)


def _highest_step(session: Session, series: HistogramSeries) -> int | None:
    step: int | None = session.scalar(select(rows.LAST_STEP).select_from(HistogramSeries).filter_by(pk=series.pk))
    return max((one for one in (step, copies.highest_step(session, series)) if one is not None), default=None)


def rewind(session: Session, run: Run, applied: Rewind) -> None:
    later = (Histogram.run_pk == run.pk, rows.undone(Histogram, applied), ~Histogram.rewound)
    spans = select(Histogram.series_pk, func.min(Histogram.step), func.max(Histogram.step)).where(*later)
    changed = {pk: (first, last) for pk, first, last in session.execute(spans.group_by(Histogram.series_pk))}
    if not changed:
        return
    session.execute(update(_TABLE).where(*later).values(rewound=True))
    lost_peaks = []
    for series in session.scalars(select(HistogramSeries).where(HistogramSeries.run_pk == run.pk)).all():
        if span := changed.get(series.pk):
            digests.void(session, series, *span)
            if series.peak_step is not None and span[0] <= series.peak_step <= span[1]:
                lost_peaks.append(series.pk)
    for some in batches(lost_peaks):
        _find_peaks(session, HistogramSeries.pk.in_(some))


def _find_peaks(session: Session, which: ColumnElement[bool]) -> None:
    order, has_one = (Histogram.rms.desc(), Histogram.step), Histogram.rms.is_not(None)
    peak_rms, peak_step = (rows.of_each(column, *order, where=has_one) for column in (Histogram.rms, Histogram.step))
    session.execute(update(HistogramSeries).where(which).values(peak_rms=peak_rms, peak_step=peak_step))
