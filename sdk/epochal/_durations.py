"""Reading a length of time as people write it."""

import math
import re
from datetime import timedelta
from numbers import Real

from epochal._errors import UsageError

Duration = float | str | timedelta

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse(text: str, name: str) -> float:
    if not (match := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", text.strip().lower())):
        raise UsageError(f"{name} takes seconds, or a time such as 90m, 12h or 7d, not {text!r}.")
    return float(match.group(1)) * _SECONDS[match.group(2)]


def interval(value: object, name: str) -> float:
    """In seconds. None means never."""
    if value is None:
        return math.inf
    if isinstance(value, str):
        seconds = parse(value, name)
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, Real) and not isinstance(value, bool):
        seconds = float(value)
    else:
        raise UsageError(f'{name} takes seconds, a timedelta or a time such as "10m", not {value!r}.')
    if not seconds > 0:
        raise UsageError(f"{name} must be a time above zero, or None, not {value!r}.")
    return seconds
