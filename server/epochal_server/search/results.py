"""A run's results: the values that its script has set, and one number for each series that is defined to have one.

Those numbers are stored, so that filters and sorts read them as they read a config. They follow the compactor.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import exists, select, true
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import flag_modified

from epochal.protocol import limits
from epochal.protocol.base import spell
from epochal.protocol.definitions import resolve
from epochal_server.db import Database
from epochal_server.models import JournalRow, Run
from epochal_server.projects import lookup
from epochal_server.scalars import charts, compactor, tail
from epochal_server.search import facts


def derive(session: Session, run: Run) -> dict[str, Any]:
    """From all the points that have been acknowledged."""
    if not run.derives:
        return {}
    named = [name for name, fields in run.definitions.items() if fields["summary"] not in (None, "none")]
    series = tail.read(session, run.pk, None if any("*" in name for name in named) else named)
    defined = resolve(run.definitions, sorted(name for name, one in series.items() if one.summary.count))
    wanted = [(name, how) for name, fields in defined.items() if (how := fields["summary"]) not in (None, "none")]
    return {name: _statistic(session, series[name], how) for name, how in wanted[: limits.SUMMARISED_SERIES]}


def may_trail(session: Session, run: Run) -> bool:
    """Whether the stored numbers may lack points."""
    if not run.derives:
        return False
    is_behind = Run.derived_stale | exists().where(JournalRow.run_pk == Run.pk)
    return bool(session.scalar(select(is_behind).select_from(Run).where(Run.pk == run.pk)))


def _statistic(session: Session, series: tail.Merged, how: str) -> object:
    if how in ("mean", "first"):
        return spell((charts.mean if how == "mean" else charts.first)(session, series))
    value = getattr(series.summary, how)
    return "NaN" if value is None else spell(value)


def store(session: Session, run: Run, results: Mapping[str, Any], derived: Mapping[str, Any]) -> None:
    before = run.derived | run.results
    if repr((results, derived)) != repr((run.results, run.derived)):  # Unlike ==, this tells 1 from True.
        run.results, run.derived = dict(results), dict(derived)
        flag_modified(run, "results")
        facts.index_results(session, run, before)


def refresh(session: Session, run: Run) -> None:
    if run.derives:
        store(session, run, run.results, derive(session, run))


class Refresher:
    """It computes outside the write lock, and leaves a costly run alone for a while."""

    def __init__(self, db: Database) -> None:
        self._db, self._rests = db, compactor.Rests(times=20)

    def run_once(self) -> None:
        with self._db.read() as session:
            stale = set(session.scalars(select(Run.pk).where(Run.derived_stale == true())))
        for run_pk in stale - self._rests.resting():
            with self._rests.after(run_pk, least_seconds=2):
                self._refresh(run_pk)

    def _refresh(self, run_pk: int) -> None:
        with self._db.read() as session:
            if not (seen := session.get(Run, run_pk)):
                return
            folds, basis, derived = seen.folds, (seen.definitions, seen.derived), derive(session, seen)
        with self._db.write() as session:
            run = lookup.find_locked(session, Run.pk == run_pk)
            if run and repr((run.definitions, run.derived)) == repr(basis):  # Or a request has stored newer ones.
                store(session, run, run.results, derived)
                run.derived_stale = run.folds != folds
