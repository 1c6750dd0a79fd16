"""Reads boxes of a checkpoint's tensors into memory that the caller names."""

import json
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from epochal import _cuda
from epochal._errors import DamagedError
from epochal._state import boxes, buffers, layout, modules
from epochal._state.boxes import Box
from epochal.protocol import limits
from epochal.protocol.files import check_path

_STAGING_BYTES = 64 * limits.MIB


class Range(NamedTuple):
    file: str
    offset: int
    buffer: memoryview


class Source(Protocol):
    """A checkpoint's files. Both calls raise DamagedError for bytes that are missing or wrong."""

    def blob_sizes(self, file: str) -> Sequence[int]: ...

    def read(self, ranges: Sequence[Range]) -> None:
        """Fills the buffers. The ranges are sorted, and may overlap or cover parts of blobs."""


class FolderSource:
    """Plain files that have been verified already."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def blob_sizes(self, file: str) -> Sequence[int]:
        try:
            return [(self._folder / check_path(file)).stat().st_size]
        except FileNotFoundError:
            raise DamagedError(f"{self._folder / file} is missing.") from None

    def read(self, ranges: Sequence[Range]) -> None:
        for file, offset, buffer in ranges:
            with (self._folder / check_path(file)).open("rb") as opened:
                opened.seek(offset)
                if opened.readinto(buffer) != len(buffer):
                    raise DamagedError(f"{self._folder / file} is cut short.")


class Stored(NamedTuple):
    file: str
    offset: int
    spec: layout.Spec


class Read(NamedTuple):
    stored: Stored
    box: Box
    into: Any
    """A plain tensor or an array, of the box's shape."""

    @property
    def span(self) -> tuple[str, int, int]:
        """The file, offset and size of the run around the box."""
        return _span(self.stored, boxes.run_around(self.box, self.stored.spec.shape))


def _span(stored: Stored, run: Box) -> tuple[str, int, int]:
    _, itemsize, shape = stored.spec
    return stored.file, stored.offset + boxes.first_element(run, shape) * itemsize, boxes.count(run) * itemsize


def read_bytes(source: Source, file: str, offset: int, size: int) -> bytearray:
    content = bytearray(size)
    source.read([Range(file, offset, memoryview(content))])
    return content


def read_header(source: Source, file: str) -> dict[str, Stored]:
    size = sum(source.blob_sizes(file))
    (length,) = struct.unpack("<Q", read_bytes(source, file, 0, 8)) if size >= 8 else (size,)
    if 8 + length > size:
        raise DamagedError(f"{file} is not a safetensors file.")
    found = {}
    for name, entry in json.loads(read_bytes(source, file, 8, length)).items():
        if name != "__metadata__":
            (start, stop), shape = entry["data_offsets"], tuple(entry["shape"])
            spec = layout.Spec(entry["dtype"], layout.itemsize(entry["dtype"]), shape)
            if stop - start != spec.nbytes or not 0 <= start <= stop <= size - 8 - length:
                raise DamagedError(f"{name} does not lie within {file}.")
            found[name] = Stored(file, 8 + length + start, spec)
    return found


def read_all(source: Source, reads: Sequence[Read]) -> None:
    """Straight into the tensors where their memory is as the file's. The rest goes through one small buffer."""
    direct, staged = [], []
    for read in sorted(reads, key=lambda read: read.span):
        file, offset, size = read.span
        is_same = layout.dtype_code(read.into) == read.stored.spec.code and size == read.into.nbytes
        if is_same and (memory := buffers.memory_of(read.into)) is not None:
            direct.append(Range(file, offset, memory))
            if modules.is_tensor(read.into):  # Or else autograd would not refuse a graph of the values before.
                modules.loaded_torch().autograd.graph.increment_version(read.into)
        else:
            staged.append(read)
    if direct:
        source.read(direct)
    if staged:
        _read_staged(source, staged)


def _read_staged(source: Source, reads: list[Read]) -> None:
    torch = modules.loaded_torch()
    gpus = {read.into.device for read in reads if read.into.is_cuda}
    held = sum(read.into.nbytes for read in reads)
    room = min(_STAGING_BYTES, max(held // 2, limits.MIB))
    room -= room % 64
    pinned = _cuda.pin(room, next(iter(gpus))) if gpus else None
    staging = np.empty(room, np.uint8) if pinned is None else pinned
    batch: list[tuple[Read, Box, Range]] = []

    def flush() -> None:
        source.read(sorted((one for _, _, one in batch), key=lambda one: one[:2]))
        for read, run, one in batch:
            dtype = getattr(torch, layout.DTYPES[read.stored.spec.code])
            saved = torch.frombuffer(one.buffer, dtype=dtype).view(boxes.shape_of(run))
            box = boxes.overlap(run, read.box) or ()
            read.into[boxes.within(box, read.box)].copy_(saved[boxes.within(box, run)], non_blocking=read.into.is_cuda)
        _cuda.finish_copies(gpus)
        batch.clear()

    used = 0
    for read in reads:
        for run in _runs(boxes.run_around(read.box, read.stored.spec.shape), room // read.stored.spec.itemsize):
            if boxes.overlap(run, read.box) is not None:
                file, offset, size = _span(read.stored, run)
                if used + size > room:
                    flush()
                    used = 0
                batch.append((read, run, Range(file, offset, staging[used : used + size].data)))
                used += size + -size % 64
    flush()


def _runs(run: Box, most: int) -> Iterator[Box]:
    """Cuts a run into runs of at most so many elements."""
    if boxes.count(run) <= most:
        yield run
        return
    (start, stop), rest = run[0], run[1:]
    rows = max(1, most // boxes.count(rest))
    for row in range(start, stop, rows):
        for inner in _runs(rest, most):
            yield ((row, min(row + rows, stop)), *inner)
