"""Wire models for where the time went: a run's timeline, and the usage of many."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from epochal.protocol.base import Reply

Part = Literal["kept", "redone", "stalled", "setup", "stopping", "silent", "unknown", "queued", "idle"]
PARTS: tuple[Part, ...] = get_args(Part)
HELD = tuple(part for part in PARTS if part not in ("queued", "idle"))
"""Those during which a run holds its resources."""
Grouping = Literal["owner", "project", "worker"]


class TimeSpan(Reply):
    part: Part
    attempt: int = Field(description="The newest at that time, or 0 before the first.")
    start: datetime
    end: datetime


class TimelineEntry(Reply):
    event: int = Field(description="The number by which the whole event can be read.")
    time: datetime
    kind: str
    attempt: int
    text: str = Field(description="What happened, in words that a later release may change.")
    step: int | None = Field(description="Its place on the run's curves. An interruption's is the step resumed from.")
    notable: bool = Field(description="False for what happens to every run, such as its start.")
    has_stacks: bool
    cost: float | None = Field(description="The seconds that were lost to it, if any.")
    cost_parts: dict[str, float]


class Timeline(Reply):
    started: datetime
    ended: datetime | None
    seconds: float = Field(description="The wall time, up to now if the run has not ended.")
    goodput: float | None = Field(description="The kept share of all but `queued` and `idle`. Null before it has run.")
    parts: dict[str, float] = Field(description="In seconds. They add up to the wall time.")
    spans: list[TimeSpan]
    entries: list[TimelineEntry]


class UsageRow(Reply):
    name: str | None = Field(description="Null for the total, for runs on no worker, and for purged projects.")
    gpu_hours: float
    gpu_parts: dict[str, float]
    hours: float = Field(description="For how long the runs ran, with GPUs or without.")
    parts: dict[str, float]
    goodput: float | None = Field(description="The kept share of `gpu_hours`, or of `hours` if there are none.")


class Usage(Reply):
    since: datetime | None
    until: datetime
    by: Grouping
    items: list[UsageRow] = Field(description="The largest first.")
    total: UsageRow
