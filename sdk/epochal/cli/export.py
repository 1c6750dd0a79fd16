"""Writing runs to a file."""

import io
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated, Literal

from epochal import RunHandle, UsageError
from epochal._client import export as exporting
from epochal.cli import connect, find_ids, needs
from epochal.cli.arguments import FilterOption, RunsArgument, SortOption, option
from epochal.protocol.base import suggest

_Format = Literal["csv", "jsonl", "parquet"]
_SUFFIXES: dict[str, _Format] = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


def export(
    ids: RunsArgument = None,
    path: Annotated[Path | None, option("--output -o FILE", "The file to write.", "standard output")] = None,
    kind: Annotated[
        _Format | None, option("--format csv|jsonl|parquet", "The file's format.", "by its suffix, or csv")
    ] = None,
    project: Annotated[str | None, option("--project -p NAME", "Export this project's runs.")] = None,
    filter: FilterOption = None,
    sort: SortOption = None,
    metric: Annotated[list[str] | None, option("--metric NAME", "Export only this series. Repeatable.")] = None,
    summary: Annotated[bool, option("--summary", "Write one row a run, with its config and results.")] = False,
    histograms: Annotated[bool, option("--histograms", "Write one row a histogram, in place of the points.")] = False,
) -> None:
    """Write runs' points, one a row, as CSV, JSON Lines or Parquet. Parquet needs the extra `export`."""
    if bool(ids) == bool(project or filter) or (ids and sort):
        raise UsageError("Name runs, or choose them with --project, --filter and --sort, but not both.")
    if summary and metric:
        raise UsageError("--metric chooses points, and --summary has none. Leave one of them out.")
    if summary and histograms:
        raise UsageError("--summary and --histograms are different tables. Export one at a time.")
    kind = kind or (_SUFFIXES.get(path.suffix.lower()) if path else "csv")
    if kind is None:
        raise UsageError(f"Cannot tell a format from {path}. End it in .csv, .jsonl or .parquet, or pass --format.")
    if path and path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file in it.")
    client, found = connect(), find_ids(ids or ())

    def chosen() -> Iterable[RunHandle]:
        return map(client.run, found) if found else client.runs(project, filter, sort)

    _check(chosen(), metric or [], histograms)
    if histograms:
        rows = exporting.HISTOGRAM_COLUMNS, exporting.histograms(chosen(), metric or ())
    else:
        rows = exporting.POINT_COLUMNS, exporting.points(chosen(), metric or ())
    table = exporting.run_table(chosen()) if summary else nullcontext(rows)
    with _output(path) as file, table as (columns, pages):
        if kind == "parquet":
            with needs("export"):
                exporting.write_parquet(columns, pages, file)
        else:
            # Without a byte order mark, Excel reads UTF-8 as a legacy code page.
            text = io.TextIOWrapper(file, "utf-8-sig" if kind == "csv" and path else "utf-8", newline="")
            try:
                (exporting.write_csv if kind == "csv" else exporting.write_json_lines)(columns, pages, text)
            finally:
                text.detach()
    if path:
        print(f"Wrote {path}.", file=sys.stderr)


def _check(runs: Iterable[RunHandle], metrics: list[str], histograms: bool) -> None:
    known: set[str] = set()
    run = None
    for run in runs:
        if metrics:
            known.update(run.histogram_names() if histograms else run._request("GET")._info.summary)
        if known.issuperset(metrics):
            return
    if run is None:
        raise UsageError("No run matches. `epochal runs` lists them.")
    missing = next(metric for metric in metrics if metric not in known)
    what = "histograms named" if histograms else "a series"
    raise UsageError(f"None of the runs has {what} {missing!r}. {suggest(missing, known)}")


@contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    """A file appears only when it is whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    if path.exists() and not path.is_file():  # A pipe or a device must be written to, not replaced.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
