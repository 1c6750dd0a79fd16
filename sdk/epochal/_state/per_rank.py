"""Marks a part of a state that each rank has for itself."""

from dataclasses import dataclass
from typing import Generic, TypeVar

PREFIX = "epochal.rank."
T = TypeVar("T")


@dataclass(eq=False)
class PerRank(Generic[T]):
    value: T


def per_rank(part: T) -> PerRank[T]:
    """Mark a part that `save` and `restore` keep for each rank, such as a loader with its position.

    Args:
        part: Anything that a state may hold, except sharded tensors.

    Returns:
        The part, to put in a state at any depth. Its `value` is `part`, or what `restore` has put in its place.
    """
    return PerRank(part)
