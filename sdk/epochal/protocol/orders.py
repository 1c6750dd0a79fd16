"""What the server tells a live attempt in its replies, and the events that an attempt reports itself."""

import json
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, model_validator
from typing_extensions import Self

from epochal.protocol import limits
from epochal.protocol.base import Identifier, Moment, Reply, Request
from epochal.protocol.stacks import Stall

StopCause = Literal["preempted", "diverged", "stalled"]
"""Reasons to stop that are no cancel. Each becomes the attempt's cause."""
STOP_CAUSES: tuple[StopCause, ...] = get_args(StopCause)
Ask = Literal["save", "stacks"]
ReportedKind = Literal["working", "stalled", "progressing"]


class Asked(Reply):
    """How often the attempt has been asked for each. It answers once whenever a number has grown."""

    save: int = 0
    stacks: int = 0


def _check_details(details: dict[str, Any]) -> dict[str, Any]:
    if taken := sorted({"time", "kind", "attempt"} & details.keys()):
        raise ValueError(f"{taken[0]} is a field of every event")
    if len(json.dumps(details, allow_nan=False)) > limits.MIB:
        raise ValueError("they take more than 1 MiB")
    return details


class ReportEvent(Request):
    key: Identifier = Field(description="Made by the sender. An attempt has one event for each key.")
    kind: ReportedKind
    time: Moment
    details: Annotated[dict[str, Any], AfterValidator(_check_details)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _describes_a_stall(self) -> Self:
        if self.kind == "stalled":
            Stall.model_validate(self.details)
        return self
