"""Writes a table as CSV or Parquet, a few rows at a time."""

import io
from collections.abc import Callable, Iterator
from datetime import date, datetime
from typing import Any

from epochal.protocol import limits
from epochal.protocol.exporting import write_csv_rows
from epochal_server.blobs.reading import Sink, Stream
from epochal_server.errors import Conflict
from epochal_server.tables import rows
from epochal_server.tables.stored import StoredTable
from epochal_server.tables.values import as_text

_ROWS_A_FETCH = 200_000
_BATCH_BYTES = limits.MIB
_ROW_GROUP_BYTES = 16 * limits.MIB
"""Parquet's writer keeps statistics of each column of each row group, so these must be few."""
_PLAIN = (type(None), bool, int, float, str)


def _batches(table: StoredTable, order: rows.Order) -> Iterator[list[list[Any]]]:
    start = 0
    while start < order.shape[1]:
        (lines,) = rows.fetch([table], order[:, start : start + _ROWS_A_FETCH])
        start += len(lines)
        batch, size = [], 0
        for line in lines:
            batch.append(table.values(line or b""))
            if (size := size + len(line or b"")) >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def as_csv(table: StoredTable, order: rows.Order) -> Stream:
    text = io.StringIO()
    text.write("\ufeff")  # Without a byte order mark, Excel reads UTF-8 as a legacy code page.
    write_csv_rows([table.columns], text)
    for batch in _batches(table, order):
        write_csv_rows(([cell if type(cell) in _PLAIN else as_text(cell) for cell in row] for row in batch), text)
        yield text.getvalue().encode()
        text = io.StringIO()
    yield text.getvalue().encode()


def as_parquet(table: StoredTable, order: rows.Order) -> Stream:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise Conflict("Parquet needs pyarrow on the server. Install it there, or download CSV.") from None

    kinds: list[set[object]] = [set() for _ in table.columns]
    for cells in table.rows():
        for seen, cell in zip(kinds, cells, strict=True):
            seen.add(_kind(table.value(cell)))
    types = [_type(pyarrow, seen - {type(None)}) for seen in kinds]
    schema = pyarrow.schema([(name, kind) for name, (kind, _) in zip(table.columns, types, strict=True)])
    sink, held = Sink(), []
    with pyarrow.parquet.ParquetWriter(sink, schema, compression="zstd") as writer:
        for batch in _batches(table, order):
            arrays = [
                pyarrow.array([None if row[at] is None else convert(row[at]) for row in batch], kind)
                for at, (kind, convert) in enumerate(types)
            ]
            held.append(pyarrow.RecordBatch.from_arrays(arrays, schema=schema))
            if len(held) * _BATCH_BYTES >= _ROW_GROUP_BYTES:
                writer.write_table(pyarrow.Table.from_batches(held))
                held.clear()
            yield sink.drain()
        if held:
            writer.write_table(pyarrow.Table.from_batches(held))
    yield sink.drain()


def _kind(value: Any) -> object:
    if type(value) is int:
        if abs(value) <= 2**53:
            return "small" if value >= 0 else "small negative"
        if not -(2**63) <= value < 2**64:
            return "huge"
        return "negative" if value < 0 else "large" if value < 2**63 else "unsigned"
    return "zoned" if type(value) is datetime and value.tzinfo else type(value)


def _type(pyarrow: Any, kinds: set[object]) -> tuple[Any, Callable[[Any], Any]]:
    """The first of Parquet's types that holds every value exactly, and what converts to it."""

    def same(value: Any) -> Any:
        return value

    choices: list[tuple[set[object], Any, Callable[[Any], Any]]] = [
        ({str}, pyarrow.string(), same),
        ({bool}, pyarrow.bool_(), same),
        ({"small", "small negative", "large", "negative"}, pyarrow.int64(), same),
        ({"small", "large", "unsigned"}, pyarrow.uint64(), same),
        ({"small", "small negative", float}, pyarrow.float64(), float),
        ({date}, pyarrow.date32(), same),
        ({datetime}, pyarrow.timestamp("us"), same),
        ({"zoned"}, pyarrow.timestamp("us", "UTC"), same),
    ]
    return next(((kind, convert) for held, kind, convert in choices if kinds <= held), (pyarrow.string(), as_text))
