"""Taking points in: one row a request, whatever the number of series."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from sqlalchemy import case, insert, select, update
from sqlalchemy.orm import Session

from epochal.protocol import SYSTEM_PREFIX, batch, limits
from epochal.protocol.batch import Group
from epochal_server.db import Clock, RawStatement
from epochal_server.errors import Invalid
from epochal_server.models import JournalRow, Run, Series
from epochal_server.scalars import compactor, nonfinite, tail
from epochal_server.scalars.chunks import CHUNK_POINTS
from epochal_server.scalars.points import GUEST_POSITION, SIDE, run_starts

MAX_BACKLOG = 1_000_000
"""In points. A writer that gets this far ahead of the compactor folds its own journal, which slows it down."""
ROW_WEIGHT = 1000
"""A row counts as at least this many points."""
DENSE_POINTS = 2 * CHUNK_POINTS
"""A request with this many points a series fills chunks by itself. Through the journal it would be written twice."""

_GROW = RawStatement(
    lambda given: (
        update(Run)
        .where(Run.pk == given.run)
        .values(series_bound=given.bound, backlog=given.backlog, written=Clock())
        .values(progressed=case((given.metrics > 0, Clock()), else_=Run.progressed))
    ),
    run=int,
    bound=int,
    backlog=int,
    metrics=int,
)
_APPEND = RawStatement(
    lambda given: insert(JournalRow).from_select([*given.keys(), "arrived"], select(*given, Clock())),
    run_pk=int,
    attempt=int,
    points=int,
    batch=bytes,
)


class LockedRun(Protocol):
    @property
    def pk(self) -> int: ...
    @property
    def series_bound(self) -> int: ...
    @property
    def backlog(self) -> int: ...
    @property
    def watched(self) -> str | None: ...


class Arrival(NamedTuple):
    """One request's points, with their positions in the log as their record numbers."""

    run_pk: int
    attempt: int
    groups: list[Group]
    records: int
    points: int
    series_bound: int
    backlog: int
    skips_journal: bool
    metrics: int
    """How many of its names are outside `system/`."""
    may_diverge: bool
    """It has a value that is not finite, or says how a series goes on after one."""


def prepare(session: Session, run: LockedRun, attempt: int, first: int, groups: Sequence[Group]) -> Arrival:
    """Place the records from position `first` on, or refuse them if they pass a limit on series."""
    names = {name for group in groups for name in group.names}
    bound = run.series_bound + len(names)
    is_guest = attempt == SIDE and first == GUEST_POSITION
    if is_guest or bound > limits.SERIES_PER_RUN:
        bound = _check_limits(session, session.get_one(Run, run.pk), names, is_guest)
    numbers = np.sort(np.concatenate([group.records for group in groups]), kind="stable")
    records = numbers[run_starts(numbers)]
    placed = [replace(group, records=records.searchsorted(group.records) + first) for group in groups]
    points = sum(group.values.size for group in groups)
    backlog = run.backlog + max(points, ROW_WEIGHT)
    skips_journal = points >= DENSE_POINTS * len(names) or backlog > MAX_BACKLOG
    metrics = sum(not name.startswith(SYSTEM_PREFIX) for name in names)
    may_diverge = nonfinite.matter(run.watched, names, groups)
    return Arrival(run.pk, attempt, placed, len(records), points, bound, backlog, skips_journal, metrics, may_diverge)


def append(session: Session, arrivals: Sequence[Arrival]) -> None:
    """Store each at the end of its run's log. No two are of the same run."""
    _GROW.run(session.connection(), [(each.run_pk, each.series_bound, each.backlog, each.metrics) for each in arrivals])
    rows = []
    for each in arrivals:
        if each.may_diverge:
            nonfinite.take(session, session.get_one(Run, each.run_pk), each.attempt, each.groups)
        if each.skips_journal:
            compactor.fold(session, session.get_one(Run, each.run_pk), (each.attempt, each.groups))
        else:
            rows.append((each.run_pk, each.attempt, each.points, batch.encode(each.groups)))
    _APPEND.run(session.connection(), rows)


def _check_limits(session: Session, run: Run, names: set[str], is_guest: bool) -> int:
    """Returns the run's new `series_bound`. Colleagues have a limit of their own, and use up none of the owner's."""
    guests = names.union(run.guest_series) if is_guest else set(run.guest_series)
    if len(guests) > limits.GUEST_SERIES:
        raise Invalid("series", "others than its owner may write 1,000 series of a run. Log the rest to your own run.")
    # Counting is costly, so the bound grows as if every name were new, and is made exact when it gets too high.
    if (bound := run.series_bound + len(names)) > limits.SERIES_PER_RUN:
        known = names.union(session.scalars(select(Series.name).where(Series.run_pk == run.pk)))
        for _, _, data in tail.load_journal(session, run.pk):
            known.update(*(group.names for group in batch.decode(data)))
        if len(known - guests) > limits.SERIES_PER_RUN:
            raise Invalid(
                "series", "a run has at most 100,000 series. Keep changing values, such as steps, out of names."
            )
        bound = len(known)
    run.guest_series = sorted(guests)
    return bound
