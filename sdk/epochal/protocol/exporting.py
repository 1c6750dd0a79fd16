"""How every export writes CSV."""

import csv
from collections.abc import Iterable
from typing import IO, Any

from epochal.protocol.base import spell

_OPERATORS = ("=", "+", "-", "@")
_FORMULA_STARTS = (*_OPERATORS, "\t", "\r", "\n", "'", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula. One apostrophe before it keeps it text."""
    if isinstance(value, float):
        return spell(value)
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_OPERATORS)):
        return f"'{value}"
    return value


def write_csv_rows(rows: Iterable[Iterable[Any]], file: IO[str]) -> None:
    # With all text quoted, a spreadsheet that splits on semicolons finds no cell that starts inside a name.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
