"""Rectangular parts of a tensor. A box has a start and a stop for each dimension."""

import math
from collections.abc import Iterable, Sequence

Box = tuple[tuple[int, int], ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple((0, size) for size in shape)


def parse(spans: Iterable[Sequence[int]]) -> Box:
    return tuple((start, stop) for start, stop in spans)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def count(box: Box) -> int:
    return math.prod(shape_of(box))


def overlap(first: Box, second: Box) -> Box | None:
    box = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(first, second, strict=True))
    return box if all(start < stop for start, stop in box) else None


def around(boxes: Iterable[Box]) -> Box:
    return tuple((min(a for a, _ in spans), max(b for _, b in spans)) for spans in zip(*boxes, strict=True))


def within(box: Box, outer: Box) -> tuple[slice, ...]:
    """The index of `box` in a tensor that holds `outer`."""
    return tuple(slice(start - base, stop - base) for (start, stop), (base, _) in zip(box, outer, strict=True))


def first_element(box: Box, shape: Sequence[int]) -> int:
    position = 0
    for (start, _), size in zip(box, shape, strict=True):
        position = position * size + start
    return position


def run_around(box: Box, shape: Sequence[int]) -> Box:
    """The smallest box around it whose elements follow each other in a file."""
    depth = next((depth for depth, size in enumerate(shape_of(box)) if size > 1), len(box))
    return box[: depth + 1] + whole(shape[depth + 1 :])


def cut(box: Box, pieces: int) -> list[Box]:
    """Up to so many boxes of similar size, in the order of their elements. Those of a run are runs."""
    if pieces <= 1 or not box:
        return [box]
    (start, stop), rest = box[0], box[1:]
    rows = stop - start
    if rows >= pieces:
        return [((start + rows * i // pieces, start + rows * (i + 1) // pieces), *rest) for i in range(pieces)]
    return [((row, row + 1), *piece) for row in range(start, stop) for piece in cut(rest, pieces // rows)]
