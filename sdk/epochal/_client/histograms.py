"""Histograms as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Histogram:
    """One step's values, binned."""

    step: int
    time: float
    """Seconds since 1970."""
    counts: NDArray[np.float64]
    """Of the finite values, which are also all that `min`, `max`, `mean` and `norm` cover."""
    edges: NDArray[np.float64]
    """One more than the counts, if there are any. A bin holds its left edge."""
    min: float
    max: float
    mean: float
    norm: float
    nan: int
    """This and `posinf` are -1 where `watch` saw such values on a GPU, but could no longer count them."""
    posinf: int
    neginf: int
    is_shard: bool
    """Whether it covers only one rank's part of a tensor."""


def from_reply(item: dict[str, Any]) -> Histogram:
    arrays = {name: np.array(item[name], float) for name in ("counts", "edges")}
    numbers = {name: float(item[name]) for name in ("min", "max", "mean", "norm")}
    fields: dict[str, Any] = {name: item[name] for name in Histogram.__dataclass_fields__} | arrays | numbers
    return Histogram(**fields)
