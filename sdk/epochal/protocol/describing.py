"""Wire models for what a script says about its run besides points: summary values, definitions, labels and alerts."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from epochal.protocol import limits
from epochal.protocol.base import AttemptNumber, Identifier, Label, MetricName, Moment, Request, Text, check_config
from epochal.protocol.definitions import DefineSeries
from epochal.protocol.runs import EditRun
from epochal.protocol.settings import leaves

Level = Literal["info", "warning", "error"]
SUMMARY_LIMIT = f"a summary holds at most {limits.SUMMARY_VALUES:,} values and {limits.SUMMARY_BYTES // limits.KIB} KiB"
DEFINITIONS_LIMIT = f"a run has at most {limits.DEFINITIONS:,} definitions, of which {limits.DEFINED_GLOBS} with a *"


class Room:
    """Counts a summary's values and bytes, key by key."""

    def __init__(self) -> None:
        self._sizes: dict[str, tuple[int, int]] = {}
        self._values = self._bytes = 0

    def take(self, key: str, value: Any) -> bool:
        """Whether it fits in place of what the key had. If not, nothing changes."""
        values = sum(1 for _ in leaves({key: value}))
        size = len(json.dumps({key: value}, ensure_ascii=False, separators=(",", ":")).encode())
        had = self._sizes.get(key, (0, 0))
        totals = self._values + values - had[0], self._bytes + size - had[1]
        if totals[0] > limits.SUMMARY_VALUES or totals[1] > limits.SUMMARY_BYTES:
            return False
        self._sizes[key], (self._values, self._bytes) = (values, size), totals
        return True

    def free(self, key: str) -> None:
        values, size = self._sizes.pop(key, (0, 0))
        self._values, self._bytes = self._values - values, self._bytes - size


def has_room(definitions: dict[str, Any], name: str) -> bool:
    if name in definitions:
        return True
    is_glob_too_many = "*" in name and sum("*" in known for known in definitions) >= limits.DEFINED_GLOBS
    return len(definitions) < limits.DEFINITIONS and not is_glob_too_many


def check_summary(summary: dict[str, Any]) -> dict[str, Any]:
    try:
        clean, room = check_config(summary), Room()
    except ValueError:
        raise ValueError(f"{SUMMARY_LIMIT}, {limits.CONFIG_DEPTH} levels deep") from None
    if not all(room.take(key, value) for key, value in clean.items()):
        raise ValueError(SUMMARY_LIMIT)
    return clean


class DescribeRun(Request):
    attempt: AttemptNumber | None = Field(default=None, description="Leave it out to write as a side writer.")
    summary: Annotated[dict[MetricName, Any], AfterValidator(check_summary)] = Field(
        default_factory=dict, description="Each of these keys is replaced whole, and the others stay."
    )
    remove: Annotated[list[MetricName], Field(max_length=limits.SUMMARY_VALUES)] = Field(
        default_factory=list, description="Keys of the summary. They are removed first."
    )
    definitions: Annotated[dict[MetricName, DefineSeries], Field(max_length=limits.DEFINITIONS)] = Field(
        default_factory=dict, description="By a series' name, in which `*` stands for any text."
    )
    labels: EditRun | None = None


class RaiseAlert(Request):
    attempt: AttemptNumber | None = None
    key: Identifier = Field(description="Made by the sender. A run has one alert for each key.")
    title: Label
    text: Annotated[Text, Field(max_length=limits.ALERT_CHARS)] = ""
    level: Level = "info"
    count: Annotated[int, Field(ge=1, lt=2**53)] = Field(default=1, description="How many calls it stands for.")
    time: Moment | None = None
