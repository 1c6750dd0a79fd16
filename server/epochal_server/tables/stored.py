"""Reads a table's file a group of rows at a time. Any client can store any bytes, so it trusts none of them."""

import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import orjson
from pydantic import ValidationError

from epochal.protocol import limits
from epochal.protocol.base import describe_errors
from epochal.protocol.logged_tables import MEMBER_BYTES, VERSION, Header, read_cell
from epochal_server.blobs.reading import Downloads
from epochal_server.errors import Conflict, UnreadableTable
from epochal_server.models import Media

_PIECE_BYTES = 16 * limits.KIB
_NESTED = (list, dict)


@dataclass(frozen=True)
class CellFile:
    kind: str
    path: str
    caption: str | None = field(compare=False)


class StoredTable:
    def __init__(self, downloads: Downloads, item: Media, last_blob: dict[str, bytes]) -> None:
        """`last_blob` is shared by the tables of one request, which so hold one blob between them."""
        if item.kind != "table":
            raise Conflict(f"{item.name!r} is of the kind {item.kind}, not a table. Choose a table.", field="id")
        self.name, self.step = item.name, item.step
        self.identity = item.fileset_id
        """Unlike the checksum of a file of several blobs, a client cannot choose it."""
        self._reader, self._last_blob = downloads.open(item.fileset_id, item.file["path"]), last_blob
        self._file = self._reader.files[0]
        self._blob_starts = [0, *accumulate(blob.size for blob in self._file.blobs)]
        self._seen: set[int] = set()
        self._bytes = 0
        text, end = self._inflate(0, min(self._file.size, 2 * MEMBER_BYTES))
        header = self._header(text)
        self.columns = header.columns
        self.starts = [0, *accumulate(header.group_rows)]
        """The number of each group's first row, and then of all the rows."""
        self.count = self.starts[-1]
        self._offsets = list(accumulate(header.group_bytes, initial=end))
        if len(self._offsets) != len(self.starts) or self._offsets[-1] != self._file.size:
            raise self._unreadable("its header does not match its size")
        if len(set(self.columns)) < len(self.columns):
            raise self._unreadable("two columns have the same name")
        if self.count > limits.TABLE_ROWS or self.count * len(self.columns) > limits.TABLE_VALUES:
            raise self._unreadable(f"it has more than {limits.TABLE_ROWS:,} rows or {limits.TABLE_VALUES:,} values")

    def lines(self, group: int) -> list[bytes]:
        """A group's rows, unparsed."""
        start, end = self._offsets[group : group + 2]
        text, reached = self._inflate(start, end)
        if reached != end or text.count(b"\n") != self.starts[group + 1] - self.starts[group] or text[-1:] != b"\n":
            raise self._unreadable("a group of rows does not match the header")
        if group not in self._seen:
            self._seen.add(group)
            self._bytes += len(text)
        if self._bytes > limits.TABLE_BYTES:
            raise self._unreadable("it holds more than 256 MiB")
        return text.split(b"\n")[:-1]

    def parse(self, line: bytes) -> list[Any]:
        """A row's cells, which `value` reads."""
        if len(line) > limits.TABLE_ROW_BYTES:
            raise self._unreadable("a row has more than 1 MiB")
        try:
            cells = orjson.loads(line)
        except orjson.JSONDecodeError:
            raise self._unreadable("a row is not JSON") from None
        if type(cells) is not list or len(cells) != len(self.columns):
            raise self._unreadable("a row does not have one cell for each column")
        return cells

    def value(self, cell: Any) -> Any:
        try:
            return read_cell(cell, CellFile)
        except ValueError as error:
            raise self._unreadable(str(error)[:100]) from None

    def values(self, line: bytes) -> list[Any]:
        return [self.value(cell) if type(cell) in _NESTED else cell for cell in self.parse(line)]

    def rows(self) -> Iterator[list[Any]]:
        """The cells of every row."""
        for group in range(len(self.starts) - 1):
            yield from map(self.parse, self.lines(group))

    def column(self, name: str) -> Iterable[Any]:
        """Its values, which are all missing if there is no such column."""
        if name not in self.columns:
            return [None] * self.count
        at = self.columns.index(name)
        return (self.value(row[at]) if type(row[at]) in _NESTED else row[at] for row in self.rows())

    def _header(self, text: bytes) -> Header:
        try:
            fields = orjson.loads(text)
            if isinstance(fields, dict) and (version := fields.get("version")) != VERSION and type(version) is int:
                raise UnreadableTable(
                    f"Table {self.name!r} has the format's version {version}, and this server reads version {VERSION}."
                    " Upgrade the server."
                )
            return Header.model_validate(fields, strict=True)
        except orjson.JSONDecodeError:
            raise self._unreadable("its header is not JSON") from None
        except ValidationError as error:
            raise self._unreadable(f"its header is wrong ({describe_errors(error.errors())})") from None

    def _inflate(self, start: int, limit: int) -> tuple[bytes, int]:
        """The gzip member at `start`, and where it ends."""
        inflater, parts, room = zlib.decompressobj(16 + zlib.MAX_WBITS), [], MEMBER_BYTES
        while not inflater.eof:
            if start >= limit:
                raise self._unreadable("it is cut short")
            piece = self._read(start, min(start + _PIECE_BYTES, limit))
            start += len(piece)
            try:
                parts.append(inflater.decompress(piece, room + 1))
            except zlib.error:
                raise self._unreadable("it is not intact gzip") from None
            if (room := room - len(parts[-1])) < 0:
                raise self._unreadable("its header or a group of its rows holds more than 2 MiB")
        return b"".join(parts), start - len(inflater.unused_data)

    def _read(self, start: int, end: int) -> bytes:
        """It stops at the end of a blob."""
        number = bisect_right(self._blob_starts, start) - 1
        blob, offset = self._file.blobs[number], self._blob_starts[number]
        if blob.sha256 not in self._last_blob:
            self._last_blob.clear()
            alone = self._file.model_copy(update={"blobs": [blob], "size": blob.size})
            self._last_blob[blob.sha256] = b"".join(self._reader.stream(alone, 0, blob.size))
        if not (piece := self._last_blob[blob.sha256][start - offset : end - offset]):
            raise self._unreadable("it is cut short")
        return piece

    def _unreadable(self, why: str) -> UnreadableTable:
        return UnreadableTable(f"Table {self.name!r} at step {self.step} cannot be read: {why}. Log it again.")


def open_all(downloads: Downloads, items: Sequence[Media]) -> list[StoredTable]:
    last_blob: dict[str, bytes] = {}
    return [StoredTable(downloads, item, last_blob) for item in items]
