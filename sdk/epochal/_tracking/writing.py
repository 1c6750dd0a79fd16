"""Writes one rank's part of a checkpoint to a staging folder, and hashes it on several threads meanwhile."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from epochal import _blobs
from epochal._copies import Place
from epochal._spool import parts
from epochal._state import health, snapshot
from epochal._threads import Pool
from epochal.protocol import limits
from epochal.protocol.files import BlobRef, FileSpec

_MOST_THREADS = 8


class Written(BaseModel):
    """What a rank tells rank 0 of its part."""

    places: list[Place]
    checksums: dict[str, str] = Field(default_factory=dict)
    """Of whole files, if rank 0 cannot read them."""
    health: Any = None


def hashing_pool() -> Pool:
    """The ranks of a host share its cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return Pool("hash", max(2, min(_MOST_THREADS, cores // max(1, int(ranks) if ranks.isdecimal() else 1))))


def create(folder: Path, names: Iterable[str]) -> None:
    """Only the folder's owner makes files, so that a rank that writes late cannot bring back what was dropped."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def write_snapshot(taken: snapshot.Snapshot, folder: Path, pool: Pool) -> Written:
    places: list[Place] = []
    found: list[str] = []

    def write(blob: snapshot.Blob) -> None:
        parts.write_range(folder / blob.file, blob.offset, blob.pieces)
        places.append(Place(_blobs.digest([blob.pieces]), blob.file, blob.offset, blob.size))

    try:
        pool.run_all([lambda: found.extend(taken.nan_tensors()), *(partial(write, blob) for blob in taken.blobs)])
    finally:
        taken.release()
    return Written(places=places, health=found)


def copy_files(files: Mapping[str, Path], folder: Path, pool: Pool) -> None:
    pool.run_all(partial(shutil.copyfile, path, folder / name) for name, path in files.items())


def describe_files(names: Iterable[str], folder: Path, pool: Pool, with_checksums: bool = False) -> Written:
    written = Written(places=[])
    sizes = {name: (folder / name).stat().st_size for name in names}

    def scan() -> None:
        written.health = health.scan(folder, filter(health.may_hold_weights, sizes))

    def hash_whole(name: str) -> None:
        written.checksums[name] = _blobs.digest([_blobs.FileRange(folder / name, 0, sizes[name])])

    def hash_blob(name: str, offset: int) -> None:
        size = min(limits.BLOB_BYTES, sizes[name] - offset)
        sha256 = _blobs.digest([_blobs.FileRange(folder / name, offset, size)])
        written.places.append(Place(sha256, name, offset, size))

    wholes = [partial(hash_whole, name) for name, size in sizes.items() if with_checksums and size > limits.BLOB_BYTES]
    blobs = [partial(hash_blob, name, at) for name, size in sizes.items() for at in range(0, size, limits.BLOB_BYTES)]
    pool.run_all([*wholes, scan, *blobs])
    return written


def assemble(written: Sequence[Written], weights: Mapping[str, bool]) -> list[FileSpec]:
    """The files that `weights` names, from the blobs of all ranks."""
    blobs: dict[str, list[BlobRef]] = {name: [] for name in weights}
    sizes = dict.fromkeys(weights, 0)
    for place in sorted((place for part in written for place in part.places), key=lambda place: place.offset):
        if place.offset != sizes[place.path]:
            raise ValueError(f"the ranks' parts of {place.path} do not meet at byte {sizes[place.path]}")
        blobs[place.path].append(BlobRef(sha256=place.sha256, size=place.size))
        sizes[place.path] += place.size
    checksums = {name: sha256 for part in written for name, sha256 in part.checksums.items()}
    checksums |= {name: own[0].sha256 if own else _blobs.digest([]) for name, own in blobs.items() if len(own) < 2}
    return [
        FileSpec(path=name, size=sizes[name], sha256=checksums.get(name), blobs=blobs[name], weights=is_weights)
        for name, is_weights in weights.items()
    ]
