"""The framing of an event file: a u64 length, its masked CRC-32C, the payload and its masked CRC-32C."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import google_crc32c
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from epochal.protocol.batch import Ints

_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
_FIRST_BYTES = 1 << 11
_MOST_BYTES = 1 << 19
_WINDOW = 1 << 16
_PLAUSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


@dataclass(frozen=True)
class Records:
    """Whole records that follow one another, and where in `data` each one's payload is."""

    data: bytes
    starts: Ints
    ends: Ints

    def gather(self, offsets: Ints, width: int) -> NDArray[np.uint8]:
        """A row of `width` bytes from each offset."""
        return sliding_window_view(np.frombuffer(self.data, np.uint8), width)[offsets]


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(4096)
def _length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if _masked(google_crc32c.value(header[:8])) == checksum else None


def read(file: IO[bytes], note: Callable[[str], None]) -> Iterator[Records]:
    """Every record that is whole, also those after damage. What is appended meanwhile is left for the next import."""
    size = file.seek(0, os.SEEK_END)
    offset, wanted = 0, _FIRST_BYTES
    while offset < size:
        file.seek(offset)
        end = offset + _HEADER.size + (_length(file.read(_HEADER.size)) or 0) + _FOOTER_BYTES
        file.seek(offset)
        if end <= size and (records := _whole(file.read(min(max(wanted, end - offset), size - offset)))):
            yield records
            offset += int(records.ends[-1]) + _FOOTER_BYTES
            wanted = min(2 * wanted, _MOST_BYTES)
        elif (found := _next_header(file, offset + 1, size)) is not None:
            note(f"is damaged from byte {offset:,} to byte {found:,}. The records before and after were read.")
            offset, wanted = found, _FIRST_BYTES  # What lies past damage is read in vain, and more may follow.
        elif end > size:
            note(f"ends mid-record, as a live or killed run's does. Reading stopped at byte {offset:,} of {size:,}.")
            return
        else:
            note(f"is damaged from byte {offset:,} to its end. Reading stopped there.")
            return


def _whole(data: bytes) -> Records | None:
    """The records up to the first that is cut or damaged."""
    crc_of, header, last = google_crc32c.value, _HEADER.size, len(data) - _FOOTER_BYTES
    ends, crcs, start = [], [], header
    while (length := _length(data[start - header : start])) is not None and (end := start + length) <= last:
        ends.append(end)
        crcs.append(crc_of(data[start:end]))
        start = end + _FOOTER_BYTES + header
    if not ends:
        return None
    at = np.array(ends)
    found = Records(data, np.concatenate([[0], at[:-1] + _FOOTER_BYTES]) + header, at)
    [damaged] = np.nonzero(_masked(np.array(crcs, np.int64)) != found.gather(at, _FOOTER_BYTES).view("<u4")[:, 0])
    count = damaged[0] if len(damaged) else len(at)
    return Records(data, found.starts[:count], at[:count]) if count else None


def _next_header(file: IO[bytes], start: int, size: int) -> int | None:
    for offset in range(start, size, _WINDOW):
        file.seek(offset)
        window = file.read(_WINDOW + _HEADER.size - 1)
        for match in _PLAUSIBLE_HEADER.finditer(window):
            if _length(window[match.start() : match.start() + _HEADER.size]) is not None:
                return offset + match.start()
    return None
