"""The filter language, with a table's columns as its operands, and as a test of one row."""

import ast
import math
import operator
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from epochal.protocol.base import suggest
from epochal.protocol.times import parse_time
from epochal_server.errors import Invalid
from epochal_server.search.language import Comparison, Condition, Logic, Operand, Operator, Reader, Value, is_literal
from epochal_server.tables.stored import CellFile, StoredTable
from epochal_server.tables.values import NUMBERS, seconds

Test = Callable[[list[Any]], bool]
"""Of a row's values."""
_COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ANYWHERE = Operand("anywhere")
_LISTED = (*NUMBERS, str)
_SEARCH_WEIGHT = 50
"""How many comparisons a search of all columns counts as."""
_SECONDS = 25
"""For all the tables of a request. Its user's other sorts and filters wait meanwhile."""


@dataclass(frozen=True)
class _OfColumns(Comparison):
    """Its value is the name of the other column."""


class _RowReader(Reader):
    example = 'A filter looks like: pred != label and row["val loss"] > 0.5'

    def __init__(self, text: str, columns: Collection[str]) -> None:
        super().__init__("filter", text)
        self._columns = columns

    def condition(self, node: ast.expr, depth: int) -> Condition:
        match node:
            case ast.Constant(str() as text):
                for _ in range(_SEARCH_WEIGHT):
                    self._count(node)
                return Comparison(_ANYWHERE, "ilike", self._plain(node, text).casefold())
            case ast.Name() | ast.Subscript() | ast.Attribute():
                self._count(node)
                return Comparison(self.operand(node), "==", True)
        return super().condition(node, depth)

    def operand(self, node: ast.expr) -> Operand:
        match node:
            case ast.Name():
                name = self._source(node)  # As it was typed, since Python normalises names.
            case ast.Attribute():
                name = self._source(node)
                name = name if name in self._columns else name.removeprefix("row.")
            case ast.Subscript(ast.Name("row"), ast.Constant(str() | int() as key)):
                name = str(key)
            case _:
                raise self.error(node, 'expected a column, as in loss or row["val loss"].')
        if name not in self._columns:
            advice = f"{suggest(name[:256], self._columns)} Text goes in quotes."
            raise self.error(node, f"there is no column {name[:100]!r}. {advice}")
        return Operand("column", name)

    def _typed(self, operand: Operand, operator: Operator, node: ast.expr) -> Comparison:
        is_column = self._source(node) in self._columns and isinstance(node, ast.Name)
        if not is_column and isinstance(node, ast.Name) and node.id in ("nan", "NaN") and operator in ("==", "!="):
            self._count(node)
            return Comparison(operand, operator, math.nan)
        if is_column or not is_literal(node):
            self._count(node)
            return _OfColumns(operand, operator, self.operand(node).key)
        return super()._typed(operand, operator, node)


def parse(text: str, columns: Collection[str]) -> Condition:
    reader = _RowReader(text, columns)
    return reader.condition(reader.tree, 1)


def matches(condition: Condition, table: StoredTable, began: float) -> Iterator[bool]:
    """For each of its rows."""
    used: set[int] = set()
    test = _compile(condition, table.columns, used)
    for row in table.rows():
        for at in used:
            row[at] = table.value(row[at])
        yield test(row)
        if time.monotonic() - began > _SECONDS:
            raise Invalid("filter", f"it takes more than {_SECONDS} s on these rows. Make fewer comparisons.")


def _compile(condition: Condition, columns: list[str], used: set[int]) -> Test:
    """It adds the columns that the test reads to `used`."""

    def getter(name: str) -> Callable[[list[Any]], Any]:
        if name not in columns:
            return lambda _: None
        used.add(at := columns.index(name))
        return operator.itemgetter(at)

    if isinstance(condition, Logic):
        if listed := _listed(condition):
            item, values = getter(listed[0]), listed[1]
            return lambda row: type(value := item(row)) in _LISTED and value in values
        terms = [_compile(term, columns, used) for term in condition.terms]
        if condition.operator == "not":
            return lambda row: not terms[0](row)
        join = all if condition.operator == "and" else any
        return lambda row: join(term(row) for term in terms)
    symbol, wanted = condition.operator, condition.value
    if condition.operand == _ANYWHERE:
        used.update(range(len(columns)))
        return lambda row: _mentions(row, str(wanted))
    own = getter(condition.operand.key)
    if isinstance(condition, _OfColumns):
        other = getter(str(wanted))
        return lambda row: _compare(own(row), symbol, other(row))
    test = _against(symbol, wanted)
    return lambda row: test(own(row))


def _listed(condition: Logic) -> tuple[str, set[object]] | None:
    """The column and the values of `id in [...]`, which one look-up can test."""
    terms = [term for term in condition.terms if type(term) is Comparison and term.operator == "=="]
    if condition.operator != "or" or len(terms) < len(condition.terms) or len({term.operand for term in terms}) > 1:
        return None
    if any(type(term.value) not in _LISTED or term.value != term.value or _time(term.value) for term in terms):
        return None
    return terms[0].operand.key, {term.value for term in terms}


def _time(value: Value) -> datetime | None:
    with suppress(ValueError):
        return parse_time(value) if isinstance(value, str) else None
    return None


def _against(symbol: Operator, wanted: Value) -> Callable[[Any], bool]:
    if symbol == "contains":
        return lambda value: isinstance(value, str | list) and (not wanted or wanted in value)
    if wanted is None:
        return lambda value: (value is None) == (symbol == "==")
    if wanted != wanted:
        return lambda value: value is not None and (value != value) == (symbol == "==")
    moment = _time(wanted) or wanted
    return lambda value: _compare(value, symbol, moment if isinstance(value, date) else wanted)


def _compare(left: Any, symbol: Operator, right: Any) -> bool:
    """As for runs, a missing or NaN value matches nothing, and one of another type matches only `!=`."""
    if left is None or right is None or left != left or right != right:
        return False
    if isinstance(left, date) and isinstance(right, date):
        left, right = seconds(left), seconds(right)
    if (type(left) in NUMBERS and type(right) in NUMBERS) or (type(left) is str and type(right) is str):
        return _COMPARE[symbol](left, right)
    if symbol in ("==", "!="):
        return (type(left) is type(right) and left == right) == (symbol == "==")
    return False


def _mentions(value: Any, text: str) -> bool:
    if isinstance(value, list | dict):
        return any(_mentions(item, text) for item in (value.values() if isinstance(value, dict) else value))
    value = value.caption if isinstance(value, CellFile) else value
    return value is not None and text in str(value).casefold()
