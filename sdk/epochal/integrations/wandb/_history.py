"""W&B's history: one row for each step of one counter, which gathers values until it is committed."""

import json
import operator
import threading
import time
from collections.abc import Mapping
from typing import Any

import epochal
from epochal.integrations._common import warn_once
from epochal.integrations.wandb._media import Media
from epochal.integrations.wandb._resuming import Past
from epochal.integrations.wandb._summary import Path, Results
from epochal.integrations.wandb._texts import Texts
from epochal.integrations.wandb._values import NUMBERS, is_plain, loggable, plain

QUIET_SECONDS = 30
"""An open row that nothing has joined for this long is written, since a kill would lose it."""
_RESERVED = frozenset({"_step", "_runtime", "_timestamp", "_wandb"})
_MAX_DEPTH = 32
_are_numbers = NUMBERS.issuperset


class History:
    def __init__(self, run: "epochal.Writer", past: Past) -> None:
        self.lock = threading.RLock()
        self.results = Results()
        self.is_copy = False
        """Whether another process has the counter."""
        self._run, self._past = run, past
        self._step, self._is_closed = 0, False
        self._floor: int | None = None if past.may_exist else 0
        """The step after those that the run had when this process came to it. None until that is needed."""
        self._is_steady = False
        """Whether this process has the counter, and that is known to be past the floor."""
        self._numbers: dict[str, float] = {}
        self._others: dict[str, Any] = {}
        self._written: dict[str, Any] = {}
        """What the open row has written before its commit."""
        self._joined: float | None = None
        """When the open row last grew. None while no row is open."""
        self._checked: set[str] = set()
        self._texts = Texts(run)
        self._started, self._committed = time.time(), (-1, 0.0)

    @property
    def step(self) -> int:
        """The step that a call without one would log to."""
        with self.lock:
            floor = self.floor()
            # A script that has named a step may be repeating those after its checkpoint, and its row stays there.
            return self._step if self._joined is not None and self._step else max(self._step, floor)

    @property
    def reached(self) -> int:
        """The first step that nothing was logged to. It never asks the server."""
        return max(self._step + (self._joined is not None), self._floor or 0)

    def floor(self) -> int:
        """It is read late, so that a restore has rewound the run by then."""
        if self._floor is None:
            self._floor = self._past.next_step(self.results)
        return self._floor

    def log(self, data: Mapping[str, Any], step: int | None, commit: bool | None) -> None:
        if type(data) is not dict or not (_are_numbers(map(type, data.values())) and self._checked.issuperset(data)):
            others: dict[str, Any] = {}
            self._log(self._sort_all(data, others), others, step, commit)
            return
        # The usual calls, of known names and numbers alone, commit one row each and skip all that cannot apply to it.
        with self.lock:
            at, row, results = self._step, data, self.results
            if commit is not None or not self._is_steady or self._others or self._written or results.has_axes:
                self._log(data.copy(), {}, step, commit)
                return
            if step is None and self._joined is None:
                self._step = at + 1
            elif type(step) is int and step > at and self._joined is not None:
                row, self._numbers, self._step, self._joined = self._numbers, data.copy(), step, time.monotonic()
            else:
                self._log(data.copy(), {}, step, commit)
                return
            self._committed = at, time.time()
            results.note_numbers(row)
            self._run.log(row, at)

    def _log(self, numbers: dict[str, float], others: dict[str, Any], step: int | None, commit: bool | None) -> None:
        if step is not None and type(step) is not int:
            step = _whole(step)
        with self.lock:
            if self.is_copy:
                self._write(numbers, others, step)
                return
            # This also has the floor read before the first explicit step, for the summary's sake.
            if (self._floor is None or self._floor > self._step) and self.step > self._step and step is None:
                self._move_to(self.step)
            self._is_steady = self._step >= self.floor()
            was_open = self._joined is not None
            if step is not None and step != self._step:
                if step < self._step:
                    self._drop([*numbers, *others], step)
                    return
                self._move_to(step)
            if is_open := self._joined is not None:
                self._join(numbers, others)
            else:
                self._numbers, self._others = numbers, others
            if commit or (commit is None and step is None):
                self._commit()
            else:
                self._joined = time.monotonic()
                if is_open or not was_open:  # Nothing was written, and yet the run has not stalled.
                    self._run.log({})

    def _sort_all(self, data: Mapping[str, Any], others: dict[str, Any]) -> dict[str, float]:
        if not isinstance(data, Mapping):
            raise TypeError(f"wandb.log takes a dict, not a {type(data).__name__}.")
        numbers: dict[str, float] = {}
        for name, value in data.items():
            if not isinstance(name, str):
                raise TypeError(f"The keys that wandb.log takes are strings, and {name!r} is not.")
            if name in _RESERVED:
                continue
            if type(value) in NUMBERS and type(name) is str:
                numbers[name] = value
                self._checked.add(name)
            else:
                self._sort((str.__str__(name),), value, numbers, others)
        return numbers

    def _sort(self, path: Path, value: Any, numbers: dict[str, float], others: dict[str, Any]) -> None:
        name = ".".join(path)
        if isinstance(value, Mapping) and len(path) < _MAX_DEPTH:
            for key, item in value.items():
                self._sort((*path, str(key)), item, numbers, others)
            return
        if len(path) > 1:
            self.results.paths[name] = path
        try:
            value = loggable(value)
        except (TypeError, ValueError, RuntimeError) as error:
            warn_once(f"Dropped {name!r}: {error}")
            return
        if type(value) in NUMBERS:
            numbers[name] = value
        elif isinstance(value, Media) or is_plain(value):
            others[name] = value
        else:
            warn_once(f"Dropped {name!r}: it is a {type(value).__name__}, not a number, a text or a media type.")

    def _move_to(self, step: int) -> None:
        if self._joined is not None:
            self._commit()
        self._step = step

    def _drop(self, names: list[str], step: int) -> None:
        self._run.log({})
        if names:
            warn_once(
                f"Dropped {names[0]!r} and the rest of its call, as W&B does, because its step is behind the run's one"
                " step counter. Log that step as a value, and name it in define_metric(step_metric=...)."
            )

    def _join(self, numbers: dict[str, float], others: dict[str, Any]) -> None:
        for name in others:
            self._numbers.pop(name, None)
        for name in numbers if self._others else ():
            self._others.pop(name, None)
        self._numbers.update(numbers)
        self._others.update(others)

    def _commit(self) -> None:
        numbers, others, step, results = self._numbers, self._others, self._step, self.results
        self._numbers, self._others, self._joined, self._step = {}, {}, None, step + 1
        if results.has_axes:
            numbers.update(results.missing_axes(numbers, others))
        results.note(numbers, others)
        self._committed = step, time.time()
        if self._written:
            numbers, others = self._unwritten(numbers), self._unwritten(others)
            self._written = {}
        if others:
            self._write(numbers, others, step)
        else:
            self._run.log(numbers, step)

    def _unwritten(self, values: dict[str, Any]) -> dict[str, Any]:
        written = self._written
        return {k: v for k, v in values.items() if k not in written or not (written[k] is v or written[k] == v)}

    def _write(self, numbers: dict[str, float], others: dict[str, Any], step: int | None) -> None:
        self._run.log(numbers, step)
        for name, value in others.items():
            if isinstance(value, Media):
                value.write(self._run, name, step)
            elif value is not None:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                self._texts.add(name, text, step, at_once=self.is_copy or self._is_closed)

    def settle(self, quiet_for: float = 0) -> None:
        """Record the summary, and the open row if it has been quiet for so long. The row stays open."""
        with self.lock:
            if self._joined is not None and time.monotonic() - self._joined >= quiet_for:
                numbers, others = self._unwritten(self._numbers), self._unwritten(self._others)
                if numbers or others:
                    self._written |= numbers | others
                    self._write(numbers, others, self._step)
            self._texts.write(only_if_due=quiet_for > 0)
            self.results.send(self._run)

    def close(self) -> None:
        with self.lock:
            if self._joined is not None:
                self._commit()
            self._texts.write()
            self.results.send(self._run)
            self._floor, self._is_closed, self._is_steady = self._floor or 0, True, False

    def disown(self) -> None:
        """Another process has the counter. After a fork, the lock may be held by a thread that this one lacks."""
        self.is_copy, self.lock, self._floor = True, threading.RLock(), self._floor or 0
        self._texts, self._is_steady = Texts(self._run), False

    def summary_keys(self) -> list[str]:
        with self.lock:
            self.floor()
            return [*self.results.keys(), *self._clock()]

    def summary_value(self, key: str) -> Any:
        with self.lock:
            self.floor()
            return clock[key] if key in (clock := self._clock()) else self.results.get(key)

    def _clock(self) -> dict[str, float]:
        step, moment = self._committed
        if step >= 0:
            return {"_step": step, "_timestamp": moment, "_runtime": moment - self._started}
        return {"_step": self._floor - 1} if self._floor else {}

    def set_summary(self, key: str, value: Any) -> None:
        if self._is_closed:
            raise epochal.UsageError(f"Run {self._run.id} has been finished, so its summary cannot take {key!r}.")
        is_media = isinstance(value, Media) or hasattr(value, "itertuples")
        with self.lock:
            if is_media or (isinstance(value, list) and value and isinstance(value[0], Media)):
                self._write({}, {key: loggable(value)}, None if self.is_copy else self.step)
                return
            is_scalar = getattr(value, "shape", None) == (1,)
            self.results.state(key, plain(value[0] if is_scalar else value))
            if self.is_copy:
                self.results.send(self._run)

    def remove_summary(self, key: str) -> None:
        with self.lock:
            self.floor()
            self.results.state(key)


def _whole(step: Any) -> int:
    return int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
