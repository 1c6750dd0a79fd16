"""Columns of a heat map. Merging them keeps every extreme, so one odd step among any number still shows.

A digest, version 1, is that byte, then a zstd frame with a checksum, which holds an array of `COLUMN`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from epochal.protocol import bins as binary
from epochal.protocol.bins import GRID_BINS, LEAST_EXPONENT, Bins

VERSION = 1
COLUMN = np.dtype(
    [
        *((name, "<i8") for name in ("first", "last", "count", "nonfinite", "notable", "base", "exponent")),
        *((name, "<f8") for name in ("min", "max", "reach")),
        ("shares", "<f4", GRID_BINS),
    ]
)
"""As `HeatMap` describes. `reach` ranks the notable steps. Without finite values, `min` is above `max`."""
Columns = NDArray[Any]

_BINS = np.arange(GRID_BINS)
_LEAST_SHARE = 1e-30


def of_histograms(rows: Sequence[Any]) -> Columns:
    """One column for each step and its stored histogram."""
    heads, counts = [], np.zeros((len(rows), GRID_BINS))
    for index, (step, data) in enumerate(rows):
        bins = binary.decode(data)
        if bins.edges is not None:
            bins = _on_grid(bins)
        counts[index, : len(bins.counts)] = bins.counts
        ends = (bins.exponent, bins.min, bins.max) if len(bins.counts) else (LEAST_EXPONENT, np.inf, -np.inf)
        reach = max(-ends[1], ends[2]) if bins.is_finite else np.inf
        heads.append((step, step, 1, not bins.is_finite, step, bins.base, *ends, reach, 0))
    columns = np.array(heads, COLUMN)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    columns["shares"] = np.where(counts > 0, np.maximum(shares, _LEAST_SHARE), 0)
    return columns


def _on_grid(bins: Bins) -> Bins:
    """Each count is spread evenly over its bin."""
    if not len(used := np.flatnonzero(bins.counts)):
        return bins._replace(counts=bins.counts[:0])
    exponent, base = binary.grid(bins.min, bins.max)
    edges = np.ldexp(np.clip(bins.all_edges(), bins.min, bins.max), -exponent) - base
    left, width = edges[used, None], np.diff(edges)[used, None]
    inner = np.arange(1, binary.position(bins.max, exponent) - base + 1)
    with np.errstate(all="ignore"):
        below = np.where(width > 0, np.clip((inner - left) / width, 0, 1), left < inner)
    counts = bins.counts[used] @ np.diff(below, prepend=0, append=1)
    return bins._replace(counts=counts, exponent=exponent, base=base)


def merge(columns: Columns, shift: int) -> Columns:
    """Join the columns, which are in step order, that lie in the same aligned range of `2**shift` steps."""
    ranges = columns["first"] >> shift
    if (is_first := np.diff(ranges, prepend=ranges[:1] - 1) != 0).all():
        return columns
    starts, owner = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    merged = np.zeros(len(starts), COLUMN)
    for name in ("first", "min"):
        merged[name] = np.minimum.reduceat(columns[name], starts)
    for name in ("last", "max", "reach", "exponent"):
        merged[name] = np.maximum.reduceat(columns[name], starts)
    for name in ("count", "nonfinite"):
        merged[name] = np.add.reduceat(columns[name], starts)
    notable = np.where(columns["reach"] == merged["reach"][owner], columns["notable"], np.iinfo(np.int64).max)
    merged["notable"] = np.minimum.reduceat(notable, starts)
    ends = zip(*(merged[name].tolist() for name in ("min", "max", "exponent")), strict=True)
    grids = np.array([binary.grid(low, high, least) if low <= high else (least, 0) for low, high, least in ends])
    merged["exponent"], merged["base"] = grids.T

    coarser = np.minimum(merged["exponent"][owner] - columns["exponent"], 63)[:, None]
    places = ((columns["base"][:, None] + _BINS) >> coarser) - merged["base"][owner][:, None]
    places = places.clip(0, GRID_BINS - 1) + GRID_BINS * np.arange(len(columns))[:, None]
    shares = np.bincount(places.ravel(), columns["shares"].ravel(), places.size).reshape(-1, GRID_BINS)
    merged["shares"] = np.minimum(np.maximum.reduceat(shares, starts), 1)
    return merged


def encode(columns: Columns) -> bytes:
    rounded = columns.copy()
    # Eight bits of a share are more than a colour shows, and the zeros that are left take no room.
    rounded["shares"] = ((rounded["shares"].view("<u4") + 0xFFFF) & 0xFFFF_0000).view("<f4")
    return bytes([VERSION]) + zstandard.ZstdCompressor(1, write_checksum=True).compress(rounded.tobytes())


def decode(digests: Iterable[bytes]) -> Columns:
    """Raises ValueError for a digest that is damaged, or from a newer release."""
    zstd, parts = zstandard.ZstdDecompressor(), []
    for data in digests:
        if data and data[0] != VERSION:
            raise ValueError(f"a digest has format {data[0]}, and this release reads format {VERSION}")
        try:
            if not 0 <= zstandard.frame_content_size(data[1:]) <= 2**15 * len(data):
                raise ValueError("a digest is damaged: its size is impossible")
            parts.append(zstd.decompress(data[1:]))
        except zstandard.ZstdError as error:
            raise ValueError(f"a digest is damaged: {error}") from None
    return np.frombuffer(b"".join(parts), COLUMN)
