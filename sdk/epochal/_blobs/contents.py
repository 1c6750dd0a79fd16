"""Where a blob's bytes are on this host, their checksums, and which blobs travel together."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from epochal.protocol import limits
from epochal.protocol.files import BlobRef, HashedFileSpec

T = TypeVar("T")
_PIECE_BYTES = limits.MIB


@dataclass(frozen=True)
class FileRange:
    path: Path
    offset: int
    size: int


Content = Sequence[memoryview | bytes] | FileRange
"""One blob: flat pieces of memory, or a range of a file."""


def size_of(content: Content) -> int:
    return content.size if isinstance(content, FileRange) else sum(map(len, content))


def read(content: Content) -> Iterator[memoryview | bytes]:
    """In small pieces. A file that is too short ends early."""
    if not isinstance(content, FileRange):
        for view in (memoryview(piece) for piece in content):
            yield from (view[start : start + _PIECE_BYTES] for start in range(0, len(view), _PIECE_BYTES))
        return
    with content.path.open("rb", buffering=0) as file:
        file.seek(content.offset)
        left = content.size
        while left and (data := file.read(min(left, _PIECE_BYTES))):
            left -= len(data)
            yield data


def digest(contents: Iterable[Content]) -> str:
    """The SHA-256 of them all, one after another."""
    hashed = hashlib.sha256()
    for content in contents:
        for data in read(content) if isinstance(content, FileRange) else content:
            hashed.update(data)
    return hashed.hexdigest()


def describe(path: Path, name: str, blob_bytes: int = limits.BLOB_BYTES) -> HashedFileSpec:
    """Hash a file, cut into blobs of `blob_bytes`."""
    size = path.stat().st_size
    whole = hashlib.sha256()
    blobs = []
    for start in range(0, size, blob_bytes):
        length = min(size - start, blob_bytes)
        own = hashlib.sha256() if start else whole  # The first blob's checksum is the file's so far.
        for data in read(FileRange(path, start, length)):
            whole.update(data)
            if start:
                own.update(data)
        blobs.append(BlobRef(sha256=own.hexdigest(), size=length))
    return HashedFileSpec(path=name, size=size, sha256=whole.hexdigest(), blobs=blobs, weights=False)


def batches(
    items: Iterable[T], size: Callable[[T], int], most_bytes: int = limits.BLOB_BYTES, most: int = 64
) -> Iterator[list[T]]:
    """A request costs as much as a megabyte does, so small blobs share one."""
    batch: list[T] = []
    total = 0
    for item in items:
        if batch and (total + size(item) > most_bytes or len(batch) == most):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch
