"""The format of a logged table, and the wire models that read one.

A table is JSON Lines in gzip. The first line is a `Header`, and each other line is a row: a list of cells. The header
and each group of rows is a gzip member of its own, so any row can be read without those before it.

A cell is JSON's null, boolean, number, text or list, or else `{"type": ..., "value": ...}`:

- `float`: "NaN", "Infinity" or "-Infinity"
- `integer`: the digits of one that a float64 would round
- `date` and `time`: ISO 8601
- `object`: a dict of cells
- `image`, `video` and `audio`: the path of one of the item's further files, with an optional `caption` beside it
"""

from collections.abc import Callable
from datetime import date
from typing import Annotated, Any

from pydantic import Field

from epochal.protocol import limits
from epochal.protocol.base import FailingFast, Identifier, Label, Reply, Request, Text
from epochal.protocol.times import parse_time

VERSION = 1
FILE = "table.jsonl.gz"
MEMBER_BYTES = 2 * limits.MIB
"""The most that the header, or a group, may hold once it is decompressed."""
GROUPS = 10_000
ROWS_A_REPLY = 10_000
INTEGER_DIGITS = 300

Name = Annotated[str, Field(max_length=limits.LABEL_CHARS)]


class Header(FailingFast):
    version: int
    columns: Annotated[list[Name], Field(max_length=limits.TABLE_COLUMNS)]
    group_rows: Annotated[list[Annotated[int, Field(ge=1, le=limits.TABLE_ROWS)]], Field(max_length=GROUPS)]
    group_bytes: Annotated[list[Annotated[int, Field(ge=1, le=2 * MEMBER_BYTES)]], Field(max_length=GROUPS)]
    """As they are stored."""


def read_cell(cell: Any, file: Callable[[str, str, str | None], object], depth: int = 0) -> Any:
    """The Python value of a cell. `file` makes one of a kind, a path and a caption. A bad one raises ValueError."""
    if type(cell) is not list and type(cell) is not dict:
        return cell
    if depth > limits.TABLE_DEPTH:
        raise ValueError(f"a cell is more than {limits.TABLE_DEPTH} levels deep")
    if isinstance(cell, list):
        return [read_cell(item, file, depth + 1) for item in cell]
    if cell.keys() <= {"type", "value", "caption"} and isinstance(caption := cell.get("caption"), str | None):
        match cell.get("type"), cell.get("value"):
            case "float", "NaN" | "Infinity" | "-Infinity" as spelling:
                return float(spelling)
            case "integer", str(digits) if len(digits) <= INTEGER_DIGITS + 1:
                return int(digits)
            case "date", str(text) if len(text) < 64:
                return date.fromisoformat(text)
            case "time", str(text) if len(text) < 64:
                return parse_time(text)
            case "object", dict(fields):
                return {key: read_cell(item, file, depth + 1) for key, item in fields.items()}
            case "image" | "video" | "audio" as kind, str(path):
                return file(kind, path, caption)
    raise ValueError("a cell is of no known type")


class TableAddress(Request):
    run: Label
    id: Identifier = Field(description="That of a media item of the kind `table`.")


class RowsQuery(Request):
    tables: Annotated[list[TableAddress], Field(min_length=1, max_length=limits.TABLES_COMPARED)]
    key: Name | None = Field(default=None, description="The column that lines rows up. By default, their position.")
    differing: Name | None = Field(default=None, description="Give only rows where the tables differ in this column.")
    filter: Text | None = Field(default=None, description="Such as `pred != label`. One table's match is enough.")
    sort: Name | None = Field(default=None, description="A column's name.")
    sort_table: Annotated[int, Field(ge=0)] = Field(default=0, description="Which of `tables` is sorted, from 0.")
    descending: bool = False
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=ROWS_A_REPLY)] = Field(default=50, description="Long rows come fewer at once.")


class TableRows(Reply):
    columns: list[str]
    count: int = Field(description="All the rows that it has.")
    numbers: list[int] = Field(description="Where each of `rows` stands in it, from 0, or -1 if it lacks that row.")
    rows: list[list[Any] | None]


class Rows(Reply):
    total: int = Field(description="How many rows match, after they are lined up.")
    tables: list[TableRows] = Field(description="In the order asked for. All have equally many `rows`.")
