"""Takes a copy of this rank's share of a training state, quickly, to be written later.

A checkpoint made by `save` is a folder. Each part that has tensors is `NAME.safetensors`. `epochal.json` holds the
format's version, the config, how the optimizers were built, and each part's file and tree.
The random generators are one more part for each rank, and so is all that is `per_rank`.
"""

import base64
import functools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from epochal import _cuda
from epochal._errors import CheckpointError
from epochal._notices import warn
from epochal._state import buffers as memory
from epochal._state import health, layout, merging, modules, per_rank, randomness, trading
from epochal._state.buffers import Buffer, Buffers
from epochal._state.describing import Description, unpack
from epochal._state.layout import INDEX
from epochal._state.schedule import Schedule
from epochal.protocol import limits
from epochal.protocol.base import check_config

__all__ = ["INDEX", "Blob", "Buffers", "File", "Snapshot", "capture"]

Values = Sequence[Mapping[str, Any] | None]
"""Of each rank's description. None stands for a rank that has left."""

VERSION = 1
BY_NAME_VERSION = 2
"""Only where an optimizer's state is joined from several stages. A reader of version 1 would go by position."""

_DRIFT = 0.25
"""Weights that lie further apart than this share of their length are different layers."""

_warn_once = functools.cache(warn)
_schedules: WeakKeyDictionary[Buffers, tuple[str, Schedule]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Blob:
    file: str
    offset: int
    pieces: list[memoryview]

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))


class File(NamedTuple):
    name: str
    size: int
    weights: bool
    sharded: bool
    """Whether rank 0 lacks some of it."""


class Snapshot:
    """Its blobs are views of a buffer. Release it once they are written."""

    def __init__(self, schedule: Schedule, buffer: Buffer, buffers: Buffers) -> None:
        self.blobs: list[Blob] = []
        self.files: list[File] = []
        self.parts: list[str] = []
        self._checked: dict[str, int] = {}
        self.tensors = 0
        """On rank 0, how many tensors all ranks check for NaN."""
        self._schedule, self._buffer, self._owners = schedule, buffer, [buffers]

    def release(self) -> None:
        for owner in self._owners[:1]:
            self._owners.clear()
            owner.give_back(self._buffer)

    def nan_tensors(self) -> list[str]:
        found = [
            label
            for label, code, position, size in self._schedule.checks
            if any(health.holds_nan(piece.data, code) for piece in self._buffer.pieces(position, size))
        ]
        return list(dict.fromkeys(found))[: limits.NAN_TENSORS]

    def merge_nan(self, found: Iterable[Iterable[str]]) -> list[str]:
        names = {name for of_rank in found for name in of_rank}
        return sorted(names, key=lambda name: self._checked.get(name, 0))[: limits.NAN_TENSORS]

    def _add_bytes(self, file: str, content: bytes) -> None:
        for start in range(0, len(content), limits.BLOB_BYTES):
            self.blobs.append(Blob(file, start, [memoryview(content)[start : start + limits.BLOB_BYTES]]))


def capture(
    described: Description,
    plan: Mapping[str, Any],
    buffers: Buffers,
    config: dict[str, Any] | None = None,
    values: Values = (),
) -> Snapshot:
    """All ranks call it together. Rank 0 gives the config, and the `values` of all ranks' descriptions."""
    if _schedules.get(buffers, (None,))[0] != plan["id"]:
        _schedules[buffers] = plan["id"], Schedule(plan, iter(described.tensors))
    schedule, tensors = _schedules[buffers][1], described.tensors
    gpus = {tensors[one.key].device for one in schedule.copies if getattr(tensors[one.key], "is_cuda", False)}
    device = plan["device"] and modules.loaded_torch().empty(0, device=plan["device"]).device
    gpus |= {device} if plan["device"] == "cuda" else set()
    buffer = buffers.take(schedule.size, next(iter(gpus), None))
    taken = Snapshot(schedule, buffer, buffers)
    try:
        # Trading comes first, so that a fault in what follows leaves no other rank waiting.
        for one in schedule.rounds:
            trading.trade(one, tensors, buffer, plan["world"], device)
        for key, first, position, size in schedule.copies:
            memory.copy(tensors[key], first, list(buffer.pieces(position, size)))
        headers = {layout.file_name(file["part"]): base64.b64decode(file["header"]) for file in plan.get("files", ())}
        if described.index is not None:
            _check_layers(values)
            _add_files(taken, plan, _index(described.index, plan, config or {}, values), values)
        for blob in schedule.blobs:
            pieces, offset = [piece.data for piece in buffer.pieces(blob.position, blob.size)], blob.offset
            if blob.follows_header and blob.file in headers and offset + blob.size <= limits.BLOB_BYTES:
                pieces, offset = [memoryview(headers.pop(blob.file)), *pieces], 0
            taken.blobs.append(Blob(blob.file, offset, pieces))
        for file, header in headers.items():
            taken._add_bytes(file, header)
        taken.blobs.sort(key=lambda blob: (blob.file, blob.offset))
        _cuda.finish_copies(gpus)
    except BaseException:
        taken.release()
        raise
    return taken


def _check_layers(values: Values) -> None:
    """Stages that each count their layers from 0 look like replicas, except by their weights.

    Replicas that nothing synchronizes may drift apart by rounding, which must not cost the run its checkpoints.
    """
    seen: dict[tuple[str, str, str | None], tuple[int, int, list[float]]] = {}
    warnings = []
    for rank, one in _present(values).items():
        for part, name, box, checksum, sample in one["layers"]:
            first, expected, near = seen.setdefault((part, name, box), (rank, checksum, sample))
            if checksum != expected:
                difference = f"{name} in the part {part!r} differs between ranks {first} and {rank}"
                if box and len(sample) == len(near) and math.dist(sample, near) > _DRIFT * math.hypot(*near):
                    raise CheckpointError(f"Cannot save: {difference}. Give different layers different names.")
                advice = "" if box else ", or mark the part with epochal.per_rank"
                warnings.append(
                    f"Only rank {first}'s weights are saved, though {difference}. Give different layers different"
                    f" names{advice}."
                )
    if warnings:
        _warn_once(warnings[0])


def _add_files(taken: Snapshot, plan: Mapping[str, Any], index: dict[str, Any], values: Values) -> None:
    taken.parts = list(plan["parts"])
    for file in plan["files"]:
        taken.files.append(File(layout.file_name(file["part"]), file["size"], file["weights"], file["sharded"]))
        taken.tensors += len(file["checked"])
        taken._checked |= {label: len(taken._checked) + place for place, label in enumerate(file["checked"])}
    small = {
        f"{randomness.PREFIX}{rank}.safetensors": base64.b64decode(one["random"]["file"])
        for rank, one in _present(values).items()
    }
    for name, content in (small | {INDEX: json.dumps(index, separators=(",", ":")).encode()}).items():
        taken.files.append(File(name, len(content), False, False))
        taken._add_bytes(name, content)


def _index(own: Mapping[str, Any], plan: Mapping[str, Any], config: dict[str, Any], values: Values) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    index = {"version": VERSION, "config": check_config(config), "parts": parts, "built": own["built"]}
    files = {file["part"]: file for file in plan["files"]}
    trees = {0: own["trees"]}
    for name, part in plan["parts"].items():
        tree, joined = None, set[str]()
        for rank, optimizers in part["trees"]:
            if rank not in trees:
                trees[rank] = unpack(_present(values)[rank]["trees"])
            try:
                tree = merging.merge(tree, merging.by_name(trees[rank][name], optimizers), joined)
            except ValueError as error:
                raise CheckpointError(f"Cannot save the part {name!r}: {error}.") from None
            if optimizers:
                index["version"] = BY_NAME_VERSION
        parts[name] = {"tree": tree, "file": layout.file_name(name) if name in files else None}
        marks = {
            "sharded": files.get(name, {}).get("sharded"),
            "joined": sorted(joined),
            "parameters": part["parameters"],
        }
        parts[name] |= {key: mark for key, mark in marks.items() if mark}
    for rank, one in _present(values).items():
        name = f"{randomness.PREFIX}{rank}"
        parts[name] = {"tree": one["random"]["tree"], "file": layout.file_name(name)}
        if one["own"]:
            name, tree = f"{per_rank.PREFIX}{rank}", {"dict": [list(pair) for pair in one["own"].items()]}
            parts[name] = {"tree": tree, "file": layout.file_name(name) if name in files else None}
    return index | ({"tied": own["aliases"]} if own["aliases"] else {})


def _present(values: Values) -> dict[int, Mapping[str, Any]]:
    return {rank: one for rank, one in enumerate(values) if one}
