"""Checks what a script logs, keeps the good values in memory, and counts the bad ones."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from epochal import _cuda
from epochal._errors import UsageError
from epochal._notices import Notices
from epochal._state import modules, shards
from epochal._tracking.rows import Rows
from epochal.protocol import SYSTEM_PREFIX, limits
from epochal.protocol.base import check_metric_name
from epochal.protocol.batch import NO_STEP, Group

_MAX_DEPTH = 32
_PLAIN = frozenset({float, int, bool, np.float64, np.float32, np.float16, np.int64, np.int32})
_tensor_types: set[type] = set()
_ROW_NAMES = 4096
"""A wider row is split, so that one record always fits in a request."""


class Points:
    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.rows = Rows()
        self.names: set[str] = set()
        self.dropped = 0
        self.observe: Callable[[Sequence[Group]], None] = lambda _: None
        """Hears of the points as they leave for the spool."""
        self.on_progress: Callable[[], None] = lambda: None
        self._notices = Notices()  # Its own, so that a flood of bad values cannot silence the news of an outage.

    def add(self, values: Mapping[str, Any], step: object) -> None:
        if not isinstance(values, Mapping):
            self.drop("the values", f"log takes a dict of names and numbers, not a {type(values).__name__}")
            return
        try:
            number = NO_STEP if step is None else read_step(step)
        except ValueError as error:
            names = [name for name, _ in _flatten(values)]
            self.drop(", ".join(map(repr, names[:3])), str(error), "step", len(names))
            return
        row = list(self.read(values).items())
        for start in range(0, len(row), _ROW_NAMES):
            names_here, numbers = zip(*row[start : start + _ROW_NAMES], strict=True)
            self.rows.add(names_here, number, numbers)

    def add_system(self, values: dict[str, float]) -> None:
        # Past the limit, the server would refuse the script's points that travel with these.
        if len(self.names) + sum(name not in self.names for name in values) <= limits.SERIES_PER_RUN:
            self.names.update(values)
            self.rows.add(tuple(values), NO_STEP, values.values())

    def read(self, values: Mapping[str, Any]) -> dict[str, float | _cuda.DeviceValue]:
        row = {}
        for name, value in _flatten(values):
            try:
                if name not in self.names:
                    check_metric_name(name)
                    if len(self.names) >= limits.SERIES_PER_RUN:
                        raise ValueError("a run has at most 100,000 series")
                row[name] = read_value(value)
                self.names.add(name)
            except ValueError as error:
                self.drop(repr(name[:100]), str(error))
        return row

    def take(self) -> list[list[Group]]:
        batches = self.rows.take(lambda name, why: self._lose(repr(name), why))
        self.observe([group for groups in batches for group in groups])
        if any(is_progress(group.names) for groups in batches for group in groups):
            self.on_progress()
        return batches

    def drop(self, what: str, why: str, topic: str = "value", count: int = 1) -> None:
        if self.strict:
            raise UsageError(f"Cannot log {what}: {why}.")
        self._lose(what, why, topic, count)

    def _lose(self, what: str, why: str, topic: str = "value", count: int = 1) -> None:
        self.dropped += count
        self._notices.warn(f"Dropped {what}: {why}. More of the same are only counted.", f"{topic} {what}")


def is_progress(names: Iterable[object]) -> bool:
    """A monitor's thread logs `system/` series whatever the training does."""
    return any(not f"{name}/".startswith(SYSTEM_PREFIX) for name in names)


def read_value(value: Any) -> float | _cuda.DeviceValue:
    """A bad value raises ValueError with the reason, as a bad step does in `read_step`."""
    if type(value) in _tensor_types and not value.is_cuda:  # The loss of every step, so it comes first.
        try:
            if type(number := value.item()) is float:
                return number
        except RuntimeError:
            pass
    elif type(value) in _PLAIN:
        try:
            return float(value)
        except OverflowError as error:
            raise ValueError(str(error)) from None
    if (is_tensor := modules.is_tensor(value)) or isinstance(value, np.ndarray):
        if (count := value.numel() if is_tensor else value.size) != 1:
            raise ValueError(f"it has {count} elements, not one. Log a mean or a sum")
        if is_tensor:
            _tensor_types.add(type(value))
        if is_tensor and value.is_cuda and not (value.is_complex() or value.is_sparse or shards.is_dtensor(value)):
            return _cuda.fetch(value)
        try:
            value = value.item()
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        if type(value) is float:
            return value
    if not isinstance(value, str | bytes | complex | np.complexfloating) and hasattr(value, "__float__"):
        try:
            return float(value)
        except (TypeError, OverflowError) as error:
            raise ValueError(str(error)) from None
    raise ValueError(f"it is {'None' if value is None else f'a {type(value).__name__}'}, not a number")


def read_step(step: Any) -> int:
    if (modules.is_tensor(step) or isinstance(step, np.ndarray)) and np.prod(step.shape) == 1:
        step = step.item()
    if isinstance(step, bool) or not isinstance(step, numbers.Real) or step % 1 != 0:
        raise ValueError(f"the step {step!r} is not an integer")
    whole = int(step)  # type: ignore[call-overload]
    if abs(whole) >= limits.STEP_MAGNITUDE:
        raise ValueError(f"the step {whole} does not have a magnitude under 2^53")
    return int(whole)


def _flatten(values: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Nested dicts join their keys with `/`."""
    for key, value in values.items():
        name = prefix + (str.__str__(key) if isinstance(key, str) else str(key))
        if isinstance(value, Mapping) and depth < _MAX_DEPTH:
            yield from _flatten(value, f"{name}/", depth + 1)
        else:
            yield name, value
