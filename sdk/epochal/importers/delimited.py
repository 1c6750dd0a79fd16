"""Reads CSV and TSV tables as programs and spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

from epochal.importers import numbers
from epochal.importers.numbers import Decimal
from epochal.importers.rows import Layout, Options, RowReader, no_step
from epochal.importers.staging import NoMetricsError, Stage, UnreadableError, quoted

_DELIMITERS = "\t;,|"
_HEAD_LINES = 100
_MONITOR = ["r", "l", "t"]
"""Stable-Baselines3's monitor.csv, which has a row for each episode and no step."""


class _Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]


def read(text: IO[str], stage: Stage, options: Options) -> None:
    head = list(islice(text, _HEAD_LINES))
    if any("\0" in line for line in head[:1]):
        raise UnreadableError("It is not UTF-8 text, nor UTF-16 with a byte order mark. Save it as CSV UTF-8.")
    if (header := _find_header(head, options)) is None:
        counting = replace(options, number_rows=True)
        header = _find_header(head, counting)
        if header is None or header.cells[:3] != _MONITOR or options.step:
            raise _why_not(header, options)
        options = counting

    layout = _layout(header.cells, header.line, options)
    decimal = options.decimal or _decimal(_body(text, header), layout, header.delimiter)
    reader = RowReader(stage, options, decimal, "line", strict=not options.decimal)
    for line, cells in _body(text, header):
        if cells == layout.headers or (_lacks_step(cells, layout, decimal) and _is_header(cells, options)):
            layout = _layout(cells, line, options)  # Logs that were joined or appended to repeat it.
            continue
        if cells[0].startswith("#") and _lacks_step(cells, layout, decimal):
            continue
        width = len(layout.headers)
        if any(cell.strip() for cell in cells[width:]):
            raise UnreadableError(
                f"Line {line} has {len(cells)} cells, and the header has {width}. If its numbers have decimal commas,"
                " save it with semicolons; otherwise mend that line."
            )
        if layout.exported:
            cells = [cell.removeprefix("'") for cell in cells]
        reader.take(layout, cells + [""] * (width - len(cells)), line)


def _lacks_step(cells: list[str], layout: Layout, decimal: Decimal) -> bool:
    return layout.step is not None and numbers.parse("".join(cells[layout.step : layout.step + 1]), decimal) is None


def _why_not(header: _Header | None, options: Options) -> NoMetricsError:
    if header is None:
        return NoMetricsError(
            f"Its first {_HEAD_LINES} lines have no header. Add a line that names the columns, with commas, semicolons"
            " or tabs between them."
        )
    if header.cells[:4] == ["id", "name", "project", "status"]:
        return NoMetricsError("It is a summary of runs, which holds no points. Export them without --summary.")
    return no_step(options)


def _rows(lines: Iterable[str], delimiter: str, before: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty, each with the line on which it starts."""
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in lines:  # noqa: UP028 (`yield from` would close the file along with this generator)
            yield line
        ended = True

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    line = before + 1
    try:
        for cells in reader:
            if ended and before + reader.line_num > line:
                raise csv.Error
            if any(map(str.strip, cells)):
                yield line, cells
            line = before + reader.line_num + 1
    except csv.Error:
        raise UnreadableError(f"Line {line} has a quote that is not closed, or a cell over 128 KiB. Mend it.") from None


def _body(text: IO[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    text.seek(0)
    before = header.line - 1
    rows = _rows(islice(text, before, None), header.delimiter, before)
    return islice(rows, 1, None)


def _is_header(cells: list[str], options: Options) -> bool:
    if options.number_rows:
        return not any(numbers.parse(cell, "point") is not None or numbers.readings(cell) for cell in cells)
    if (step := Layout.of(cells, options).step) is None:
        return False
    named = [cell for index, cell in enumerate(cells) if index != step and cell.strip()]
    return any(numbers.parse(cell, "point") is None for cell in named)


def _find_header(head: list[str], options: Options) -> _Header | None:
    """The widest row that could be one, above the first row of numbers after it. Titles are narrower."""
    found: list[_Header] = []
    for delimiter in _DELIMITERS:
        candidates: list[_Header] = []
        try:
            for line, cells in _rows(head, delimiter):
                if _is_header(cells, options):
                    candidates.append(_Header(delimiter, line, cells))
                elif candidates and any(numbers.parse(cell, "point") is not None for cell in cells):
                    break
        except UnreadableError:
            pass  # With the wrong delimiter, quotes pair up wrongly. With the right one, reading the body says so.
        found += candidates
    return max(found, key=lambda header: (sum(bool(cell.strip()) for cell in header.cells), header.line), default=None)


def _layout(cells: list[str], line: int, options: Options) -> Layout:
    seen = set()
    for name in filter(None, map(str.strip, cells)):
        if name in seen:
            raise UnreadableError(f"The header on line {line} has two columns named {quoted(name)}. Rename one.")
        seen.add(name)
    return Layout.of(cells, options)


def _decimal(rows: Iterable[tuple[int, list[str]]], layout: Layout, delimiter: str) -> Decimal:
    """Settled by the first number that can be read in only one way."""
    columns = {layout.step, layout.time, *(index for index, _ in layout.metrics)}
    doubt = None
    for line, cells in rows:
        for cell in (cell for index, cell in enumerate(cells) if index in columns):
            marks = numbers.readings(cell)
            if len(marks) == 1:
                return marks[0]
            if marks and doubt is None and ("," in cell or delimiter == ";"):
                doubt = f"On line {line}, {quoted(cell)} could have a decimal mark or a thousands separator"
    if doubt:
        raise UnreadableError(f"{doubt}, and no other number tells. Pass --decimal point or --decimal comma.")
    return "point"
