"""Lays out a checkpoint's files from all ranks' descriptions, and decides who writes what.

A plan has a table of the tensors, which is the same text for all ranks, and this rank's team for each way in which a
tensor is split. A team is the shards that make up one run of the file. Most have one member, and need no trade.
"""

import base64
import itertools
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from epochal._errors import CheckpointError
from epochal._state import boxes, health, layout, merging, per_rank, shards
from epochal._state.boxes import Box
from epochal._state.describing import pack, unpack
from epochal.protocol import limits

_FEW_BLOBS, _MANY_BLOBS = 2048, 100_000
_GATHERED_BYTES = (0, 64 * limits.KIB, limits.MIB, 8 * limits.MIB)
"""Shards under the first of these sizes that keeps the blobs few enough are gathered into runs of that size."""
_ROUND_BYTES = 32 * limits.MIB

_ABSENT: Mapping[str, Any] = {"common": pack({"parts": {}, "kinds": []}), "own": [], "own_weights": False, "torch": []}

Member = tuple[Box, list[int]]
"""A shard, and the ranks that hold it."""


class _Alike(NamedTuple):
    """Ranks that differ only in their shards."""

    ranks: list[int]
    parts: dict[str, Any]
    kinds: list[Any]


@dataclass
class _Split:
    spec: layout.Spec
    members: list[Member]
    group: str | None = None
    uses: int = 0
    teams: list[list[Member]] = field(default_factory=list)

    @property
    def is_traded(self) -> bool:
        return any(len(team) > 1 for team in self.teams)


def may_share(values: Sequence[Mapping[str, Any] | None]) -> bool:
    """Whether all replicas, DDP's and those of DTensors, are still equal."""
    seen: dict[str, int] = {}
    return all(seen.setdefault(group, one) == one for own in values if own for group, one in own["replicas"].items())


def plan(given: Sequence[Mapping[str, Any] | None], share: bool = True) -> list[dict[str, Any]]:
    """One plan for each rank; None stands for one that has left. Without `share`, the lowest replica writes all."""
    structures = [structure or _ABSENT for structure in given]
    by_text: dict[str, list[int]] = {}
    for rank, structure in enumerate(structures):
        by_text.setdefault(structure["common"], []).append(rank)
    alike = [_Alike(ranks, **unpack(text)) for text, ranks in by_text.items()]
    renamed = _renamed_optimizers(alike)
    parts, sources = _join(alike, renamed)

    known: dict[Any, _Split] = {}
    tensors: dict[str, dict[str, _Split]] = {}
    for (part, name), held in sources.items():
        if (key := tuple(held)) not in known:
            try:
                known[key] = _split([(alike[index], kind) for index, kind in held], structures, share)
            except ValueError as error:
                raise CheckpointError(f"Cannot save the part {part!r}: {name} {error}.") from None
        tensors.setdefault(part, {})[name] = known[key]
        known[key].uses += 1
    splits = list(known.values())
    for rank, structure in enumerate(structures):
        for name, code, itemsize, shape in structure["own"]:
            members = [(boxes.whole(shape), [rank])] if all(shape) else []
            splits.append(_Split(layout.Spec(code, itemsize, tuple(shape)), members))
            tensors.setdefault(f"{per_rank.PREFIX}{rank}", {})[name] = splits[-1]
    weights = {name for name, part in parts.items() if part["weights"]}
    weights |= {f"{per_rank.PREFIX}{rank}" for rank, structure in enumerate(structures) if structure["own_weights"]}

    can_trade = all(list(one["torch"]) == [rank, len(structures)] for rank, one in enumerate(structures))
    least = _gathered_bytes(splits) if can_trade else 0
    for split in splits:
        split.teams = _teams(split, least)
    traded = [split for split in splits if split.is_traded]
    if traded and not can_trade:
        raise CheckpointError("Cannot save tensor-parallel state: the run's ranks are not those of torch.distributed.")
    files, table, rounds = _lay_out(tensors, weights, splits, len(structures))

    shared = {"id": secrets.token_hex(8), "least": least, "rounds": rounds, "world": len(structures)}
    shared["device"] = shards.device_type(traded[0].group or "") if traded else None
    common = pack({part: rows for part, rows in table.items() if not part.startswith(per_rank.PREFIX)})
    plans: list[dict[str, Any]] = [
        {**shared, "rank": rank, "table": common, "own": table.get(f"{per_rank.PREFIX}{rank}"), "teams": []}
        for rank in range(len(structures))
    ]
    for number, split in enumerate(splits):
        for team in split.teams:
            text = pack(team) if len(team) > 1 else team
            for rank in (rank for _, holders in team for rank in holders):
                plans[rank]["teams"].append([number, *split.spec, text])
    for group, names in zip(alike, renamed, strict=True):
        for rank in group.ranks:
            plans[rank]["renamed"] = pack(names) if names else None
    plans[0] |= {"files": files, "parts": parts}
    return plans


def _renamed_optimizers(alike: list[_Alike]) -> list[dict[str, merging.Names]]:
    """Optimizers that drive other parameters on other ranks are keyed by name, or their positions would collide."""
    layers = [
        {
            (name, key)
            for name, part in one.parts.items()
            for key in part["tensors"]
            if not key.startswith(tuple(merging.inside(place, "state.") for place in part["optimizers"]))
        }
        for one in alike
    ]
    seen: dict[tuple[str, str], dict[int, list[str | None]]] = {}
    for index, one in enumerate(alike):
        for name, part in one.parts.items():
            for place, names in part["optimizers"].items():
                seen.setdefault((name, place), {})[index] = names
    renamed: list[dict[str, Any]] = [{} for _ in alike]
    for (name, place), by_index in seen.items():
        if any(None in names for names in by_index.values()):
            held = [layers[index] for index in by_index]
            if any(one - held[0] and held[0] - one for one in held):
                raise CheckpointError(
                    f"Cannot save the part {name!r}: the ranks hold different layers, and nothing says which parameters"
                    " the optimizer drives. Put the optimizer and its modules themselves in the state."
                )
        elif len(set(map(tuple, by_index.values()))) > 1:
            for index, names in by_index.items():
                renamed[index].setdefault(name, {})[place] = names
    return renamed


def _join(
    alike: list[_Alike], renamed: list[dict[str, merging.Names]]
) -> tuple[dict[str, Any], dict[tuple[str, str], list[tuple[int, int]]]]:
    """Each part, with the ranks whose trees add something to it, and for each tensor who has it as which kind."""
    parts: dict[str, Any] = {}
    sources: dict[tuple[str, str], list[tuple[int, int]]] = {}
    places: set[str] = set()
    for index, one in enumerate(alike):
        for name, part in one.parts.items():
            optimizers = renamed[index].get(name, {})
            before = len(sources) + len(places)
            places.update(part["per_rank"])
            for key, kind in part["tensors"].items():
                sources.setdefault((name, merging.tensor_name(key, optimizers)), []).append((index, kind))
            joined = parts.setdefault(name, {"weights": False, "trees": [], "parameters": {}})
            joined["weights"] |= part["weights"]
            if not joined["trees"] or optimizers or len(sources) + len(places) > before:
                joined["trees"].append([one.ranks[0], optimizers])
            for place, names in part["optimizers"].items():
                if place not in optimizers and None not in names:
                    joined["parameters"].setdefault(place, names)
    return parts, sources


def _split(held: list[tuple[_Alike, int]], structures: Sequence[Mapping[str, Any]], share: bool) -> _Split:
    holders = [(rank, one.kinds[kind], structures[rank]["shards"][kind]) for one, kind in held for rank in one.ranks]
    holders.sort(key=lambda holder: holder[0])
    holders = [holder for holder in holders if holder[2] is None or holder[2][1] is not None]
    if not holders:
        raise ValueError("is sharded over ranks that did not pass it to save")
    first, (code, itemsize, shape, is_parameter), shard = holders[0]
    spec, group = layout.Spec(code, itemsize, tuple(shape)), shard and shard[0]
    members: dict[Box, list[int]] = {}
    for rank, kind, own in holders:
        is_member = group is not None and own is not None and own[0] == group
        if (is_member and kind[0] != code) or ((is_member or group or is_parameter) and kind[2] != shape):
            raise ValueError(
                f"is {code} {tuple(shape)} on rank {first}, and {kind[0]} {tuple(kind[2])} on rank {rank}. Give"
                " different layers different names, or mark the part with epochal.per_rank"
            )
        if is_member and boxes.count(box := boxes.parse(own[1])):
            members.setdefault(box, []).append(rank)
    if group is None:
        return _Split(spec, [(boxes.whole(shape), [first])] if spec.nbytes else [])
    if (found := sum(map(boxes.count, members))) != math.prod(shape):
        raise ValueError(
            f"is sharded, and the ranks hold {found:,} of its {math.prod(shape):,} values. Every rank of its mesh must"
            " call init, and pass it to save"
        )
    split = _Split(spec, [(box, ranks if share else ranks[:1]) for box, ranks in sorted(members.items())], group)
    for team in _teams(split, 0):
        run = boxes.around(box for box, _ in team)
        if run != boxes.run_around(run, shape) or boxes.count(run) != sum(boxes.count(box) for box, _ in team):
            raise ValueError("has shards that overlap. Its placements must be the same on all ranks")
    return split


def _gathered_bytes(splits: list[_Split]) -> int:
    total = sum(split.spec.nbytes * split.uses for split in splits)
    allowed = min(max(total // limits.MIB, _FEW_BLOBS), _MANY_BLOBS)
    sharded = [split for split in splits if len(split.members) > 1]
    for least in _GATHERED_BYTES:
        if sum(one.uses * min(len(one.members), 1 + one.spec.nbytes // (least or 1)) for one in sharded) <= allowed:
            break
    return least


def _teams(split: _Split, least: int) -> list[list[Member]]:
    """Shards that interleave in the file are one team. Neighbours join it while it is under `least` bytes."""
    teams: list[list[Member]] = []
    start = stop = 0
    shape, itemsize = split.spec.shape, split.spec.itemsize
    has_rows = all(boxes.run_around(box, shape)[1:] == boxes.whole(shape)[1:] for box, _ in split.members)
    for member in sorted(split.members, key=lambda one: boxes.first_element(boxes.run_around(one[0], shape), shape)):
        run = boxes.run_around(member[0], shape)
        first = boxes.first_element(run, shape)
        is_small = (stop - start) * itemsize < least and has_rows
        if not teams or (first >= stop and not is_small):
            teams.append([])
            start = first
        teams[-1].append(member)
        stop = max(stop, first + boxes.count(run))
    return teams


def _lay_out(
    tensors: dict[str, dict[str, _Split]], weights: set[str], splits: list[_Split], world: int
) -> tuple[list[Any], dict[str, Any], int]:
    """The files, the table and the number of rounds of trading. A round moves a small share of a rank's state."""
    numbers = {id(split): number for number, split in enumerate(splits)}
    traded = {id(split) for split in splits if split.is_traded}
    held = sum(split.uses * split.spec.nbytes * len(split.members[0][1]) // world for split in splits if split.members)
    room = min(_ROUND_BYTES, max(held // 32, 256 * limits.KIB))
    turns = dict(zip(numbers, itertools.count()))
    files, table, last_round, filled, tiny_bytes = [], {}, -1, room, 0
    for part, named in tensors.items():
        laid = layout.plan({name: split.spec for name, split in named.items()})
        rows = []
        for name, (offset, starts_blob) in laid.places.items():
            split = named[name]
            # Ranks take the tensors in turn. Tiny ones stay with one rank until they fill a blob.
            turn = turns[id(split)] if split.spec.nbytes >= laid.tiny else tiny_bytes // limits.MIB
            tiny_bytes += split.spec.nbytes if split.spec.nbytes < laid.tiny else 0
            shard_bytes = split.spec.nbytes // max(len(split.members), 1)
            turns[id(split)] += 1 if id(split) in traded else -(-shard_bytes // limits.BLOB_BYTES)
            rounds = None
            if id(split) in traded:
                size = max(shard_bytes if split.spec.nbytes >= laid.tiny else split.spec.nbytes, 1)
                slices = -(-size // room)
                last_round, filled = (
                    (last_round + slices, size) if filled + size > room else (last_round, filled + size)
                )
                rounds = [last_round - slices + 1, slices]
            rows.append([name, numbers[id(split)], offset, starts_blob, turn, rounds])
        table[part] = {"rows": rows, "weights": part in weights}
        is_sharded = any(
            len(one.members) > 1 or any(0 not in ranks for _, ranks in one.members) for one in named.values()
        )
        header = base64.b64encode(laid.header).decode()
        file = {"part": part, "size": laid.size, "weights": part in weights, "sharded": is_sharded, "header": header}
        checked = (
            [name for name in laid.places if health.is_checked(name, *named[name].spec[::2])] if part in weights else []
        )
        files.append(file | {"checked": [health.label(layout.file_name(part), name) for name in checked]})
    return files, table, last_round + 1
