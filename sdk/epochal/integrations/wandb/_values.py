"""Sorts what a script passes into numbers, plain values and media, as W&B does."""

import dataclasses
import datetime
import enum
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from epochal.integrations.wandb._media import Histogram, Image, Media, MediaList
from epochal.integrations.wandb._table import Table

NUMBERS = frozenset({float, int, bool})
_LONGEST_LIST = 32
"""A larger array is logged as a histogram of this many bins."""
_MAX_DEPTH = 32


def loggable(value: Any) -> Any:
    """A number, a plain value or `Media`, which later changes to `value` do not reach, or else `value` itself."""
    if type(value) in NUMBERS or value is None:
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Media):
        return value.frozen()
    if hasattr(value, "shape") and hasattr(value, "item") and hasattr(value, "tolist"):
        size = value.numel() if hasattr(value, "numel") else value.size
        if size == 1:
            return plain(value.item())
        return plain(value.tolist()) if size <= _LONGEST_LIST else Histogram(value, num_bins=_LONGEST_LIST)
    if isinstance(value, list | tuple) and value and all(isinstance(item, Media) for item in value):
        return MediaList([item.frozen() for item in value])
    if hasattr(value, "itertuples"):
        return Table(dataframe=value)
    if getattr(value, "__name__", type(value).__module__).startswith(("matplotlib.", "PIL.")):
        return Image(value)
    if isinstance(value, str | bytes | list | tuple | set | range | enum.Enum | datetime.date | os.PathLike):
        return plain(value)
    return float(value) if hasattr(value, "__float__") else value


def plain(value: Any, depth: int = 0) -> Any:
    """What JSON can hold, spelt as W&B spells it."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.generic) or (hasattr(value, "shape") and hasattr(value, "tolist")):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, slice):
        return {"slice_start": value.start, "slice_step": value.step, "slice_stop": value.stop}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping) and depth < _MAX_DEPTH:
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence | set | frozenset) and depth < _MAX_DEPTH:
        return [plain(item, depth + 1) for item in value]
    if callable(value) and hasattr(value, "__qualname__") and hasattr(value, "__module__"):
        return f"{value.__module__}.{value.__qualname__}"
    return str(value)


def is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | list)
