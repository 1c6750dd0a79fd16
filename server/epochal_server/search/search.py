"""Pages of runs. A cursor holds the last run's place in the order, so new and deleted runs shift nothing."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Double, Select, and_, cast, func, or_, select, tuple_
from sqlalchemy.orm import Session

from epochal.protocol.runs import Status
from epochal_server.auth.access import Principal, require
from epochal_server.db import now
from epochal_server.db.functions import by_code_point
from epochal_server.errors import Invalid
from epochal_server.models import Fact, Project, Run, Series, run_duration
from epochal_server.projects import projects
from epochal_server.search import facts
from epochal_server.search.conditions import compile_filter
from epochal_server.search.language import KEYED, SUMMARIES, Operand, Sort, parse_filter, parse_sort

_CURSOR_TEXT_CHARS = 256
"""Config values sort by this many characters, which bounds a cursor's length."""


@dataclass(frozen=True)
class Search:
    project: str | None = None
    filter: str | None = None
    sort: str | None = None
    statuses: Sequence[Status] = ()
    ids: Sequence[str] | None = None


@lru_cache(maxsize=64)
def _compiled(filter_text: str) -> ColumnElement[bool]:
    """A dashboard asks again every few seconds."""
    return compile_filter(parse_filter(filter_text))


def matching(who: Principal, search: Search) -> list[ColumnElement[bool]]:
    require(who, "read", project=search.project)
    conditions: list[ColumnElement[bool]] = [Run.deleted.is_(None)]
    if search.project is not None:
        conditions.append(Run.project_pk == select(Project.pk).where(Project.name == search.project).scalar_subquery())
    elif (seen := projects.visible(who)) is not None:
        conditions.append(Run.project_pk.in_(seen))
    if search.statuses:
        conditions.append(Run.status.in_(search.statuses))
    if search.ids is not None:
        conditions.append(Run.id.in_(search.ids))
    if search.filter and search.filter.strip():
        conditions.append(_compiled(search.filter))
    return conditions


def page(
    session: Session, who: Principal, search: Search, cursor: str | None, limit: int
) -> tuple[list[int], str | None]:
    """The runs' keys. Those that have the sort's value come first, then the rest; the newer wins a tie."""
    conditions = matching(who, search)
    sort = parse_sort(search.sort) if search.sort and search.sort.strip() else None
    order = _order(session, sort) if sort else None
    after = _read_cursor(cursor, search, order) if cursor else None
    if sort and sort.operand.kind == "duration" and after and len(after) > 1:
        order = _Order.by_duration(after[-1])

    rows: list[Any] = []
    if sort and order and (after is None or len(after) > 1):
        query = _with_value(select(Run.pk, *order.keys).where(*conditions), order, sort, after)
        rows += session.connection().execute(query.limit(limit + 1))
        after = None
    if len(rows) <= limit:
        rest = select(Run.pk).where(*conditions, *([order.missing] if order else []))
        rest = rest.where(Run.pk < after[0]) if after else rest
        rows += session.connection().execute(rest.order_by(Run.pk.desc()).limit(limit + 1 - len(rows)))
    next_cursor = _write_cursor(list(rows[limit - 1]), search) if len(rows) > limit else None
    return [row[0] for row in rows[:limit]], next_cursor


def window(session: Session, who: Principal, search: Search, offset: int, limit: int) -> tuple[int, list[int]]:
    """How many runs match, and the keys of those from `offset` on, in the order of `page`."""
    connection = session.connection()
    runs = select(Run.pk).where(*matching(who, search))
    total = count(session, runs)
    pks: list[int] = []
    if search.sort and search.sort.strip():
        sort = parse_sort(search.sort)
        order = _order(session, sort)
        pks += connection.scalars(_with_value(runs, order, sort, None).offset(offset).limit(limit))
        offset = 0 if pks else max(0, offset - count(session, runs.where(*order.present)))
        runs = runs.where(order.missing)
    if len(pks) < limit:
        pks += connection.scalars(runs.order_by(Run.pk.desc()).offset(offset).limit(limit - len(pks)))
    return total, pks


def count(session: Session, query: Select[Any]) -> int:
    return session.connection().execute(select(func.count()).select_from(query.subquery())).scalar_one()


@dataclass(frozen=True)
class _Order:
    keys: list[Any]
    types: list[type]
    present: list[ColumnElement[bool]]
    missing: ColumnElement[bool]

    @staticmethod
    def by_duration(at: float) -> "_Order":
        """The time is a key too, so that it is in the cursor, and live runs do not outgrow that."""
        time = cast(at, Double)
        return _Order([run_duration(time), time], [float, float], [Run.attempt > 0], Run.attempt == 0)

    @staticmethod
    @lru_cache(maxsize=64)
    def of(operand: Operand) -> "_Order":
        if operand.kind in KEYED:
            present = [Fact.key == facts.key_of(operand.kind, operand.key), Fact.run_pk == Run.pk]
            text = by_code_point(func.substr(func.coalesce(Fact.text, ""), 1, _CURSOR_TEXT_CHARS))
            keys = [Fact.kind, func.coalesce(Fact.number, 0.0), text]
            return _Order(keys, [int, float, str], present, ~select(Fact.key).where(*present).exists())
        if operand.kind in SUMMARIES:
            column = getattr(Series, operand.kind)
            present = [Series.name == operand.key, Series.run_pk == Run.pk, column.is_not(None)]
            return _Order([column], [float], present, ~select(Series.pk).where(*present).exists())
        column = getattr(Run, operand.kind)
        key, kind = (column, float) if operand.kind == "created" else (by_code_point(column), str)
        return _Order([key], [kind], [column.is_not(None)], column.is_(None))


def _order(session: Session, sort: Sort) -> _Order:
    return _Order.by_duration(now(session)) if sort.operand.kind == "duration" else _Order.of(sort.operand)


def _with_value(query: Select[Any], order: _Order, sort: Sort, after: list[Any] | None) -> Select[Any]:
    query = query.where(*order.present)
    if after:
        keys, values = tuple_(*order.keys), tuple_(*after[1:])
        beyond = keys < values if sort.descending else keys > values
        query = query.where(or_(beyond, and_(keys == values, Run.pk < after[0])))
    return query.order_by(*(key.desc() if sort.descending else key.asc() for key in order.keys), Run.pk.desc())


def _fingerprint(search: Search) -> int:
    return zlib.crc32((search.sort or "").strip().encode(errors="replace"))


def _write_cursor(row: list[Any], search: Search) -> str:
    return base64.urlsafe_b64encode(json.dumps([_fingerprint(search), *row]).encode()).decode().rstrip("=")


def _read_cursor(cursor: str, search: Search, order: _Order | None) -> list[Any]:
    """A run's key, then its sort values if it had any."""
    try:
        fingerprint, *row = json.loads(base64.urlsafe_b64decode(cursor[:8192] + "=="))
        is_valid = (
            fingerprint == _fingerprint(search)
            and [type(value) for value in row] in ([int], [int, *(order.types if order else ())])
            and all(abs(value) < 2**62 for value in row if isinstance(value, int))
            and all(b"\0" not in value.encode() for value in row if isinstance(value, str))
        )
    except (ValueError, TypeError, RecursionError):
        is_valid = False
    if not is_valid:
        raise Invalid("cursor", "pass the next_cursor of the page before, unchanged and with the same sort.")
    return list(row)
