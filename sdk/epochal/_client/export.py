"""Writes runs' points, their histograms or a table of the runs as CSV, JSON Lines or Parquet, a page at a time."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from typing import IO, Any

from epochal._client.run_handle import RunHandle
from epochal.protocol.base import spell
from epochal.protocol.exporting import write_csv_rows
from epochal.protocol.settings import leaves

Page = dict[str, Iterable[Any]]
"""Columns of equal length."""
Columns = dict[str, type]

POINT_COLUMNS: Columns = {"run": str, "name": str, "step": int, "time": float, "value": float}
HISTOGRAM_COLUMNS: Columns = {
    "run": str,
    "name": str,
    "step": int,
    "time": float,
    "min": float,
    "max": float,
    "mean": float,
    "norm": float,
    "nan": int,
    "posinf": int,
    "neginf": int,
    "is_shard": bool,
    "counts": str,
    "edges": str,
}
_ROWS_A_PAGE = 1000


def points(runs: Iterable[RunHandle], names: Sequence[str] = ()) -> Iterator[Page]:
    for run in runs:
        for name in (name for name in run._request("GET")._info.summary if not names or name in names):
            for page in run._scalar_pages(name):
                count = len(page)
                numbers = {"step": page.steps.tolist(), "time": page.times.tolist(), "value": page.values.tolist()}
                yield {"run": repeat(run.id, count), "name": repeat(name, count), **numbers}


def histograms(runs: Iterable[RunHandle], names: Sequence[str] = ()) -> Iterator[Page]:
    for run in runs:
        for name in (name for name in run.histogram_names() if not names or name in names):
            items = run._transport.items(run._address("histograms"), {"name": name})
            while rows := [item | {"run": run.id, "name": name} for item in islice(items, _ROWS_A_PAGE)]:
                for row in rows:
                    row |= {key: json.dumps(row[key], separators=(",", ":")) for key in ("counts", "edges")}
                yield {key: [kind(row[key]) for row in rows] for key, kind in HISTOGRAM_COLUMNS.items()}


@contextmanager
def run_table(runs: Iterable[RunHandle]) -> Iterator[tuple[Columns, Iterator[Page]]]:
    """One row a run. The rows wait in a temporary file, because only the last one settles the columns."""
    kinds: dict[str, set[type]] = {}
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for row in map(_row, runs):
            waiting.write(json.dumps(row) + "\n")
            for name, value in row.items():
                kinds.setdefault(name, set()).update([] if value is None else [type(value)])
        columns: Columns = {
            name: found.pop() if len(found) == 1 else float if found == {int, float} else str
            for name, found in kinds.items()
        }

        def pages() -> Iterator[Page]:
            waiting.seek(0)
            while rows := [json.loads(line) for line in islice(waiting, _ROWS_A_PAGE)]:
                yield {name: [row.get(name) for row in rows] for name in columns}

        yield columns, pages()


def _row(run: RunHandle) -> dict[str, Any]:
    info = run._info
    row = {name: getattr(info, name) for name in ("id", "name", "project", "status", "group", "owner", "duration")}
    row |= {"created": info.created.isoformat(), "tags": json.dumps(info.tags, ensure_ascii=False)}
    row |= {path: _config_cell(value) for path, value in leaves(info.config, "config.")}
    row |= {path: _config_cell(value) for path, value in leaves(info.results, "summary.")}
    for name, summary in info.summary.items():
        row |= {f"{which}({name})": getattr(summary, which) for which in ("last", "min", "max")}
    return row


def _config_cell(value: Any) -> Any:
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    is_plain = not isinstance(value, list | dict) and not (isinstance(value, int) and abs(value) > 2**53)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def write_csv(columns: Columns, pages: Iterable[Page], file: IO[str]) -> None:
    write_csv_rows([columns], file)
    for page in pages:
        write_csv_rows(zip(*page.values(), strict=True), file)


def write_json_lines(columns: Columns, pages: Iterable[Page], file: IO[str]) -> None:
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    for page in pages:
        for row in zip(*page.values(), strict=True):
            fields = {name: spell(v) if isinstance(v, float) else v for name, v in zip(columns, row, strict=True)}
            file.write(encode(fields) + "\n")


def write_parquet(columns: Columns, pages: Iterable[Page], file: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema = pyarrow.schema([(name, types[kind]) for name, kind in columns.items()])
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for page in pages:
            texts = {
                name: [v if v is None or isinstance(v, str) else json.dumps(v) for v in page[name]]
                for name, kind in columns.items()
                if kind is str
            }
            writer.write_table(pyarrow.table(page | texts, schema=schema))
