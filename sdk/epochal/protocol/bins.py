"""A histogram's bins, and their binary format in the spool, on the wire and in the database.

Values are binned on a **grid**: at most 64 bins, as wide as a power of two, with edges at multiples of it. Dividing by
that width is exact, so no value lands in the wrong bin, and the bins of any two steps nest.

Version 1, little-endian: `_HEAD`, the counts, the float64 edges unless they are a grid's, and a CRC-32 of all that.
A batch is any number of entries, each `_ENTRY`, then its name, then its histogram.
"""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochal.protocol import limits
from epochal.protocol.base import check_metric_name
from epochal.protocol.batch import NO_STEP, Floats

MEDIA_TYPE = "application/vnd.epochal.histograms"
VERSION = 1
GRID_BINS = 64
LEAST_EXPONENT = -1074

_HEAD = struct.Struct("<BcH??hqddddqqq")
_ENTRY = struct.Struct("<qqqHI")
_COUNT_TYPES: dict[bytes, np.dtype[Any]] = {code.encode(): np.dtype(f"<{code}") for code in "BHId"}
_NO_COUNTS = np.zeros(0, np.int64)


class Bins(NamedTuple):
    counts: NDArray[Any] = _NO_COUNTS
    """Of the finite values, which are also all that `min`, `max`, `mean` and `norm` cover."""
    edges: Floats | None = None
    """None on a grid, where bin `i` starts at `(base + i) * 2**exponent`."""
    is_shard: bool = False
    exponent: int = 0
    base: int = 0
    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    norm: float = 0.0
    nan: int = 0
    posinf: int = 0
    neginf: int = 0

    @property
    def is_finite(self) -> bool:
        return not (self.nan or self.posinf or self.neginf)

    @property
    def rms(self) -> float | None:
        return self.norm / math.sqrt(total) if (total := float(self.counts.sum())) else None

    def all_edges(self) -> Floats:
        if self.edges is not None or not len(self.counts):
            return np.zeros(0) if self.edges is None else self.edges
        if self.min == self.max:
            return np.array([self.min, self.max])
        with np.errstate(over="ignore"):
            edges: Floats = np.ldexp((self.base + np.arange(len(self.counts) + 1)).astype(float), self.exponent)
        return np.nan_to_num(edges)


UNCOUNTED = -1
"""In `nan` or `posinf` of bins without counts: the tensor had such values, but was gone before they were counted."""


class Entry(NamedTuple):
    name: str
    step: int
    """`NO_STEP` counts on from the name's highest step."""
    time: int
    """In microseconds since 1970."""
    bins: Bins
    record: int = 0
    """It grows in a writer's stream, so that the server can tell a repeat."""


def position(value: float, exponent: int) -> int:
    """The number of the bin that holds a value, among all bins of that width."""
    return math.floor(math.ldexp(value, -exponent)) or -(value < 0)  # A tiny value may have underflowed.


def grid(low: float, high: float, least: int = LEAST_EXPONENT) -> tuple[int, int]:
    """The exponent and base of the finest grid that holds the range, with an exponent of at least `least`."""
    span, size = high - low, max(-low, high)
    by_span = 1019 if math.isinf(span) else math.frexp(span)[1] - 6 if span else least
    exponent = max(least, by_span, math.frexp(size)[1] - 53 if size else least)
    exponent += position(high, exponent) - position(low, exponent) >= GRID_BINS
    return exponent, position(low, exponent)


def from_counts(counts: Any, edges: Any) -> Bins:
    """For values that were binned elsewhere. Their mean and norm are those of the bins' centres."""
    try:
        counts, edges = np.array(counts, float), np.array(edges, float)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"its counts and edges are not all numbers ({error})") from None
    if counts.ndim != 1 or edges.ndim != 1 or (len(edges) != len(counts) + 1 and counts.size + edges.size):
        raise ValueError(f"it has {counts.size} counts and {edges.size} edges. Give flat lists, with one edge more")
    _check_counts(counts, edges)
    if not len(used := np.flatnonzero(counts)):
        return Bins(counts, edges) if len(counts) else Bins()
    low, high = float(edges[used[0]]), float(edges[used[-1] + 1])
    size = max(-low, high) or 1.0
    centres = (edges[used] / size + edges[used + 1] / size) / 2
    mean, norm = float(counts[used] @ centres / counts.sum()), math.sqrt(counts[used] @ centres**2)
    return Bins(counts, edges, min=low, max=high, mean=mean * size, norm=norm * size)


def _check_counts(counts: NDArray[Any], edges: Floats | None) -> None:
    if len(counts) > limits.HISTOGRAM_BINS:
        raise ValueError(f"a histogram has at most {limits.HISTOGRAM_BINS:,} bins, not {len(counts):,}")
    if counts.dtype.kind == "f" and not ((counts >= 0) & (counts < 2**63)).all():
        raise ValueError("a count must be from 0 to 2^63")
    if edges is not None and not (np.isfinite(edges).all() and (edges[1:] >= edges[:-1]).all()):
        raise ValueError("its edges must be finite, and in rising order")


def encode(bins: Bins) -> bytes:
    counts = bins.counts
    most = counts.max() if len(counts) else 0
    is_whole = counts.dtype.kind != "f" or not (counts % 1).any()
    code = b"d" if most >= 2**32 or not is_whole else b"B" if most < 2**8 else b"H" if most < 2**16 else b"I"
    body = _HEAD.pack(VERSION, code, len(counts), bins.edges is not None, *bins[2:])
    body += counts.astype(_COUNT_TYPES[code]).tobytes()
    body += b"" if bins.edges is None else bins.edges.astype("<f8").tobytes()
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode(data: bytes) -> Bins:
    """Raises ValueError for one that is damaged, or from a newer release."""
    if data and data[0] != VERSION:
        raise ValueError(f"a histogram has format {data[0]}, and this release reads format {VERSION}")
    if len(data) < _HEAD.size + 4 or zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise ValueError("a histogram is damaged")
    _, code, length, has_edges, *rest = _HEAD.unpack_from(data)
    kind = _COUNT_TYPES.get(code)
    if kind is None or len(data) != (end := _HEAD.size + length * kind.itemsize) + 8 * (length + 1) * has_edges + 4:
        raise ValueError("a histogram's size does not match its bins")
    edges = np.frombuffer(data, "<f8", length + 1, end) if has_edges else None
    return Bins(np.frombuffer(data, kind, length, _HEAD.size), edges, *rest)


def pack(entries: Iterable[Entry]) -> bytes:
    """A batch. Batches that are joined are a batch too."""
    parts = []
    for entry in entries:
        name, data = entry.name.encode(), encode(entry.bins)
        parts += [_ENTRY.pack(entry.record, entry.step, entry.time, len(name), len(data)), name, data]
    return b"".join(parts)


def unpack(batch: bytes) -> Iterator[tuple[Entry, bytes]]:
    """Each entry with its histogram's bytes. Raises ValueError for one that is malformed or past a limit."""
    offset = 0
    while offset < len(batch):
        if offset + _ENTRY.size > len(batch):
            raise ValueError("the batch is cut short")
        record, step, time, name_bytes, size = _ENTRY.unpack_from(batch, offset)
        start = offset + _ENTRY.size + name_bytes
        name, data = check_metric_name(batch[start - name_bytes : start].decode()), batch[start : start + size]
        if step != NO_STEP and abs(step) >= limits.STEP_MAGNITUDE:
            raise ValueError("a step must have a magnitude under 2^53")
        if abs(time) > limits.TIME_MAGNITUDE * 1e6 or record < 0:
            raise ValueError("a time must be microseconds since 1970, and a record number at least 0")
        yield Entry(name, step, time, _checked(decode(data)), record), data
        offset = start + size


def _checked(bins: Bins) -> Bins:
    _check_counts(bins.counts, bins.edges)
    is_sound = min(bins.nan, bins.posinf, bins.neginf) >= UNCOUNTED and bins.norm >= 0
    if bins.counts.any():
        is_sound &= -math.inf < bins.min <= bins.max < math.inf
        if is_sound and bins.edges is None:
            is_sound = bins.exponent < 1024 and grid(bins.min, bins.max, bins.exponent) == (bins.exponent, bins.base)
            is_sound &= bins.exponent >= LEAST_EXPONENT
            is_sound = is_sound and position(bins.max, bins.exponent) - bins.base + 1 == len(bins.counts)
    elif bins.edges is None:
        is_sound &= not len(bins.counts)
    if not is_sound:
        raise ValueError("a histogram's bins do not match its range")
    return bins
