"""Turns what scripts pass as a table into its files. A bad one raises ValueError with the reason."""

import gzip
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from epochal._spool.staging import LoggedFile
from epochal._tracking.media_values import explained
from epochal._tracking.tables import shapes
from epochal._tracking.tables.cells import Cells
from epochal.protocol import limits, logged_tables

_FIRST_GROUP_BYTES = 32 * limits.KIB
_GROUP_BYTES = 128 * limits.KIB
_BLOB_BYTES = 512 * limits.KIB
"""The server reads and checks a whole blob for any row in it."""


@explained()
def encode(rows: Any, columns: Any) -> list[LoggedFile]:
    table, cells = shapes.read(rows, columns), Cells()
    counts, members = [], []
    for group in _groups(_lines(table, cells)):
        counts.append(len(group))
        members.append(_member(group))
    header = logged_tables.Header(
        version=logged_tables.VERSION,
        columns=_distinct([cells.text(name) for name in table.names]),
        group_rows=counts,
        group_bytes=list(map(len, members)),
    )
    data = b"".join([_member([header.model_dump_json().encode()]), *members])
    return [LoggedFile(logged_tables.FILE, data, blob_bytes=_BLOB_BYTES), *cells.files.values()]


def _lines(table: shapes.Table, cells: Cells) -> Iterator[bytes]:
    number = size = 0
    for batch in table.batches():
        columns = [cells.column(name, number, values) for name, values in zip(table.names, batch, strict=True)]
        for line in map(orjson.dumps, zip(*columns, strict=True)):
            size += len(line) + 1
            if len(line) > limits.TABLE_ROW_BYTES:
                raise ValueError(f"a table's row is at most 1 MiB as JSON, and row {number} has {len(line):,} bytes")
            if size > limits.TABLE_BYTES:
                raise ValueError(f"a table is at most 256 MiB as JSON, and this one passes that at row {number}")
            number += 1
            yield line


def _groups(lines: Iterator[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    room = _FIRST_GROUP_BYTES
    for line in lines:
        group.append(line)
        if (room := room - len(line) - 1) <= 0:
            yield group
            group, room = [], _GROUP_BYTES
    if group:
        yield group


def _member(lines: Sequence[bytes]) -> bytes:
    return gzip.compress(b"\n".join([*lines, b""]), compresslevel=1, mtime=0)


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that is taken gets a number."""
    given, chosen = set(names), dict[str, None]()
    for name in names:
        own, number = name[: limits.LABEL_CHARS], 1
        while own in chosen or (number > 1 and own in given):
            number += 1
            own = f"{name[: limits.LABEL_CHARS - 8]} ({number})"
        chosen[own] = None
    return list(chosen)
