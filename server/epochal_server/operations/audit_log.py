"""Reading the audit log, the newest first."""

import heapq
import io
import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from epochal.protocol import audit as wire
from epochal.protocol.base import suggest
from epochal.protocol.exporting import write_csv_rows
from epochal_server.audit import actions, wording
from epochal_server.auth.access import Principal, require_auditor
from epochal_server.db import Database
from epochal_server.errors import Invalid
from epochal_server.models import AuditEntry, Project

_SAMPLE = 20_000
_Filter = dict[InstrumentedAttribute[Any], Sequence[object]]
"""It holds if any of these columns has one of its values. Each column has an index, in order of time."""


@dataclass(frozen=True)
class Search:
    user: str | None = None
    project: str | None = None
    action: str | None = None
    target: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def page(
    session: Session, who: Principal, search: Search, cursor: str | None, limit: int
) -> tuple[list[wire.AuditEntry], str | None]:
    filters, period = _filters(session, who, search), _period(search, cursor)
    keys = _newest(session, filters, period, limit + 1)
    chosen = select(AuditEntry).where(AuditEntry.id.in_([key for _, key in keys[:limit]]))
    entries = sorted(session.scalars(chosen), key=lambda entry: (entry.time, entry.id), reverse=True)
    following = f"{entries[-1].time!r}_{entries[-1].id}" if len(keys) > limit else None
    return list(map(wording.reply, entries)), following


def as_csv(db: Database, who: Principal, search: Search) -> Generator[bytes, None, None]:
    """A refusal is raised by the call itself, before any byte is sent."""

    def read(cursor: str | None) -> tuple[list[wire.AuditEntry], str | None]:
        with db.read() as session:
            return page(session, who, search, cursor, 1000)

    def pieces(entries: list[wire.AuditEntry], cursor: str | None) -> Generator[bytes, None, None]:
        yield _csv([wire.CSV_COLUMNS, *(entry.cells() for entry in entries)])
        while cursor:
            entries, cursor = read(cursor)
            yield _csv([entry.cells() for entry in entries])

    return pieces(*read(None))


def _csv(rows: Sequence[Sequence[object]]) -> bytes:
    write_csv_rows(rows, text := io.StringIO())
    return text.getvalue().encode(errors="replace")


def _filters(session: Session, who: Principal, search: Search) -> list[_Filter]:
    require_auditor(who, search.project)
    filters: list[_Filter] = []
    if not who.is_admin:
        named = select(Project.name, Project.pk).where(*[Project.name == search.project] if search.project else [])
        # By key, since an earlier project of the same name was somebody else's.
        own = [pk for name, pk in session.execute(named) if who.has("admin", project=name)]
        filters.append({AuditEntry.project_pk: own})
    elif search.project:
        filters.append({AuditEntry.project: [search.project]})
    if search.user:
        filters.append({AuditEntry.user: [search.user]})
    if search.target:
        filters.append({AuditEntry.target_id: [search.target], AuditEntry.target_name: [search.target]})
    if search.action:
        if search.action not in actions.WORDS:
            raise Invalid("action", f"there is no action {search.action!r}. {suggest(search.action, actions.WORDS)}")
        filters.append({AuditEntry.action: actions.alike(search.action)})
    return filters


def _period(search: Search, cursor: str | None) -> list[ColumnElement[bool]]:
    period = [AuditEntry.time >= search.since.timestamp()] if search.since else []
    until = search.until.timestamp() if search.until else math.inf
    time, key = _parse(cursor) if cursor else (math.inf, 0)
    # An index is entered at one upper bound, so only the lower of the two is given.
    if time < until:
        period += [AuditEntry.time <= time, (AuditEntry.time + 0 < time) | (AuditEntry.id + 0 < key)]
    elif search.until:
        period.append(AuditEntry.time < until)
    return period


def _parse(cursor: str) -> tuple[float, int]:
    time, _, key = cursor.partition("_")
    try:
        if math.isfinite(float(time)) and 0 <= int(key) < 2**62:
            return float(time), int(key)
    except ValueError:
        pass
    raise Invalid("cursor", "pass the `next_cursor` of the page before.")


def _newest(session: Session, filters: list[_Filter], period: list[ColumnElement[bool]], limit: int) -> list[Any]:
    """Times and ids. Left to itself, a database would sort all that matches a filter of several values.

    So each value of the rarest filter is read from its index, which is in order, and the others are only tested.
    """
    query = select(AuditEntry.time, AuditEntry.id).where(*period)
    query = query.order_by(AuditEntry.time.desc(), AuditEntry.id.desc()).limit(limit)
    if not filters:
        return list(session.execute(query))
    leading, *others = sorted(filters, key=lambda one: _count(session, one, period)) if filters[1:] else filters
    for other in others:
        query = query.where(or_(*(_unindexed(column).in_(values) for column, values in other.items())))
    query = query.where(AuditEntry.time >= bindparam("oldest"))
    found: list[Any] = []
    for column, values in leading.items():
        of_value = query.where(column == bindparam("value"))
        for value in values:
            oldest = found[-1][0] if len(found) == limit else 0.0
            rows = session.execute(of_value, {"value": value, "oldest": oldest})
            found = heapq.nlargest(limit, {*found, *map(tuple, rows)})
    return found


def _count(session: Session, one: _Filter, period: list[ColumnElement[bool]]) -> int:
    samples = (select(AuditEntry.time).where(column.in_(values), *period) for column, values in one.items())
    counts = (select(func.count()).select_from(sample.limit(_SAMPLE).subquery()) for sample in samples)
    return sum(session.execute(count).scalar_one() for count in counts)


def _unindexed(column: InstrumentedAttribute[Any]) -> ColumnElement[Any]:
    return func.coalesce(column, None)
