"""Reads a checkpoint's blobs straight into the memory that wants them, each checked against its SHA-256."""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from epochal import _blobs
from epochal._copies import Place, places
from epochal._errors import DamagedError
from epochal._state.loading import Range
from epochal._threads import Pool
from epochal.protocol import limits
from epochal.protocol.files import FileSpec

Wanted = Sequence[tuple[Place, memoryview]]
Get = Callable[[Wanted], None]
"""Fills each buffer with its blob's verified bytes, or raises. Several threads call it at once."""
OnDisk = Mapping[str, tuple[Path, int]]
"""The file and offset at which each blob should be, by its SHA-256."""
_Target = tuple[int, memoryview]
"""An offset in a blob, and the memory that wants the bytes from there on."""

THREADS = max(4, min(8, (os.cpu_count() or 1) // 4))
_BATCH_BLOBS = 32
_HELD_BYTES = 4 * limits.BLOB_BYTES
_PIECE_BYTES = 256 * limits.KIB
"""A piece is hashed while it is still in the processor's cache."""


def new_buffer(size: int) -> memoryview:
    return np.empty(size, np.uint8).data  # Unlike a bytearray, it is not filled with zeros first.


def read_blob(path: Path, offset: int, sha256: str, buffer: memoryview) -> bool:
    """Whether those bytes of the file, which are left in `buffer`, are that blob."""
    digest, done = hashlib.sha256(), 0
    with suppress(OSError), path.open("rb", buffering=0) as file:
        file.seek(offset)
        while done < len(buffer) and (count := file.readinto(buffer[done : done + _PIECE_BYTES])):
            digest.update(buffer[done : done + count])
            done += count
    return done == len(buffer) and digest.hexdigest() == sha256


def in_folder(folder: Path, files: Iterable[FileSpec]) -> OnDisk:
    return {place.sha256: (folder / place.path, place.offset) for place in places(files)}


def disk_first(on_disk: OnDisk, otherwise: Get) -> Get:
    def is_read(place: Place, buffer: memoryview) -> bool:
        return place.sha256 in on_disk and read_blob(*on_disk[place.sha256], place.sha256, buffer)

    def get(wanted: Wanted) -> None:
        if lacking := [one for one in wanted if not is_read(*one)]:
            otherwise(lacking)

    return get


def in_parallel(work: Callable[[list[Place]], object], blobs: Iterable[Place]) -> None:
    """Small blobs go together, to save requests. No batch is larger than the largest blob allowed."""
    blobs = list(blobs)
    most = min(max(len(blobs) // (4 * THREADS), _BATCH_BLOBS), limits.BLOBS_A_BATCH)  # Every thread still has work.
    batches = list(_blobs.batches(blobs, lambda place: place.size, most=most))
    if len(batches) == 1:
        work(batches[0])
    elif batches:
        with closing(Pool("download", min(len(batches), THREADS))) as pool:
            pool.run_all(partial(work, batch) for batch in batches)


class BlobSource:
    """A `loading.Source`. A blob that one range wants whole goes straight there, and any other through a buffer."""

    def __init__(self, files: Iterable[FileSpec], get: Get) -> None:
        self._places = {file.path: list(places([file])) for file in files}
        self._get = get
        self._held: dict[str, memoryview] = {}
        """The last blobs that were read in part, since the next call often wants the rest."""
        self._is_holding_all = False

    def blob_sizes(self, file: str) -> list[int]:
        return [place.size for place in self._of(file)]

    def expect(self, ranges: Iterable[tuple[str, int, int]]) -> list[str]:
        """Returns the blobs that these ranges still need. If they are few it gets them now, so no read can fail."""
        needed = {place.sha256: place for span in ranges for place in self._under(*span)}
        lacking = [place for sha256, place in needed.items() if sha256 not in self._held]
        if sum(place.size for place in needed.values()) > _HELD_BYTES:
            return [place.sha256 for place in lacking]
        self._is_holding_all = True
        in_parallel(partial(self._fill, {}, needed), lacking)
        return []

    def read(self, ranges: Sequence[Range]) -> None:
        blobs: dict[str, Place] = {}
        targets: dict[str, list[_Target]] = {}
        for file, offset, buffer in ranges:
            for place in self._under(file, offset, len(buffer)):
                start, end = max(offset, place.offset), min(offset + len(buffer), place.offset + place.size)
                target = start - place.offset, buffer[start - offset : end - offset]
                targets.setdefault(place.sha256, []).append(target)
                blobs[place.sha256] = place
        for sha256 in blobs.keys() & self._held:
            self._held[sha256] = self._held.pop(sha256)
            _copy(self._held[sha256], targets[sha256])
            del blobs[sha256]
        keep, room = set(), _HELD_BYTES
        for sha256, place in reversed(blobs.items()):
            if sum(len(buffer) for _, buffer in targets[sha256]) < place.size and (room := room - place.size) >= 0:
                keep.add(sha256)
        in_parallel(partial(self._fill, targets, keep), blobs.values())
        held = sum(map(len, self._held.values()))
        while held > _HELD_BYTES and not self._is_holding_all:
            held -= len(self._held.pop(next(iter(self._held))))

    def _fill(self, targets: Mapping[str, Sequence[_Target]], keep: Container[str], batch: list[Place]) -> None:
        def buffer_for(place: Place) -> memoryview:
            whole = (buffer for _, buffer in targets.get(place.sha256, ()) if len(buffer) == place.size)
            return next(whole, None) or new_buffer(place.size)

        self._get(wanted := [(place, buffer_for(place)) for place in batch])
        for place, blob in wanted:
            _copy(blob, targets.get(place.sha256, ()))
            if place.sha256 in keep:
                self._held[place.sha256] = blob

    def _of(self, file: str) -> list[Place]:
        if file not in self._places:
            raise DamagedError(f"It has no file {file}.")
        return self._places[file]

    def _under(self, file: str, offset: int, size: int) -> Iterator[Place]:
        blobs, end = self._of(file), offset + size
        if not size:
            return
        if offset < 0 or not blobs or end > blobs[-1].offset + blobs[-1].size:
            raise DamagedError(f"{file} is shorter than its header says.")
        index = bisect_right(blobs, offset, key=lambda place: place.offset) - 1
        while index < len(blobs) and blobs[index].offset < end:
            yield blobs[index]
            index += 1


def _copy(blob: memoryview, targets: Iterable[_Target]) -> None:
    for start, buffer in targets:
        if buffer is not blob:
            buffer[:] = blob[start : start + len(buffer)]
