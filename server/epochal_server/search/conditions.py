"""Turns a parsed filter into SQL. Every value is bound, and no condition is ever NULL, so `not` means what it says."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, false, func, or_, true, tuple_
from sqlalchemy.orm import aliased

from epochal_server.db.functions import by_code_point, like, lower, position, unplanned
from epochal_server.models import Fact, Run, Series, run_duration
from epochal_server.search import facts
from epochal_server.search.language import KEYED, SUMMARIES, Comparison, Condition, Operand, Operator, Value

_COMPARE: dict[str, Callable[[Any, Any], ColumnElement[bool]]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_Fact, _Series = aliased(Fact, name="f"), aliased(Series, name="s")
Columns = Mapping[Operand, Any]
"""The SQL of operands that only the caller knows. A list that is compared with one means any of its items."""


def compile_filter(condition: Condition, columns: Columns | None = None) -> ColumnElement[bool]:
    compiled = _compile(condition, columns or {})
    return compiled if _size(condition) <= 8 else unplanned(compiled)


def _compile(condition: Condition, columns: Columns) -> ColumnElement[bool]:
    if isinstance(condition, Comparison):
        return _comparison(condition, columns)
    # SQLite's parser has a stack of 100. Nesting takes one place in a first term, and three in a later one.
    terms = [_compile(term, columns) for term in sorted(condition.terms, key=_size, reverse=True)]
    if condition.operator == "not":
        return ~terms[0]
    return and_(true(), *terms) if condition.operator == "and" else or_(*terms)


def _size(condition: Condition) -> int:
    return 1 if isinstance(condition, Comparison) else 1 + sum(map(_size, condition.terms))


def _comparison(comparison: Comparison, columns: Columns) -> ColumnElement[bool]:
    operand, symbol, value = comparison.operand, comparison.operator, comparison.value
    if operand in columns:
        return func.coalesce(_column(columns[operand], symbol, value), false())
    if operand.kind == "tags":
        return exists().where(_Fact.key == facts.tag_key(str(value)), _Fact.run_pk == Run.pk)
    if operand.kind in KEYED:
        wanted = facts.Typed(facts.TEXT, text=str(value)) if symbol == "contains" else facts.typed(value)
        matches = _fact(symbol, wanted)
        return exists().where(_Fact.key == facts.key_of(operand.kind, operand.key), _Fact.run_pk == Run.pk, matches)
    if operand.kind in (*SUMMARIES, "count"):
        matches = _COMPARE[symbol](getattr(_Series, operand.kind), facts.typed(value).number)
        return exists().where(_Series.run_pk == Run.pk, _Series.name == operand.key, matches)
    column = run_duration() if operand.kind == "duration" else getattr(Run, operand.kind)
    matches = _column(column, symbol, facts.typed(value).number if operand.kind in ("created", "duration") else value)
    return func.coalesce(matches, false()) if operand.kind == "group" else matches


def _column(column: Any, symbol: Operator, value: Value) -> ColumnElement[bool]:
    if symbol == "contains":
        return position(column, value) > 0
    if symbol in ("like", "ilike"):
        return like(column, value) if symbol == "like" else like(lower(column), lower(value))
    if isinstance(value, list):
        found: ColumnElement[bool] = column.in_(value)
        return found if symbol == "==" else ~found
    return _COMPARE[symbol](by_code_point(column) if isinstance(value, str) else column, value)


def _fact(symbol: Operator, value: facts.Typed) -> ColumnElement[bool]:
    if symbol == "!=":
        return ~func.coalesce(_fact("==", value), false())
    same_kind = _Fact.kind == value.kind
    if value.number is None:
        return and_(same_kind, _column(_Fact.text, symbol, value.text or ""))
    if value.text:
        return and_(same_kind, _COMPARE[symbol](tuple_(_Fact.number, _Fact.text), (value.number, value.text)))
    return and_(same_kind, _COMPARE[symbol](_Fact.number, value.number))
