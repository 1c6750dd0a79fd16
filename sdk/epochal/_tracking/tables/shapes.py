"""Finds the columns in each shape that a table is given in."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from epochal import _config
from epochal._state import modules
from epochal.protocol import limits

_CELLS_A_BATCH = 8192


@dataclass(frozen=True)
class Table:
    names: list[str]
    columns: list[Any]
    """Lists, arrays or pandas Series, of one length."""

    def batches(self) -> Iterator[list[list[Any]]]:
        """A few rows of each column, so that a large array is never in Python's objects all at once."""
        size = _CELLS_A_BATCH // max(len(self.columns), 1) + 32
        if any(hasattr(column, "iloc") for column in self.columns):
            size *= 8  # Each slice costs pandas as much as hundreds of cells.
        for start in range(0, len(self.columns[0]) if self.columns else 0, size):
            yield [_part(column, start, start + size) for column in self.columns]


def read(rows: Any, columns: Any) -> Table:
    if columns is not None:
        if not _is_collection(columns):
            raise ValueError(f"columns is a {type(columns).__name__}, not a list of names")
        columns = list(islice(columns, limits.TABLE_COLUMNS + 1))
        _check_size(0, len(columns))
    if _is_pandas(rows, "Series"):
        rows = rows.to_frame()
    if _is_pandas(rows, "DataFrame"):
        named = _of_frame(rows)
    elif isinstance(rows, Mapping):
        named = [(name, _column(name, values)) for name, values in rows.items()]
    elif isinstance(rows, np.ndarray) and rows.dtype.names:
        named = [(name, rows[name]) for name in rows.dtype.names]
    elif hasattr(rows, "to_pydict"):  # Arrow's tables are iterated by column.
        _check_size(rows.num_rows, rows.num_columns)
        named = [(name, column.to_pylist()) for name, column in zip(rows.column_names, rows.columns, strict=True)]
    elif hasattr(rows, "get_columns"):  # So are those of Polars.
        _check_size(*rows.shape)
        named = [(column.name, column.to_list()) for column in rows.get_columns()]
    elif _is_collection(rows):
        named, columns = _of_rows(rows, columns), None
    else:
        raise ValueError(f"it is a {type(rows).__name__}, not a list of rows, a dict of columns or a DataFrame")
    if columns is not None:
        if unknown := [name for name in columns if not any(name == own for own, _ in named)]:
            raise ValueError(f"it has no column {unknown[0]!r}")
        named = [(name, values) for name in columns for own, values in named if own == name]
    for name, values in named:
        if len(values) != len(first := named[0][1]):
            raise ValueError(f"column {name!r} has {len(values)} values, and {named[0][0]!r} has {len(first)}")
    _check_size(len(named[0][1]) if named else 0, len(named))
    return Table([_name(name) for name, _ in named], [values for _, values in named])


def _check_size(rows: int, columns: int) -> None:
    if rows > limits.TABLE_ROWS:
        raise ValueError(f"a table has at most {limits.TABLE_ROWS:,} rows")
    if columns > limits.TABLE_COLUMNS:
        raise ValueError(f"a table has at most {limits.TABLE_COLUMNS:,} columns")
    if rows * columns > limits.TABLE_VALUES:
        raise ValueError(f"a table has at most {limits.TABLE_VALUES:,} values, and this one has {rows * columns:,}")


def _of_frame(frame: Any) -> list[tuple[Any, Any]]:
    _check_size(*frame.shape)
    named = []
    for level, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(level)
        if name is not None or labels.dtype.kind not in "iu" or frame.index.nlevels > 1:  # Not mere row numbers.
            named.append(("index" if name is None else name, labels.to_series()))
    return [*named, *frame.items()]


def _of_rows(rows: Any, columns: list[Any] | None) -> list[tuple[Any, Any]]:
    if _is_array(rows) and rows.ndim > 1:
        _check_size(*rows.shape[:2])
        names = _names_for(rows.shape[1], columns)
        array = _on_host(rows)
        return [(name, array[:, index]) for index, name in enumerate(names)]
    _check_size(len(rows) if isinstance(rows, Sized) else 0, 0)
    rows = [_row(number, row) for number, row in enumerate(islice(rows, limits.TABLE_ROWS + 1))]
    if all(isinstance(row, Mapping) for row in rows):
        known = dict.fromkeys(chain.from_iterable(rows))
        if known and columns and known.keys().isdisjoint(columns):  # Ragged rows may all lack some of them.
            raise ValueError(f"it has no column {columns[0]!r}")
        names = list(known) if columns is None else columns
        _check_size(len(rows), len(names))
        return [(name, [row.get(name) for row in rows]) for name in names]
    if any(isinstance(row, Mapping) for row in rows):
        raise ValueError("some of its rows are dicts, and others are lists")
    names = _names_for(len(rows[0]), columns)
    _check_size(len(rows), len(names))
    for number, row in enumerate(rows):
        if len(row) != len(names):
            raise ValueError(f"row {number} has {len(row)} values, and there are {len(names)} columns")
    return [(name, [row[index] for row in rows]) for index, name in enumerate(names)]


def _row(number: int, row: Any) -> Mapping[Any, Any] | Sequence[Any]:
    if type(row) in (dict, list, tuple):
        return row  # type: ignore[no-any-return]
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    if _is_pandas(row, "Series"):
        return dict(row.items())
    if (fields := _config.fields_of(row)) is not None:
        return fields
    if not _is_collection(row):
        raise ValueError(f"row {number} is a {type(row).__name__}, not a dict or a list")
    return _part(_on_host(row), 0, None) if _is_array(row) else list(islice(row, limits.TABLE_COLUMNS + 1))


def _names_for(width: int, columns: list[Any] | None) -> list[Any]:
    _check_size(0, width)
    if columns is not None and len(columns) != width:
        raise ValueError(f"row 0 has {width} values, and there are {len(columns)} columns")
    return list(range(width)) if columns is None else columns


def _column(name: object, values: Any) -> Any:
    if not _is_collection(values):
        raise ValueError(f"column {name!r} is a {type(values).__name__}, not a list. Put a single row in a list")
    if _is_array(values):
        return _on_host(values)
    return values if _is_pandas(values, "Series") else list(islice(values, limits.TABLE_ROWS + 1))


def _part(column: Any, start: int, end: int | None) -> list[Any]:
    if isinstance(column, list):
        return column[start:end]
    if _is_array(column):
        part = column[start:end]
        # Arrays of arrays are left for `Cells`, which counts their values before it unpacks them.
        is_plain = part.ndim == 1 and (modules.is_tensor(part) or part.dtype.kind not in "mM")
        return list(part.tolist() if is_plain else part)
    part = column.iloc[start:end]
    values: list[Any] = part.tolist()
    if part.dtype.kind not in "fc":  # Elsewhere pandas uses NaN for a value that is missing.
        for index in np.flatnonzero(part.isna()):
            values[index] = None
    return values


def _name(name: object) -> str:
    return "/".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _on_host(array: Any) -> Any:
    return (
        array.detach().cpu() if modules.is_tensor(array) else np.asarray(array) if type(array) is np.matrix else array
    )


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or modules.is_tensor(value)


def _is_collection(value: Any) -> bool:
    if _is_array(value):
        return bool(value.ndim)
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | os.PathLike)


def _is_pandas(value: object, kind: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))
