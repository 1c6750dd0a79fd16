"""What a rollback changes in a job's settings, and when a job has healed. Pure."""

import math
import re
from collections.abc import Mapping
from typing import Any

from epochal.protocol import settings

HEALED_STEPS = 100
HEALED_SECONDS = 3600


def factor_of(value: object) -> float | None:
    """As in `lr=*0.5`. Raises ValueError if it is not a number above 0."""
    if not isinstance(value, str) or not re.fullmatch(r"\*[-+]?\.?[0-9][-+.0-9eE]*", value):
        return None
    if not 0 < (factor := float(value[1:])) < math.inf:
        raise ValueError(value)
    return factor


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def changes(wanted: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides that make `wanted` true of `config`. A factor of anything but a number is left out."""
    found: dict[str, Any] = {}
    for key, value in wanted.items():
        old: Any = config.get(key, config.get(key.lstrip("+")))
        if isinstance(value, dict) and value:
            found |= {key: inner} if (inner := changes(value, old if isinstance(old, dict) else {})) else {}
        elif (factor := factor_of(value)) is None:
            found[key] = settings.like(old, value)
        elif is_number(old) and math.isfinite(new := float(f"{old * factor:.12g}")):
            found[key] = round(new) if isinstance(old, int) and abs(new) >= 1 else new
    return found


def has_healed(last_bad: int | None, healthy: int | None, bad: int | None, seconds: float) -> bool:
    """Whether a divergence at step `bad`, after an attempt of so many seconds, is another matter than the last."""
    if last_bad is None or healthy is None or healthy <= last_bad:
        return False
    return seconds >= HEALED_SECONDS or (bad or healthy) - last_bad >= max(HEALED_STEPS, last_bad / 10)
