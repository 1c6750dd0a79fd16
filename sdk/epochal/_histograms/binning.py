"""Bins values where they live, a piece at a time, so that the memory it takes does not grow with them.

A first pass finds each tensor's range, and a second counts. After each, only a few numbers leave a GPU, and those of
all tensors leave together.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from epochal import _cuda
from epochal._state import modules, shards
from epochal.protocol.bins import GRID_BINS, LEAST_EXPONENT, Bins, from_counts, grid, position

_HOST_PIECE = 2**16
"""It stays in the processor's cache."""
_DEVICE_PIECE = 2**23
"""A float32 counts this many exactly."""
_LEAST_FLOAT32_EXPONENT = -149


def bin_all(tensors: Sequence[Any]) -> list[Bins]:
    """Raises ValueError, with the reason, for what is not real numbers."""
    torch = modules.loaded_torch()
    with np.errstate(all="ignore"), torch.no_grad() if torch else nullcontext():
        sources = [_source(tensor) for tensor in tensors]
        for source, rows in zip(sources, _fetch([source.survey() for source in sources]), strict=True):
            source.note_range(rows)
        if odd := [source for source in sources if not source.is_finite]:
            for source, rows in zip(odd, _fetch([source.survey_finite() for source in odd]), strict=True):
                source.note_finite_range(rows)
        return [source.bins(rows) for source, rows in zip(sources, _fetch([s.count() for s in sources]), strict=True)]


def binned_already(counts: Any, edges: Any) -> Bins:
    return from_counts(*(given.tolist() if modules.is_tensor(given) else given for given in (counts, edges)))


def _fetch(results: list[list[Any]]) -> list[list[Any]]:
    """Replace the rows that are tensors with arrays, with one copy for each device and type."""
    waiting: dict[object, list[tuple[list[Any], int]]] = {}
    for rows in results:
        for index, row in enumerate(rows):
            if modules.is_tensor(row):
                waiting.setdefault((row.device, row.dtype), []).append((rows, index))
    for places in waiting.values():
        table = modules.loaded_torch().stack([rows[index] for rows, index in places]).cpu().numpy()
        for (rows, index), row in zip(places, table.astype(float), strict=True):
            rows[index] = row
    return results


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def _source(values: Any) -> "_Source":
    if not modules.is_tensor(values):
        if isinstance(values, list | tuple) and values and all(map(modules.is_tensor, values)):
            return _source(modules.loaded_torch().cat([shards.local(one).detach().reshape(-1) for one in values]))
        array = values.compressed() if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it is a {type(values).__name__} of {array.dtype}, not of real numbers")
        return _Host(array.ravel("K"), array.dtype.kind != "f", array.dtype.kind != "f" or array.itemsize > 4)
    torch, tensor = modules.loaded_torch(), shards.local(values).detach()
    if tensor.is_complex() or tensor.is_meta or tensor.is_nested:
        raise ValueError("it is a complex, meta or nested tensor, not one of real numbers")
    if tensor.is_cuda and _cuda.is_capturing():
        raise ValueError("it has no values while a CUDA graph is captured. Log it after the graph's replay")
    size = tensor.numel()
    if tensor.layout != torch.strided:
        tensor = tensor.coalesce().values() if tensor.is_sparse else tensor.values()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if not tensor.is_contiguous():  # In the order of its memory, one with channels last needs no copy.
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    flat, is_whole = tensor.reshape(-1), not tensor.is_floating_point()
    is_wide = (is_whole or flat.element_size() > 4) and not flat.is_mps
    source: _Source
    if is_on_host(flat):
        source = _Host(flat.numpy() if flat.dtype == torch.float32 else flat, is_whole, is_wide)
    else:
        source = _Device(flat, is_whole, is_wide)
    source.zeros, source.is_shard = size - len(flat), size < values.numel()
    return source


class _Source:
    """The passes give a row of numbers for each piece."""

    def __init__(self, flat: Any, is_whole: bool, is_wide: bool) -> None:
        self.flat, self.is_wide = flat, is_wide
        self.least = 0 if is_whole else LEAST_EXPONENT if is_wide else _LEAST_FLOAT32_EXPONENT
        self.zeros = 0
        """Those that a sparse tensor does not store."""
        self.is_shard, self.is_finite = False, True
        self.low, self.high = math.inf, -math.inf
        self.exponent = self.base = self.nan = self.posinf = self.neginf = 0

    def survey(self) -> list[Any]:
        """The least and the greatest value."""
        raise NotImplementedError

    def survey_finite(self) -> list[Any]:
        """The least and the greatest finite value, and how many are NaN, infinity and minus infinity."""
        raise NotImplementedError

    def count(self) -> list[Any]:
        """The count of each bin, then the sum of the values and of their squares, in units of a bin's width."""
        raise NotImplementedError

    def note_range(self, rows: list[Any]) -> None:
        self.is_finite = all(math.isfinite(row[0]) and math.isfinite(row[1]) for row in rows)
        if self.is_finite:
            self._choose_grid(rows)

    def note_finite_range(self, rows: list[Any]) -> None:
        self.nan, self.posinf, self.neginf = (sum(int(row[column]) for row in rows) for column in (2, 3, 4))
        self._choose_grid(rows)

    def _choose_grid(self, rows: list[Any]) -> None:
        for row in [*rows, (0.0, 0.0)] if self.zeros else rows:
            self.low, self.high = min(self.low, float(row[0])), max(self.high, float(row[1]))
        if self.low <= self.high:
            self.exponent, self.base = grid(self.low, self.high, self.least)

    def bins(self, rows: list[Any]) -> Bins:
        odd = self.nan, self.posinf, self.neginf
        if self.low > self.high:
            return Bins(is_shard=self.is_shard, nan=odd[0], posinf=odd[1], neginf=odd[2])
        size = len(self.flat) + self.zeros - sum(odd)
        if self.low == self.high:
            counts, mean, norm = np.array([size]), self.low, abs(self.low) * math.sqrt(size)
        else:
            totals, width = rows[0] if len(rows) == 1 else np.sum(rows, axis=0), 2.0**self.exponent
            counts = totals[: position(self.high, self.exponent) - self.base + 1].astype(np.int64)
            if self.zeros:
                counts[-self.base] += self.zeros
            mean = min(max(float(totals[-2]) / size * width, self.low), self.high)
            norm = math.sqrt(totals[-1]) * width
        return Bins(counts, None, self.is_shard, self.exponent, self.base, self.low, self.high, mean, norm, *odd)


class _Host(_Source):
    def _pieces(self) -> Iterator[Any]:
        for start in range(0, len(self.flat), _HOST_PIECE):
            piece = self.flat[start : start + _HOST_PIECE]
            if isinstance(piece, np.ndarray):
                yield piece.astype(np.float64 if self.is_wide else np.float32, copy=False)
            else:
                yield (piece.double() if self.is_wide else piece.float()).numpy()

    def survey(self) -> list[Any]:
        return [(piece.min(), piece.max()) for piece in self._pieces()]

    def survey_finite(self) -> list[Any]:
        rows = []
        for piece in self._pieces():
            finite = piece[np.isfinite(piece)]
            odd = map(np.count_nonzero, (np.isnan(piece), piece == math.inf, piece == -math.inf))
            rows.append((finite.min(initial=math.inf), finite.max(initial=-math.inf), *odd))
        return rows

    def count(self) -> list[Any]:
        if self.low >= self.high:
            return []
        row = np.zeros(GRID_BINS + 2)
        for whole in self._pieces():
            piece = whole if self.is_finite else whole[np.isfinite(whole)]
            scaled = piece / piece.dtype.type(2.0**self.exponent)
            row[-2] += np.einsum("i->", scaled)
            row[-1] += np.einsum("i,i->", scaled, scaled)
            np.floor(scaled, out=scaled)
            if self.exponent > 0 > self.low:  # A tiny negative value may have underflowed.
                scaled[(scaled == 0) & (piece < 0)] = -1
            scaled -= self.base
            row[:GRID_BINS] += _tally(scaled.astype(np.uint8))
        return [row]


def _tally(indexes: Any) -> Any:
    if len(indexes) < _HOST_PIECE // 2 or len(indexes) % 2:
        return np.bincount(indexes, minlength=GRID_BINS)
    # Counting is the slowest pass, and counting pairs halves it.
    pairs = np.bincount(indexes.view(np.uint16), minlength=256 * GRID_BINS).reshape(GRID_BINS, 256)[:, :GRID_BINS]
    return pairs.sum(0) + pairs.sum(1)


class _Device(_Source):
    """No call here waits for the device."""

    def _pieces(self) -> Iterator[Any]:
        for start in range(0, len(self.flat), _DEVICE_PIECE):
            piece = self.flat[start : start + _DEVICE_PIECE]
            yield piece.double() if self.is_wide else piece.float()

    def survey(self) -> list[Any]:
        return [modules.loaded_torch().stack(piece.aminmax()) for piece in self._pieces()]

    def survey_finite(self) -> list[Any]:
        torch, rows = modules.loaded_torch(), []
        for piece in self._pieces():
            is_odd = ~piece.isfinite()
            ends = piece.masked_fill(is_odd, math.inf).min(), piece.masked_fill(is_odd, -math.inf).max()
            odd = (mask.sum(dtype=piece.dtype) for mask in (piece.isnan(), piece == math.inf, piece == -math.inf))
            rows.append(torch.stack([*ends, *odd]))
        return rows

    def count(self) -> list[Any]:
        torch, rows = modules.loaded_torch(), []
        for piece in self._pieces() if self.low < self.high else ():
            # A plain number would be divided by through its reciprocal, which overflows for the narrowest bins.
            scaled = piece / piece.new_full((1,), 2.0**self.exponent)
            indexes = scaled.floor()
            if self.exponent > 0 > self.low:
                indexes.masked_fill_((indexes == 0) & (piece < 0), -1)
            indexes -= self.base
            if not self.is_finite:
                scaled.nan_to_num_(0, 0, 0)
                indexes.nan_to_num_(GRID_BINS, GRID_BINS, GRID_BINS)
            if torch.are_deterministic_algorithms_enabled():  # Then `histc` raises on a GPU.
                ones = piece.new_ones(1).expand_as(piece)
                counts = piece.new_zeros(GRID_BINS + 1).index_add_(0, indexes.long(), ones)[:GRID_BINS]
            else:
                counts = indexes.histc(GRID_BINS, -0.5, GRID_BINS - 0.5)
            rows.append(torch.cat([counts, scaled.sum(0, True), scaled.square_().sum(0, True)]))
        return rows
