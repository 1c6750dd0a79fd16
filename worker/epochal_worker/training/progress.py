"""Judging how training goes: when to stop early, and the mean of recent values."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal


class EarlyStopping:
    """Stops after `patience` scores in a row that do not beat the best by more than `min_change`."""

    def __init__(self, patience: int, mode: Literal["min", "max"], min_change: float = 0.0) -> None:
        if patience < 1 or mode not in ("min", "max") or not min_change >= 0:
            raise ValueError("Expected patience >= 1, the mode 'min' or 'max', and min_change >= 0.")
        self._patience, self._sign, self._min_change = patience, 1 if mode == "max" else -1, min_change
        self.best: float | None = None
        self.waited = 0

    @property
    def exhausted(self) -> bool:
        """Also true after restoring a run that had stopped."""
        return self.waited >= self._patience

    def update(self, score: float) -> bool:
        """Returns whether to stop. A score that is not finite is no improvement."""
        if math.isfinite(score) and (self.best is None or self._sign * (score - self.best) > self._min_change):
            self.best, self.waited = float(score), 0
        else:
            self.waited += 1
        return self.exhausted

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self.waited = state["best"], state["waited"]


class RollingMean:
    def __init__(self, window: int) -> None:
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window}.")
        self._values: deque[float] = deque(maxlen=window)

    def __len__(self) -> int:
        return len(self._values)

    def add(self, value: float) -> None:
        self._values.append(float(value))

    @property
    def mean(self) -> float:
        """Of the last `window` values. NaN before the first."""
        return sum(self._values) / len(self._values) if self._values else math.nan

    def state_dict(self) -> dict[str, list[float]]:
        return {"values": list(self._values)}

    def load_state_dict(self, state: Mapping[str, list[float]]) -> None:
        self._values = deque(state["values"], self._values.maxlen)
