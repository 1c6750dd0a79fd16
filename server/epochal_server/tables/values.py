"""How the values in cells are ordered, told apart and written as text."""

import hashlib
import json
import math
from array import array
from collections.abc import Iterable
from datetime import date, datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochal_server.tables.stored import CellFile

NUMBERS = (int, float)
_DIGEST = np.dtype("S16")


def seconds(moment: date) -> float:
    """A day or a time without an offset is taken as UTC."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, CellFile):
        return value.path
    return json.dumps(value, ensure_ascii=False, default=as_text)


def ranks(values: Iterable[Any], descending: bool) -> NDArray[np.int32]:
    """Each value's place in order: numbers, times, text, booleans, then the rest. Missing and NaN are always last."""
    keys: list[list[Any]] = [[], [], [], [], []]
    rows = [array("i") for _ in keys]
    count = 0
    for count, value in enumerate(values, 1):
        if type(value) in NUMBERS:
            if value != value:
                continue
            kind = 0
        elif type(value) is str:
            kind, value = 2, value.encode()  # The same order as code points, in the least memory.
        elif value is None:
            continue
        elif isinstance(value, date):
            kind, value = 1, seconds(value)
        elif type(value) is bool:
            kind = 3
        else:
            kind, value = 4, as_text(value).encode()
        keys[kind].append(value)
        rows[kind].append(count - 1)
    places, taken = np.full(count, count, np.int32), 0
    for own, numbers in list(zip(keys, rows, strict=True))[:: -1 if descending else 1]:
        order = sorted(range(len(own)), key=own.__getitem__, reverse=descending)
        places[np.array(numbers, np.int32)[order]] = np.arange(taken, taken + len(order))
        taken += len(order)
    return places


def digests(values: Iterable[Any]) -> NDArray[np.bytes_]:
    """Equal values get equal ones, as do two NaNs."""
    return np.fromiter(
        (hashlib.blake2b(_spelling(value).encode(), digest_size=16).digest() for value in values), _DIGEST
    )


def _spelling(value: Any) -> str:
    if type(value) is float and math.isfinite(value) and value.is_integer():
        return str(int(value))
    if type(value) is list:
        return f"[{','.join(map(_spelling, value))}]"
    if type(value) is dict:
        return f"{{{','.join(f'{key!r}:{_spelling(value[key])}' for key in sorted(value))}}}"
    if isinstance(value, date):
        return f"@{seconds(value)}"
    return f"<{value.path!r}>" if isinstance(value, CellFile) else repr(value)
