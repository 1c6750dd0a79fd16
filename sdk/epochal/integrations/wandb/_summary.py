"""W&B's summary: the last value of each key, unless `define_metric` or the script says otherwise."""

import copy
import json
import math
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import epochal
from epochal.integrations.wandb._media import Media
from epochal.integrations.wandb._values import NUMBERS

Path = tuple[str, ...]
STATISTICS = ("min", "max", "mean", "first", "last")
_ABSENT: Any = object()
_MOST_WAITING = 2**15
_LONGEST_SHOWN = 1024
"""A logged text or list with more characters stays out of the stored summary, which tables of runs load."""


@dataclass
class Metric:
    """What `define_metric` has said of a name or a pattern."""

    name: str
    step_metric: str | None = None
    step_sync: bool = False
    summary: tuple[str, ...] = ()
    hidden: bool = False


class Entry:
    """One logged name."""

    __slots__ = ("count", "first", "last", "max", "min", "path", "total", "value")

    def __init__(self, path: Path) -> None:
        self.path = path
        self.value: Any = _ABSENT
        self.first: float | None = None
        self.last: float = 0
        self.min, self.max, self.total, self.count = math.inf, -math.inf, 0.0, 0

    def shown(self, metric: Metric | None) -> Any:
        if isinstance(self.value, Media):
            return {"_type": self.value.kind}
        if type(self.value) not in NUMBERS or not (metric and metric.summary):
            return self.value
        if "none" in metric.summary:
            return _ABSENT
        low, high = (self.min, self.max) if self.min <= self.max else (math.nan, math.nan)
        mean = self.total / self.count if self.count else self.last
        known = {"min": low, "max": high, "mean": mean, "first": self.first, "last": self.last}
        return {name: known[name] for name in metric.summary}


class Results:
    """The summary as this process knows it. The server works out that of numbers, so only the rest is sent."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}
        """Of the names that stand for a key in a nested dict."""
        self._entries: dict[str, Entry] = {}
        self._names: tuple[str, ...] = ()
        self._waiting: list[float] = []
        """The values of the latest rows, which all have those names."""
        self.has_axes = False
        self._metrics: dict[str, Metric] = {}
        self._patterns: dict[str, Metric] = {}
        self._by_key: dict[str, dict[str, Entry]] = {}
        self._stated: dict[str, Any] = {}
        self._with_text: set[str] = set()
        self._sent: dict[str, str] = {}

    def define(self, new: Metric, overwrite: bool) -> Metric:
        known = self._patterns if new.name.endswith("*") else self._metrics
        if (old := known.get(new.name)) and not overwrite:
            summary = tuple(dict.fromkeys(old.summary + new.summary))
            axis, syncs = new.step_metric or old.step_metric, new.step_sync or old.step_sync
            new = Metric(new.name, axis, syncs, summary, new.hidden or old.hidden)
        known[new.name] = new
        if new.step_metric:
            self._metrics.setdefault(new.step_metric, Metric(new.step_metric))
            self.has_axes = True
        return new

    def metric(self, name: str) -> Metric | None:
        """A name keeps the pattern that it first matched. Of several, that is the longest."""
        if (found := self._metrics.get(name)) is None and self._patterns:
            matching = [pattern for pattern in self._patterns if name.startswith(pattern[:-1])]
            if matching:
                found = self._metrics[name] = replace(self._patterns[max(matching, key=len)], name=name)
        return found

    def missing_axes(self, numbers: Mapping[str, float], others: Mapping[str, Any]) -> dict[str, float]:
        """The latest value of each step metric that a row needs and does not have."""
        missing = {}
        for name in (*numbers, *others):
            metric = self._metrics.get(name) or self.metric(name)
            if metric and metric.step_sync and (axis := metric.step_metric) and axis not in numbers:
                if self._waiting and axis in self._names:
                    missing[axis] = self._waiting[self._names.index(axis) - len(self._names)]
                else:
                    missing[axis] = entry.last if (entry := self._entries.get(axis)) else 0
        return {axis: value for axis, value in missing.items() if axis not in others}

    def note_numbers(self, numbers: dict[str, float]) -> None:
        """Rows wait, since many at once cost less."""
        if (names := tuple(numbers)) != self._names or len(self._waiting) > _MOST_WAITING:
            self._fold()
            self._names = names
        self._waiting += numbers.values()

    def note(self, numbers: dict[str, float], others: Mapping[str, Any]) -> None:
        self.note_numbers(numbers)
        if others:
            self._fold()
        for name, other in others.items():
            entry = self._entries.get(name) or self._add(name, None)
            entry.value = Media.named(other.kind) if isinstance(other, Media) else other
            if not isinstance(other, Media):
                self._with_text.add(entry.path[0])

    def _fold(self) -> None:
        cells, self._waiting, width = self._waiting, [], len(self._names)
        if not cells:
            return
        columns = zip(self._names, cells[:width], cells[-width:], *_statistics(cells, width), strict=True)
        for name, first, last, low, high, total in columns:
            entry = self._entries.get(name) or self._add(name, first)
            entry.value = entry.last = last
            entry.min, entry.max = min(entry.min, low), max(entry.max, high)
            with suppress(OverflowError):  # No float holds this integer, so the SDK drops it by name.
                entry.total, entry.count = entry.total + total, entry.count + len(cells) // width

    def _add(self, name: str, first: float | None) -> Entry:
        entry = self._entries[name] = Entry(self.paths.get(name, (name,)))
        entry.first = first
        siblings = self._by_key.setdefault(entry.path[0], {})
        for depth in range(1, len(entry.path)):  # A dict takes the place of a value.
            if outer := siblings.get(".".join(entry.path[:depth])):
                outer.value = _ABSENT
        siblings[name] = entry
        return entry

    def inherit(self, run: "epochal.RunHandle") -> None:
        """Go on from what a resumed run has."""
        self._fold()
        results = run.results
        ruled = {name: rule["summary"] for name, rule in run.series_definitions.items() if rule["summary"]}
        for name, series in run.summary.items():
            if name.startswith("system/") or name in self._entries:
                continue
            rule = ruled.get(name) or next((ruled[p] for p in ruled if p[-1] == "*" and name.startswith(p[:-1])), None)
            result = results.pop(name) if rule and type(results.get(name)) is float else None
            entry = self._add(name, result if rule == "first" else None)
            entry.last, entry.min, entry.max = series["last"], series["min"], series["max"]
            entry.value = _ABSENT if name in results or name in self._stated else entry.last
            if rule == "mean" and result is not None:
                entry.count, entry.total = series["count"], result * series["count"]
        for key, value in results.items():
            self._stated.setdefault(key, value)
            self._sent.setdefault(key, json.dumps(value))

    def keys(self) -> list[str]:
        self._fold()
        return [key for key in {**self._by_key, **self._stated} if self._view(key) is not _ABSENT]

    def get(self, key: str) -> Any:
        if (value := self._view(key)) is _ABSENT:
            raise KeyError(key)
        return value

    def _view(self, key: str) -> Any:
        self._fold()
        root = {key: copy.deepcopy(self._stated[key])} if key in self._stated else {}
        for name, entry in sorted(self._by_key.get(key, {}).items(), key=lambda item: -len(item[1].path)):
            if entry.value is not _ABSENT and (shown := entry.shown(self.metric(name))) is not _ABSENT:
                node = root
                for part in entry.path[:-1]:
                    if not isinstance(node.get(part), dict):
                        node[part] = {}
                    node = node[part]
                node[entry.path[-1]] = shown
        return root.get(key, _ABSENT)

    def state(self, key: str, value: Any = _ABSENT) -> None:
        """It holds until the key is logged again. Without a value, the key is removed."""
        self._fold()
        for entry in self._by_key.get(key, {}).values():
            entry.value = _ABSENT
        self._stated[key] = value
        if value is _ABSENT:
            del self._stated[key]

    def send(self, run: "epochal.Writer") -> None:
        """Record what has changed."""
        self._fold()
        wanted = {}
        for key in [*self._stated, *self._with_text]:
            own = self._by_key.get(key, {}).get(key)
            if own and own.value is not _ABSENT:
                self._stated.pop(key, None)
                if type(own.value) in NUMBERS or isinstance(own.value, Media):
                    continue
            if (value := self._view(key)) is not _ABSENT:
                text = json.dumps(value)
                if key in self._stated or len(text) <= _LONGEST_SHOWN:
                    wanted[key] = text
        sent, self._sent = self._sent, wanted
        if gone := sent.keys() - wanted.keys():
            run.remove_summary(*gone)
        if changed := {key: json.loads(text) for key, text in wanted.items() if sent.get(key) != text}:
            run.set_summary(changed)


def _statistics(cells: list[float], width: int) -> tuple[Iterable[float], ...]:
    """The least, the greatest and the sum of each column."""
    if len(cells) == width:
        return (cells,) * 3
    try:
        packed = struct.pack(f"{len(cells)}d", *cells)
    except (OverflowError, struct.error):
        packed = struct.pack(
            f"{len(cells)}d", *(cell if abs(cell) <= sys.float_info.max else math.nan for cell in cells)
        )
    table = np.frombuffer(packed).reshape(-1, width).T.copy()
    with np.errstate(all="ignore"):
        return tuple(fold.reduce(table, axis=1).tolist() for fold in (np.fmin, np.fmax, np.add))


class Summary(MutableMapping[str, Any]):
    """`run.summary`, or a dict inside it. Its keys are attributes too."""

    def __init__(
        self,
        keys: Callable[[], list[str]],
        get: Callable[[str], Any],
        put: Callable[[str, Any], None],
        remove: Callable[[str], None],
    ) -> None:
        vars(self).update(_keys=keys, _get=get, _put=put, _remove=remove)

    def __getitem__(self, key: str) -> Any:
        value = self._get(key)
        if not isinstance(value, dict):
            return value

        def put(inner: str, item: Any) -> None:
            self._put(key, {**self._get(key), inner: item})

        def remove(inner: str) -> None:
            self._put(key, {name: item for name, item in self._get(key).items() if name != inner})

        return Summary(lambda: list(self._get(key)), lambda inner: self._get(key)[inner], put, remove)

    def get(self, key: str, default: Any = None) -> Any:
        return self._get(key) if key in self else default

    def __setitem__(self, key: str, value: Any) -> None:
        self._put(str(key), value)

    def __delitem__(self, key: str) -> None:
        self._remove(key)

    def __iter__(self) -> Iterator[str]:
        yield from self._keys()

    def __len__(self) -> int:
        return len(self._keys())

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"The summary has no key {key!r}.") from None

    __setattr__ = __setitem__
    __delattr__ = __delitem__

    def _as_dict(self) -> dict[str, Any]:
        return {key: self._get(key) for key in self}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._as_dict(),)

    def __repr__(self) -> str:
        return repr(self._as_dict())
