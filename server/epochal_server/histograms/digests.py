"""Digests of blocks of about a thousand histograms, at several widths, and the heat maps that are read from them.

They only save time. What they do not cover, because it is new or has changed, is read from the histograms.
"""

import base64
import time
from typing import Any

import numpy as np
from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.orm import Session

from epochal.protocol.limits import STEP_MAGNITUDE
from epochal_server.db import Database
from epochal_server.histograms import columns, rows
from epochal_server.models import Histogram, HistogramCopy, HistogramSeries, Run
from epochal_server.models import HistogramDigest as Digest
from epochal_server.projects import lookup

BACKLOG = 64
"""A series is digested when it has this many histograms that no digest covers."""
_BLOCK = 1024
_LEVELS = 4
_WIDEST = 64
_IS_WIDEST = Digest.until == _WIDEST
"""True of one digest of each block."""
_TABLE: Any = Digest.__table__
_FOR_WIDTH = select(Digest.first_step, Digest.last_step, Digest.data).where(
    *(Digest.series_pk == bindparam("series"), Digest.until > bindparam("shift"), Digest.shift <= bindparam("shift")),
    *(Digest.first_step <= bindparam("last"), Digest.last_step >= bindparam("first")),
)


def heat_map(session: Session, series: Any, first: int | None, last: int | None, most: int) -> dict[str, Any]:
    """The range grows to whole columns."""
    shift, found = 0, np.zeros(0, columns.COLUMN)
    if series.first is not None:
        first = series.first if first is None else max(first, series.first)
        last = series.last if last is None else min(last, series.last)
        while (last >> shift) - (first >> shift) >= most:
            shift += 1
        if first <= last:
            found = _read(session, series, first >> shift << shift, (((last >> shift) + 1) << shift) - 1, shift)
    shares = np.ceil(np.sqrt(found["shares"]) * 255).astype(np.uint8)
    exact = ("first", "last", "count", "nonfinite", "notable", "min", "max", "base", "exponent")
    return {"width": 1 << shift, "shares": base64.b64encode(shares.tobytes()).decode()} | {n: found[n] for n in exact}


def _read(session: Session, series: Any, first: int, last: int, shift: int) -> columns.Columns:
    asked = {"series": series.pk, "shift": shift, "first": first, "last": last}
    blocks = session.connection().execute(_FOR_WIDTH, asked).all()
    uncovered = [(low, high) for low, high, data in blocks if data is None]
    uncovered.append((first if series.digested_to is None else series.digested_to + 1, series.last))
    parts = [columns.decode(data for _, _, data in blocks if data is not None)]
    for low, high in uncovered:
        if max(low, first) <= min(high, last):
            for some in rows.between(session, series.pk, max(low, first), min(high, last)):
                parts.append(columns.merge(columns.of_histograms(some), shift))
    found = np.concatenate(parts)
    inside = np.flatnonzero((found["first"] >= first) & (found["last"] <= last))
    return columns.merge(found[inside[np.argsort(found["first"][inside])]], shift)


def void(session: Session, series: HistogramSeries, first: int, last: int) -> None:
    """The histograms of these steps have changed."""
    series.version += 1
    if series.digested_to is None or first > series.digested_to:
        return
    touched = (Digest.series_pk == series.pk, Digest.first_step <= last, Digest.last_step >= first)
    blocks = session.execute(select(Digest.first_step, Digest.last_step).where(*touched, _IS_WIDEST)).all()
    session.execute(delete(_TABLE).where(*touched))
    if blocks:
        _add_void(session, series, min(block[0] for block in blocks), max(block[1] for block in blocks))
    series.backlog += BACKLOG


def _add_void(session: Session, series: HistogramSeries, first: int, last: int) -> None:
    bounds = {"first_step": first, "last_step": last}
    session.execute(insert(_TABLE).values(series_pk=series.pk, **bounds, shift=0, until=_WIDEST, count=0))


def catch_up(db: Database) -> None:
    """One block a transaction, so that no write waits for long, and for a second at most."""
    deadline = time.monotonic() + 1
    with db.read() as session:
        due = select(HistogramSeries.pk, HistogramSeries.run_pk).where(HistogramSeries.backlog >= BACKLOG)
        due = due.join(Run, Run.pk == HistogramSeries.run_pk).where(Run.pk.not_in(select(HistogramCopy.run_pk)))
        waiting = session.execute(due.order_by(HistogramSeries.backlog.desc()).limit(256)).all()
    for series_pk, run_pk in waiting:
        is_due = True
        while is_due and time.monotonic() < deadline:
            with db.write() as session:
                run = lookup.find_locked(session, Run.pk == run_pk)
                series = session.get(HistogramSeries, series_pk) if run else None
                if series and series.backlog >= BACKLOG:
                    _digest_next(session, series)
                is_due = series is not None and series.backlog >= BACKLOG


def _digest_next(session: Session, series: HistogramSeries) -> None:
    own = Digest.series_pk == series.pk
    blocks = select(Digest.first_step, Digest.last_step, Digest.count.label("size")).where(own, _IS_WIDEST)
    if voided := session.execute(blocks.where(Digest.data.is_(None)).limit(1)).first():
        first, end = voided.first_step, STEP_MAGNITUDE if voided.last_step == series.digested_to else voided.last_step
    elif newest := session.execute(blocks.where(Digest.last_step == series.digested_to)).first():
        first, end = newest.first_step if newest.size < _BLOCK else newest.last_step + 1, STEP_MAGNITUDE
    else:
        first, end = -STEP_MAGNITUDE, STEP_MAGNITUDE

    steps = rows.live(series.pk, Histogram.step).where(Histogram.step.between(first, end)).order_by(Histogram.step)
    cut = session.scalar(steps.offset(_BLOCK - 1).limit(1))
    last = end if cut is None else cut
    try:
        parts = [columns.merge(columns.of_histograms(s), 0) for s in rows.between(session, series.pk, first, last)]
    except ValueError:  # Reads and `fsck` name the damage, and other series must not wait behind it.
        series.backlog = 0
        return
    session.execute(delete(_TABLE).where(own, Digest.first_step.between(first, end)))
    found = np.concatenate([np.zeros(0, columns.COLUMN), *parts])
    if end == STEP_MAGNITUDE:
        series.backlog = BACKLOG if voided or cut is not None else 0
        last = series.digested_to = int(found["last"][-1]) if parts else first - 1
    elif last < end:
        _add_void(session, series, last + 1, end)
    if first <= last:
        block = {"series_pk": series.pk, "first_step": first, "last_step": last, "count": int(found["count"].sum())}
        session.execute(insert(_TABLE), [block | level for level in _levels(found)])


def _levels(found: columns.Columns) -> list[dict[str, Any]]:
    """The widest has about four columns, and each further one four times as many, while that saves reading."""
    widest = max(0, int(found["last"][-1] - found["first"][0]).bit_length() - 2) if len(found) else 0
    shifts = sorted({max(0, widest - 2 * level) for level in range(_LEVELS)})
    levels: list[dict[str, Any]] = []
    most = len(found) // 2
    for shift, until in zip(shifts, [*shifts[1:], _WIDEST], strict=True):
        found = columns.merge(found, shift)
        if len(found) <= most or until == _WIDEST:
            levels.append({"shift": shift, "until": until, "data": columns.encode(found)})
    return [*levels, {"shift": 0, "until": levels[0]["shift"], "data": None}] if levels[0]["shift"] else levels
