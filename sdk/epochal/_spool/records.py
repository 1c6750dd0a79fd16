"""The spool's log: checksummed records in numbered segment files, with a cursor for what has been delivered.

Version 1 of a record: the four bytes of `_MAGIC`, a kind byte, a u32 length, a u32 CRC-32 of the kind and the
payload, then the payload. Numbers are little-endian. Scalars are an `epochal.protocol.batch`, and histograms a batch of
`epochal.protocol.bins`. The rest is JSON.
"""

import enum
import json
import shutil
import struct
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from epochal._errors import SpoolError
from epochal._files import sync_file, write_atomically
from epochal.protocol import limits

_MAGIC = b"\xe9EP\x01"
_HEADER = struct.Struct("<4sBII")
_SEGMENT_BYTES = 8 * limits.MIB
_WINDOW_BYTES = 4 * limits.MIB
_OVERFLOW_BYTES = 64 * limits.MIB


class Kind(enum.IntEnum):
    SCALARS = 1
    CONSOLE = 2
    REPORT = 3
    CHECKPOINT = 4
    REWIND = 5
    FINISH = 6
    MEDIA = 7
    EVENT = 8
    DESCRIPTION = 12
    ALERT = 13
    USE = 15
    HISTOGRAMS = 16


class Record(NamedTuple):
    kind: Kind
    payload: bytes

    def frame(self) -> bytes:
        return _HEADER.pack(_MAGIC, self.kind, len(self.payload), zlib.crc32(self.payload, self.kind)) + self.payload


class RecordLog:
    """One thread reads, with `peek` and `advance`. Any may append."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.write_error: OSError | None = None
        """Why records are waiting in memory instead of on the disk."""
        self.damage: list[str] = []
        self._lock = threading.RLock()
        self._segments = deque(sorted(int(path.stem) for path in folder.glob("*.log")))
        self._sizes = {number: self._path(number).stat().st_size for number in self._segments}
        self._file: IO[bytes] | None = None
        self._unsynced: set[int] = set()
        self._overflow: deque[Record] = deque()
        self._overflow_bytes = 0
        self._peeked_overflow = False
        try:
            segment, start, end = (int(number) for number in json.loads((folder / "cursor").read_bytes()))
        except (OSError, ValueError, TypeError):
            segment = start = end = 0  # Sending everything again is safe.
        self._last_segment = max(segment, *self._segments, 0)
        self._start, self._end = (start, end) if self._segments and self._segments[0] == segment else (0, 0)

    def _path(self, segment: int) -> Path:
        return self.folder / f"{segment:08}.log"

    def append(self, record: Record) -> None:
        """If the disk refuses, the record waits in memory. Raises only when that is full too."""
        with self._lock:
            if self._overflow_bytes + len(record.payload) > _OVERFLOW_BYTES:
                raise SpoolError(f"Cannot write to the spool {self.folder}: {self.write_error}.")
            self._overflow.append(record)
            self._overflow_bytes += len(record.payload)
            self._write_out()

    def _write_out(self) -> None:
        while self._overflow:
            try:
                self._write(self._overflow[0].frame())
            except OSError as error:
                self.write_error = error
                return
            self._overflow_bytes -= len(self._overflow.popleft().payload)
            self.write_error = None
            if self._peeked_overflow:  # The reader has it already, so it becomes the window that `advance` passes.
                self._peeked_overflow = False
                self._drop_delivered_segments()
                self._end = self._sizes[self._last_segment]
                self._save_cursor()

    def _write(self, frame: bytes) -> None:
        # A log that is opened again starts a new segment, so that nothing is written behind a torn tail.
        if self._file is None or self._sizes[self._last_segment] >= _SEGMENT_BYTES:
            self.close()
            self._file = self._path(self._last_segment + 1).open("wb", buffering=0)
            self._last_segment += 1
            self._sizes[self._last_segment] = 0
            self._segments.append(self._last_segment)
        size = self._sizes[self._last_segment]
        self._file.seek(size)
        try:
            written = 0
            while written < len(frame):
                written += self._file.write(memoryview(frame)[written:])
        except OSError:
            with suppress(OSError):
                self._file.truncate(size)
            raise
        self._sizes[self._last_segment] += len(frame)
        self._unsynced.add(self._last_segment)

    def sync(self) -> None:
        """Make what was appended survive a power cut. Appending does not wait for this."""
        with self._lock:
            self._write_out()
            segments, self._unsynced = self._unsynced, set()
        for segment in sorted(segments):
            try:
                with suppress(FileNotFoundError):  # It has been delivered.
                    sync_file(self._path(segment))
            except OSError as error:
                self.write_error = error

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
                self._file = None

    @property
    def pending_bytes(self) -> int:
        with self._lock:
            return sum(self._sizes.values()) - self._start + self._overflow_bytes

    def peek(self) -> list[Record] | None:
        """The next records, or None at the end: scalars, histograms and console output together, others alone.

        Until `advance`, even after a crash, this gives the same records, so the server can recognise a repeat.
        """
        with self._lock:
            self._drop_delivered_segments()
            if not self._segments or self._start >= self._sizes[self._segments[0]]:
                self._peeked_overflow = bool(self._overflow)
                return [self._overflow[0]] if self._overflow else None
            segment = self._segments[0]
            limit = self._end if self._end > self._start else self._sizes[segment]
        with self._path(segment).open("rb") as file:
            records, end = self._read_window(file, limit)
        if end != self._end:
            self._end = end
            self._save_cursor()
        return records

    def _drop_delivered_segments(self) -> None:
        while self._segments and self._start >= self._sizes[self._segments[0]]:
            if self._file and self._segments[0] == self._last_segment:
                return
            with suppress(OSError):  # Sending it again would be safe.
                self._path(self._segments[0]).unlink()
            del self._sizes[self._segments.popleft()]
            self._start = self._end = 0

    def pending(self) -> Iterator[Record]:
        """Every whole record that has not been delivered. It moves no cursor, and nothing may read meanwhile."""
        offset = self._start
        for segment in list(self._segments):
            size = self._sizes[segment]
            with self._path(segment).open("rb") as file:
                while offset < size:
                    if record := _read_record(file, offset, size):
                        yield record
                        offset += _HEADER.size + len(record.payload)
                    else:
                        offset = _next_record(file, offset, size)
            offset = 0
        yield from list(self._overflow)

    def advance(self) -> None:
        with self._lock:
            if self._peeked_overflow:
                self._overflow_bytes -= len(self._overflow.popleft().payload)
                self._peeked_overflow = False
                return
            self._start = self._end
        self._save_cursor()

    def _save_cursor(self) -> None:
        with suppress(OSError):
            cursor = json.dumps([self._segments[0], self._start, self._end])
            write_atomically(self.folder / "cursor", cursor.encode(), sync=False)

    def _read_window(self, file: IO[bytes], limit: int) -> tuple[list[Record], int]:
        records: list[Record] = []
        offset = self._start
        while offset < limit and offset - self._start < _WINDOW_BYTES:
            record = _read_record(file, offset, limit)
            if record is None:
                return records, offset if records else self._skip_damage(file, offset, limit)
            streams = record.kind in (Kind.SCALARS, Kind.CONSOLE, Kind.HISTOGRAMS)
            if records and not streams:
                break
            records.append(record)
            offset += _HEADER.size + len(record.payload)
            if not streams:
                break
        return records, offset

    def _skip_damage(self, file: IO[bytes], offset: int, limit: int) -> int:
        """Where the next whole record starts. A record that a crash cut short is no damage."""
        file.seek(offset)
        rest = file.read(limit - offset)
        length = _next_record(file, offset, limit) - offset
        is_torn = length == len(rest) and (
            len(rest) < _HEADER.size
            or not rest.strip(b"\0")
            or (rest.startswith(_MAGIC) and _HEADER.size + _HEADER.unpack_from(rest)[2] > len(rest))
        )
        if not is_torn:
            path = Path(file.name)
            self.damage.append(f"{length} bytes at offset {offset} of {path} are damaged, and their records are lost.")
            with suppress(OSError):
                shutil.copyfile(path, path.with_suffix(".damaged"))
        return offset + length


def _next_record(file: IO[bytes], offset: int, limit: int) -> int:
    """Where the first whole record after `offset` starts, or else where the data ends."""
    file.seek(offset)
    rest = file.read(limit - offset)
    found = rest.find(_MAGIC, 1)
    while found > 0 and _read_record(file, offset + found, limit) is None:
        found = rest.find(_MAGIC, found + 1)
    return offset + (found if found > 0 else len(rest))


def _read_record(file: IO[bytes], offset: int, limit: int) -> Record | None:
    file.seek(offset)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    magic, kind, length, checksum = _HEADER.unpack(header)
    if magic != _MAGIC or offset + _HEADER.size + length > limit or kind not in list(Kind):
        return None
    payload = file.read(length)
    return Record(Kind(kind), payload) if zlib.crc32(payload, kind) == checksum else None
