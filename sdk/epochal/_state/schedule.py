"""What one rank does for a save, worked out from its plan: what it copies, sends and receives, and its blobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from epochal._state import boxes, health, layout, merging, per_rank
from epochal._state.boxes import Box
from epochal._state.describing import unpack
from epochal.protocol import limits

Key = tuple[str, str]
"""A part, and the name that this rank has for a tensor in it."""


class Copy(NamedTuple):
    key: Key
    first: int
    """The first element, in this rank's shard."""
    position: int
    """In the buffer."""
    size: int


class Send(NamedTuple):
    key: Key
    rank: int
    piece: tuple[slice, ...]
    size: int


class Receive(NamedTuple):
    key: Key
    box: Box
    position: int
    pieces: list[tuple[int, Box]]
    """Each with the rank that sends it."""


@dataclass
class Round:
    sends: list[Send] = field(default_factory=list)
    receives: list[Receive] = field(default_factory=list)


@dataclass
class Range:
    file: str
    offset: int
    position: int
    size: int
    follows_header: bool


class Schedule:
    def __init__(self, plan: Mapping[str, Any], keys: Iterator[Key]) -> None:
        self.size = 0
        self.copies: list[Copy] = []
        self.rounds = [Round() for _ in range(plan["rounds"])]
        self.blobs: list[Range] = []
        self.checks: list[tuple[str, str, int, int]] = []
        """A label, a dtype, and a position and a size in the buffer, for each piece of the weights."""
        self._rank, self._least = plan["rank"], plan["least"]
        renamed = unpack(plan["renamed"]) if plan["renamed"] else {}
        own_keys = {(part, merging.tensor_name(name, renamed.get(part, {}))): (part, name) for part, name in keys}
        teams = {}
        for number, code, itemsize, shape, team in plan["teams"]:
            members = [(boxes.parse(box), ranks) for box, ranks in (unpack(team) if isinstance(team, str) else team)]
            own = next(member for member in members if self._rank in member[1])
            teams[number] = layout.Spec(code, itemsize, tuple(shape)), members, own, boxes.around(m[0] for m in members)
        table = unpack(plan["table"]) | ({f"{per_rank.PREFIX}{self._rank}": plan["own"]} if plan["own"] else {})
        for part, content in table.items():
            self._file, self._start = layout.file_name(part), content["rows"][0][2]
            for name, number, self._offset, self._starts_blob, turn, rounds in content["rows"]:
                if number in teams:
                    self._spec, members, own, run = teams[number]
                    is_checked = content["weights"] and health.is_checked(name, self._spec.code, self._spec.shape)
                    self._label = health.label(self._file, name) if is_checked else None
                    if len(members) == 1:
                        self._copy(own_keys[part, name], own, turn)
                    else:
                        self._trade(own_keys[part, name], members, own[0], run, turn, *rounds)

    def _copy(self, key: Key, own: tuple[Box, list[int]], turn: int) -> None:
        """Replicas take the blobs in turn."""
        box, ranks = own
        itemsize, first = self._spec.itemsize, boxes.first_element(box, self._spec.shape)
        total = boxes.count(box) * itemsize
        step = limits.BLOB_BYTES if len(ranks) > 1 else total
        for index, start in enumerate(range(0, total, step)):
            if ranks[(turn + index) % len(ranks)] == self._rank:
                size = min(step, total - start)
                self.copies.append(Copy(key, start // itemsize, self._place(first * itemsize + start, size), size))

    def _trade(
        self, key: Key, members: list[tuple[Box, list[int]]], own: Box, run: Box, turn: int, first: int, slices: int
    ) -> None:
        """One replica of the team takes the tensor. Its members write equal shares of the run, in slices."""
        replicas = min(len(ranks) for _, ranks in members)
        senders = [(ranks[turn % replicas], box) for box, ranks in members]
        if (self._rank, own) not in senders:
            return
        itemsize = self._spec.itemsize
        writers = min(len(members), max(1, boxes.count(run) * itemsize // (self._least or 1)))
        for index, share in enumerate(boxes.cut(run, writers)):
            writer = senders[(turn // replicas * writers + index) % len(senders)][0]
            if writer == self._rank:
                start = boxes.first_element(share, self._spec.shape)
                position = self._place(start * itemsize, boxes.count(share) * itemsize)
            for one, box in zip(self.rounds[first : first + slices], boxes.cut(share, slices), strict=False):
                if sent := boxes.overlap(box, own):
                    one.sends.append(Send(key, writer, boxes.within(sent, own), boxes.count(sent) * itemsize))
                if writer == self._rank:
                    pieces = [(rank, piece) for rank, held in senders if (piece := boxes.overlap(box, held))]
                    one.receives.append(Receive(key, box, position, pieces))
                    position += boxes.count(box) * itemsize

    def _place(self, start: int, size: int) -> int:
        """Gives these bytes of the tensor a position in the buffer, and blobs."""
        offset, last = self._offset + start, self.blobs[-1] if self.blobs else None
        is_next = last is not None and (last.file, last.offset + last.size) == (self._file, offset)
        if last and is_next and not (self._starts_blob or start) and last.size + size <= limits.BLOB_BYTES:
            last.size += size
        else:
            self.size += -self.size % 64
            follows_header = offset == self._start and not self._starts_blob
            for done in range(0, size, limits.BLOB_BYTES):
                length = min(limits.BLOB_BYTES, size - done)
                self.blobs.append(
                    Range(self._file, offset + done, self.size + done, length, follows_header and not done)
                )
        position, self.size = self.size, self.size + size
        if self._label:
            self.checks.append((self._label, self._spec.code, position, size))
        return position
