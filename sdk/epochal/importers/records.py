"""The framing of an event file: a u64 length, its masked CRC-32C, the payload and its masked CRC-32C."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import IO

import google_crc32c

_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
_WINDOW = 1 << 16
_PLAUSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if _checksum(header[:8]) == checksum else None


def payloads(file: IO[bytes], note: Callable[[str], None]) -> Iterator[bytes]:
    """Every record that is whole, also those after damage. What is appended meanwhile is left for the next import."""
    size = file.seek(0, os.SEEK_END)
    offset = file.seek(0)
    lengths: dict[bytes, int | None] = {}
    while offset < size:
        header = file.read(_HEADER.size)
        if (length := lengths.get(header)) is None:
            length = _length(header)
            if len(lengths) < 1000:
                lengths[header] = length
        end = offset + _HEADER.size + (length or 0) + _FOOTER_BYTES
        if length is not None and end <= size:
            payload = file.read(length)
            if _checksum(payload) == int.from_bytes(file.read(_FOOTER_BYTES), "little"):
                offset = end
                yield payload
                continue
        if (found := _next_header(file, offset + 1, size)) is not None:
            note(f"is damaged from byte {offset:,} to byte {found:,}. The records before and after were read.")
            offset = file.seek(found)
            continue
        if end > size:
            note(f"ends mid-record, as a live or killed run's does. Reading stopped at byte {offset:,} of {size:,}.")
        else:
            note(f"is damaged from byte {offset:,} to its end. Reading stopped there.")
        return


def _next_header(file: IO[bytes], start: int, size: int) -> int | None:
    for offset in range(start, size, _WINDOW):
        file.seek(offset)
        window = file.read(_WINDOW + _HEADER.size - 1)
        for match in _PLAUSIBLE_HEADER.finditer(window):
            if _length(window[match.start() : match.start() + _HEADER.size]) is not None:
                return offset + match.start()
    return None
