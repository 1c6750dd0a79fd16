"""Exact statistics over aligned ranges of steps. Charts are made of these, and so are the digests of chunks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from epochal_server.scalars.points import Points, run_starts

BUCKET = np.dtype(
    [("step", "<i8"), ("min", "<f8"), ("max", "<f8"), ("mean", "<f8"), ("count", "<u4"), ("nonfinite", "<u4")]
)
"""`min`, `max` and `mean` cover the `count` finite values, and are NaN if there is none."""
Buckets = NDArray[np.void]


def shift_for(first: int, last: int, buckets: int) -> int:
    """The smallest k for which at most `buckets` (2 or more) aligned ranges of 2^k steps cover `first` to `last`."""
    shift = max(0, ((last - first) // buckets).bit_length() - 1)
    while (last >> shift) - (first >> shift) >= buckets:
        shift += 1
    return shift


def point_for_point(points: Points) -> Buckets:
    """One bucket a point, which shows its value even if that is not finite."""
    buckets = np.empty(len(points), BUCKET)
    finite = np.isfinite(points.values)
    buckets["step"] = points.steps
    buckets["min"] = buckets["max"] = buckets["mean"] = points.values
    buckets["count"], buckets["nonfinite"] = finite, ~finite
    return buckets


def of_points(points: Points, shift: int) -> Buckets:
    if not len(points):
        return np.empty(0, BUCKET)
    edges = points.steps >> shift << shift
    starts = run_starts(edges)
    values = points.values
    sizes = np.diff(starts, append=len(points))
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(values, starts)
    if not np.isfinite(sums).all():
        return widen(point_for_point(points), shift)
    buckets = np.zeros(len(starts), BUCKET)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    buckets["step"], buckets["min"], buckets["max"], buckets["count"] = edges[starts], low, high, sizes
    buckets["mean"] = np.minimum(np.maximum(sums / sizes, low), high)
    return buckets


def widen(narrow: Buckets, shift: int) -> Buckets:
    """Merge buckets, sorted by step, into ones of 2^shift steps."""
    if not len(narrow):
        return narrow
    edges = narrow["step"] >> shift << shift
    starts = run_starts(edges)
    counts = narrow["count"].astype(np.int64)
    filled = counts > 0
    totals = np.add.reduceat(counts, starts)
    low = np.fmin.reduceat(np.where(filled, narrow["min"], np.nan), starts)
    high = np.fmax.reduceat(np.where(filled, narrow["max"], np.nan), starts)
    # Weighing before adding keeps the mean of values near the largest float from overflowing.
    weights = counts / np.repeat(np.maximum(totals, 1), np.diff(starts, append=len(narrow)))
    with np.errstate(over="ignore"):
        means = np.add.reduceat(np.where(filled, narrow["mean"], 0.0) * weights, starts)

    wide = np.empty(len(starts), BUCKET)
    wide["step"], wide["min"], wide["max"], wide["count"] = edges[starts], low, high, totals
    wide["mean"] = np.minimum(np.maximum(means, low), high)
    wide["nonfinite"] = np.add.reduceat(narrow["nonfinite"], starts)
    return wide


def combine(parts: Sequence[Buckets], shift: int) -> Buckets:
    """Like `widen`, for buckets in any order."""
    narrow = parts[0] if len(parts) == 1 else np.frombuffer(b"".join(part.tobytes() for part in parts), BUCKET)
    is_sorted = (narrow["step"][1:] >= narrow["step"][:-1]).all()
    return widen(narrow if is_sorted else narrow[np.argsort(narrow["step"], kind="stable")], shift)
