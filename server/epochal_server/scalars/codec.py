"""The stored form of a chunk.

Version 1: the byte 1, a u32 count of points, then one zstd frame with a checksum. It holds six little-endian int64
columns: step, time, attempt and position as differences from the point before, then the flags, then the value's
bits. Each column is split into its eight byte planes, lowest first. The version covers the chunk's digest too, which
is an array of `buckets.BUCKET`.
"""

import struct
import threading

import numpy as np
import zstandard

from epochal_server.scalars.points import COLUMNS, FLAGS, Points

VERSION = 1
_HEADER = struct.Struct("<BI")


class _Zstd(threading.local):
    """Making a context takes longer than a small chunk does, and one is not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


def encode(points: Points) -> bytes:
    table = points.table.astype("<i8", order="C")
    table[:FLAGS, 1:] -= points.table[:FLAGS, :-1]
    planes = table.view(np.uint8).reshape(COLUMNS, len(points), 8).transpose(0, 2, 1).tobytes()
    return _HEADER.pack(VERSION, len(points)) + _zstd.compressor.compress(planes)


def decode(data: bytes) -> Points:
    """Raises ValueError for a chunk that is damaged, or from a newer release."""
    if len(data) < _HEADER.size:
        raise ValueError("the chunk is cut short")
    version, count = _HEADER.unpack_from(data)
    if version != VERSION:
        raise ValueError(f"the chunk has format {version}, and this release reads format {VERSION}")
    frame = data[_HEADER.size :]
    try:
        if zstandard.frame_content_size(frame) != COLUMNS * 8 * count:
            raise ValueError("the chunk's size does not match its count")
        planes = np.frombuffer(_zstd.decompressor.decompress(frame), np.uint8)
    except zstandard.ZstdError as error:
        raise ValueError(f"the chunk is damaged: {error}") from None
    table = np.ascontiguousarray(planes.reshape(COLUMNS, 8, count).transpose(0, 2, 1)).view("<i8")[:, :, 0].copy()
    np.cumsum(table[:FLAGS], axis=1, out=table[:FLAGS])
    return Points(table)
