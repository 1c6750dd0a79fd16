"""Folds the journal into chunks. Storing the chunks and deleting the journal's rows are one transaction."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, exists, insert, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session, aliased

from epochal_server.db import Database, RawStatement, priority
from epochal_server.db.functions import try_lock
from epochal_server.models import Chunk, JournalRow, Run, Series
from epochal_server.scalars import chunks, codec, tail
from epochal_server.scalars.points import Points, Summary

_TURN_SECONDS = 0.04
"""Of processor time. However many runs wait, requests get most of the interpreter."""
_PART_POINTS = 250_000
_PART_SERIES = 2000
_SMALL_BYTES = 32 * 1024
"""A fold has a cost whatever its size, so a small one ends the turn, and the journals of a crowd grow meanwhile."""
_Last = aliased(Chunk)
_LAST_CHUNK = select(_Last.pk).order_by(_Last.low_step.desc()).limit(1)
_OPEN_CHUNKS = RawStatement(
    lambda given: select(given.series, Chunk.pk, Chunk.data).where(
        Chunk.pk == _LAST_CHUNK.where(_Last.series_pk == given.series).scalar_subquery(),
        Chunk.stored < chunks.CHUNK_POINTS,
    ),
    series=int,
)
_DELETE = RawStatement(lambda given: delete(JournalRow).where(JournalRow.pk.in_(select(given.id))), id=int)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Fold:
    series: dict[str, tuple[int | None, int, Summary]]
    """The key of each series if it has one, with its new `high_step` and summary."""
    added: dict[str, list[dict[str, Any]]]
    removed: list[int]


def fold(session: Session, run: Run, *arriving: tail.Entry) -> None:
    """Fold all of a run's journal, in a transaction that has locked the run, and any entries after it."""
    journal = tail.load_journal(session, run.pk)
    for arrived in _parts([*tail.decode(journal), *arriving]):
        for start in range(0, max(map(len, arrived.values())), _PART_POINTS):
            piece = {name: points[start : start + _PART_POINTS] for name, points in arrived.items()}
            _store(session, run.pk, _plan(session, run.pk, piece))
    if journal or arriving:
        _finish(session, run.pk, [pk for pk, _, _ in journal])


def _parts(entries: Sequence[tail.Entry]) -> Iterator[dict[str, Points]]:
    """Some series at a time, which bounds the memory. One that has more points than a part comes alone."""
    counts: Counter[str] = Counter()
    rows: Counter[tuple[str, ...]] = Counter()
    for _, groups in entries:
        for group in groups:
            rows[group.names] += len(group.steps)
    for layout, count in rows.items():
        counts.update(dict.fromkeys(layout, count))
    names: set[str] = set()
    size = 0
    for name, count in counts.items():
        if names and (len(names) == _PART_SERIES or size + count > _PART_POINTS):
            yield tail.split(entries, names)
            names, size = set(), 0
        names.add(name)
        size += count
    if names:
        yield tail.split(entries, names)


class Rests:
    """The runs that a background task leaves alone for a while, because they were costly or failed."""

    def __init__(self, times: float) -> None:
        """A run rests for this many times the processor time that it took."""
        self._times = times
        self._until: dict[int, float] = {}

    def resting(self) -> set[int]:
        self._until = {pk: moment for pk, moment in self._until.items() if moment > time.monotonic()}
        return set(self._until)

    @contextmanager
    def after(self, run_pk: int, least_seconds: float = 0) -> Iterator[None]:
        priority.give_way()
        started = time.thread_time()
        try:
            yield
            seconds = min(max(self._times * (time.thread_time() - started), least_seconds), 30)
        except OperationalError:
            raise
        except Exception:
            log.exception("Could not read the journal of one run. Its points stay in the journal.")
            seconds = 60
        self._until[run_pk] = time.monotonic() + seconds


class Compactor:
    """Folds in the background, computing outside the write lock. Compactors on one PostgreSQL take different runs."""

    def __init__(self, db: Database) -> None:
        self._db, self._rests = db, Rests(times=10)

    def run_once(self) -> None:
        """Fold for one turn, beginning with the run that has waited longest."""
        end = time.thread_time() + _TURN_SECONDS
        oldest = select(JournalRow.run_pk).where(JournalRow.run_pk.not_in(self._rests.resting()))
        with self._db.read() as session:
            waiting = dict.fromkeys(session.scalars(oldest.order_by(JournalRow.pk).limit(200)))
        for run_pk in waiting:
            with self._rests.after(run_pk, least_seconds=1):
                if 0 < self._fold(run_pk) < _SMALL_BYTES or time.thread_time() > end:
                    break

    def _fold(self, run_pk: int) -> int:
        """Returns the size of what it has folded."""
        folds = select(Run.folds).where(Run.pk == run_pk)
        with self._db.read() as reading:
            if not reading.scalar(select(try_lock(run_pk))) or not (journal := tail.load_journal(reading, run_pk)):
                return 0
            plans = [_plan(reading, run_pk, arrived) for arrived in _parts(tail.decode(journal))]
            seen = reading.scalar(folds)
            with self._db.write() as session:
                # Otherwise a request has folded meanwhile, or the run has gained a series.
                if session.scalar(folds.with_for_update(key_share=True)) == seen:
                    _finish(session, run_pk, [pk for pk, _, _ in journal])
                    later = exists().where(JournalRow.run_pk == run_pk, JournalRow.arrived.is_(None))
                    are_ahead = session.scalar(select(later))
                    for plan in plans:
                        _store(session, run_pk, plan, shown=not are_ahead)
        return sum(len(data) for _, _, data in journal)


def _plan(session: Session, run_pk: int, arrived: dict[str, Points]) -> _Fold:
    rows = chunks.load_series(session, run_pk, list(arrived))
    found = _OPEN_CHUNKS.run(session.connection(), [(row.pk,) for row in rows.values()])
    open_chunks = {series_pk: (pk, data) for series_pk, pk, data in found}
    plan = _Fold({}, {}, [])
    for name, merged in tail.merge(session, rows, arrived).items():
        row, pieces = merged.row, merged.pieces
        plan.removed.extend(merged.replaced)
        if row and not merged.replaced and row.pk in open_chunks:
            pk, data = open_chunks[row.pk]
            pieces = [Points.join([codec.decode(data), *pieces])]
            plan.removed.append(pk)
        high = int(pieces[-1].steps[-1])
        plan.added[name] = [chunk for piece in pieces for chunk in chunks.pack(piece, evenly=bool(merged.replaced))]
        plan.series[name] = (row.pk, max(high, row.high_step), merged.summary) if row else (None, high, merged.summary)
    return plan


def _store(session: Session, run_pk: int, plan: _Fold, shown: bool = True) -> None:
    connection = session.connection()
    pks = {name: pk for name, (pk, _, _) in plan.series.items() if pk}
    columns = {
        name: {"high_step": high, **chunks.summary_columns(summary, shown=shown)}
        for name, (_, high, summary) in plan.series.items()
    }
    if known := [{"series_pk": pk, **columns[name]} for name, pk in pks.items()]:
        connection.execute(update(Series).where(Series.pk == bindparam("series_pk")), known)
    if new := [{"run_pk": run_pk, "name": name, **columns[name]} for name in columns if name not in pks]:
        pks |= {name: pk for name, pk in connection.execute(insert(Series).returning(Series.name, Series.pk), new)}  # noqa: C416
    added = [{"series_pk": pks[name], **chunk} for name, rows in plan.added.items() for chunk in rows]
    chunks.replace(session, plan.removed, added)


def _finish(session: Session, run_pk: int, journal: list[int]) -> None:
    _DELETE.run(session.connection(), [(pk,) for pk in journal])
    mark_changed(session, run_pk)


def mark_changed(session: Session, run_pk: int) -> None:
    """Make background tasks discard what they have computed from the run's older chunks."""
    changed = update(Run).values(folds=Run.folds + 1, backlog=0, derived_stale=Run.derives)
    session.connection().execute(changed.where(Run.pk == run_pk))
