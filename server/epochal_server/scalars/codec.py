"""The stored form of a chunk.

A point is six little-endian int64 columns: step, time, attempt, position, flags, and the value's bits. The first five
are stored as differences from the point before. Each column is split into its eight byte planes, and the planes that
are all zero, which most are, are left out.

Version 1: the byte 1, then one zstd frame with a checksum. It holds a u32 count of points, 48 bits that say which
planes are present (by column, then from the lowest byte; the lowest bit first), the first point whole, and those
planes for the other points. The version covers the chunk's digest too, which is an array of `buckets.BUCKET`.
"""

import struct
import threading

import numpy as np
import zstandard
from numpy.typing import NDArray

from epochal.protocol.batch import Ints
from epochal_server.scalars.points import COLUMNS, VALUE, Points

VERSION = 1
_HEADER = struct.Struct(f"<I6s{COLUMNS}q")
_MOST_POINTS = 2**28


class _Zstd(threading.local):
    """Making a context takes longer than a small chunk does, and one is not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


def encode(points: Points) -> bytes:
    table = points.table
    rest = np.empty((COLUMNS, len(points) - 1), "<i8")
    np.subtract(table[:VALUE, 1:], table[:VALUE, :-1], out=rest[:VALUE])
    rest[VALUE] = table[VALUE, 1:]
    present = np.bitwise_or.reduce(rest, axis=1).view(np.uint8) != 0
    planes = _planes(rest)
    header = _HEADER.pack(len(points), np.packbits(present, bitorder="little").tobytes(), *table[:, 0].tolist())
    body = b"".join([header, *(planes[divmod(index, 8)].tobytes() for index in np.flatnonzero(present).tolist())])
    return bytes([VERSION]) + _zstd.compressor.compress(body)


def decode(data: bytes) -> Points:
    """Raises ValueError for a chunk that is damaged, or from a newer release."""
    if data and data[0] != VERSION:
        raise ValueError(f"the chunk has format {data[0]}, and this release reads format {VERSION}")
    try:
        # A damaged header must not ask for more memory than its frame could fill.
        if not _HEADER.size <= zstandard.frame_content_size(data[1:]) <= 2**15 * len(data):
            raise ValueError("the chunk is damaged: its size is impossible")
        body = _zstd.decompressor.decompress(data[1:], allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise ValueError(f"the chunk is damaged: {error}") from None
    count, mask, *first = _HEADER.unpack_from(body)
    present = np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")).tolist()
    if not 0 < count <= _MOST_POINTS or len(body) != _HEADER.size + len(present) * (count - 1):
        raise ValueError("the chunk's size does not match its count")

    table = np.zeros((COLUMNS, count), "<i8")
    table[:, 0] = first
    planes = _planes(table)
    stored = np.frombuffer(body, np.uint8, offset=_HEADER.size).reshape(len(present), count - 1)
    for index, plane in zip(present, stored, strict=True):
        planes[divmod(index, 8)][1:] = plane
    np.cumsum(table[:VALUE], axis=1, out=table[:VALUE])
    return Points(table)


def _planes(table: Ints) -> NDArray[np.uint8]:
    """A view by column, byte and point."""
    return table.view(np.uint8).reshape(COLUMNS, table.shape[1], 8).transpose(0, 2, 1)
