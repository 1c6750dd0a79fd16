"""TensorBoard's buckets as the edges and counts of a histogram."""

from typing import Any

import numpy as np


def as_edges(low: Any, high: Any, limits: Any, counts: Any) -> tuple[Any, Any]:
    """A bucket has only its right edge, which may lie far past the values. Raises ValueError for bad ones."""
    limits, counts = np.array(limits, float), np.array(counts, float)
    if limits.ndim != 1 or limits.shape != counts.shape:
        raise ValueError(f"it has {limits.size} limits and {counts.size} counts, and needs as many of each")
    if not len(used := np.flatnonzero(counts)):
        return [], []
    low, high = float(low), float(high)
    edges = np.concatenate([[low if np.isfinite(low) else limits[0]], limits])[used[0] : used[-1] + 2]
    counts = counts[used[0] : used[-1] + 1]
    if np.isfinite(low) and np.isfinite(high):
        if low == high:
            return [low, high], [counts.sum()]
        # A script may give a range that is not its buckets', so only the outermost edges give way.
        edges[0], edges[-1] = min(max(edges[0], low), edges[1]), max(min(edges[-1], high), edges[-2])
    return edges, counts
