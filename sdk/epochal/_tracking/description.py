"""Summary values, definitions and labels on their way to the spool. A loop's many calls make one record a tick."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from epochal import _config, _masking
from epochal._errors import UsageError
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._state import modules
from epochal.protocol import limits
from epochal.protocol.base import check_metric_name, describe_errors
from epochal.protocol.definitions import DefineSeries
from epochal.protocol.describing import DEFINITIONS_LIMIT, SUMMARY_LIMIT, DescribeRun, Room, check_summary, has_room
from epochal.protocol.runs import EditRun
from epochal.protocol.secrets import in_config, mask_config

Drop = Callable[[str, str], None]


@contextmanager
def dropping(drop: Drop, what: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        drop(what, describe_errors(error.errors()).rstrip("."))
    except (ValueError, UsageError) as error:
        drop(what, str(error).removeprefix("config: ").rstrip("."))


class Description:
    def __init__(self, recorder: Recorder, drop: Drop) -> None:
        self._recorder, self._drop = recorder, drop
        self._lock = threading.RLock()
        self._room = Room()
        self._defined: dict[str, None] = {}
        self._summary: dict[str, Any] = {}
        self._removed: dict[str, None] = {}
        self._definitions: dict[str, DefineSeries] = {}

    def set_summary(self, values: Mapping[Any, Any]) -> None:
        if not isinstance(values, Mapping):
            self._drop("the summary", f"set_summary takes a dict, not a {type(values).__name__}")
            return
        for name, given in values.items():
            with dropping(self._drop, f"the summary value {str(name)[:100]!r}"):
                key = check_metric_name(str(name))
                value = _for_the_record(key, given)
                with self._lock:
                    if not self._room.take(key, value):
                        raise ValueError(SUMMARY_LIMIT)
                    self._summary[key] = value

    def remove_summary(self, keys: Iterable[str]) -> None:
        for name in keys:
            with dropping(self._drop, f"the removal of {str(name)[:100]!r}"), self._lock:
                key = check_metric_name(str(name))
                self._room.free(key)
                self._summary.pop(key, None)
                self._removed[key] = None
            if len(self._removed) >= limits.SUMMARY_VALUES:
                self.record()

    def define(self, name: str, fields: Mapping[str, Any]) -> None:
        with dropping(self._drop, f"the definition of {str(name)[:100]!r}"), self._lock:
            key, definition = check_metric_name(str(name)), DefineSeries(**fields)
            if not has_room(self._defined, key):
                raise ValueError(DEFINITIONS_LIMIT)
            self._definitions.pop(key, None)
            self._defined[key], self._definitions[key] = None, definition

    def label(self, labels: Mapping[str, Any]) -> None:
        checked: dict[str, Any] = {}
        for field, given in labels.items():
            with dropping(self._drop, f"the run's {field}"):
                value = _config.plain(given)
                value = _masking.mask(value) if field == "notes" and isinstance(value, str) else value
                value = None if (field, value) == ("group", "") else value
                checked |= EditRun.model_validate({field: value}).model_dump(exclude_unset=True)
        if checked:
            self._recorder.record_at_once(Kind.DESCRIPTION, DescribeRun(labels=EditRun(**checked)))

    def record(self) -> None:
        with self._lock:
            if self._summary or self._removed or self._definitions:
                described = DescribeRun(summary=self._summary, remove=[*self._removed], definitions=self._definitions)
                self._recorder.record_at_once(Kind.DESCRIPTION, described)
                self._summary, self._removed, self._definitions = {}, {}, {}


def _for_the_record(key: str, given: Any) -> Any:
    size = given.numel() if modules.is_tensor(given) else getattr(given, "size", 0)
    if isinstance(size, int) and size > limits.SUMMARY_BYTES:  # Before it is turned into a list.
        raise ValueError(SUMMARY_LIMIT)
    value = check_summary({key: _config.plain(given)})[key]
    _masking.known.update(_masking.recognised(in_config(value, key)))
    return _masked(mask_config(value, key))


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return _masking.mask(value) if isinstance(value, str) else value
