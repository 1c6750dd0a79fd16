"""Wire models for looking at many runs at once: the run table, its columns and the leaderboard."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from epochal.protocol.base import Identifier, MetricName, Reply, Request, Text
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.definitions import Definition
from epochal.protocol.policy import Mode
from epochal.protocol.runs import Status, Summary, Trailing


class RunSelection(Request):
    filter: str | None = None
    runs: Annotated[list[Identifier], Field(max_length=1000)] | None = Field(default=None, description="Only these.")


class TableQuery(RunSelection):
    sort: str | None = None
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=1000)] = 100
    config: Annotated[list[str], Field(max_length=5000)] = Field(
        default_factory=list, description="The keys to give, with nested ones joined by dots."
    )
    metrics: Annotated[list[MetricName], Field(max_length=500)] = Field(default_factory=list)
    results: Annotated[list[str], Field(max_length=5000)] = Field(default_factory=list, description="As `config`.")


class TableRow(Reply):
    id: str
    name: str
    color: int
    owner: str
    status: Status
    cancel_requested: bool
    is_job: bool
    attempt: int
    group: str | None
    tags: list[str]
    created: datetime
    duration: float
    revision: int = Field(description="Grows when its curves may have changed.")
    config: dict[str, Any] = Field(description="Those of the keys asked for that it has.")
    summary: dict[str, Summary]
    results: dict[str, Any] = Field(default_factory=dict)


class Table(Trailing):
    total: int = Field(description="How many runs match.")
    rows: list[TableRow]


class GroupQuery(RunSelection):
    by: Literal["seed", "group", "config"] = Field(description="`seed` joins runs that differ only in seeds.")
    keys: Annotated[list[Text], Field(max_length=100)] = Field(default_factory=list, description="For `config`.")
    sort: str | None = Field(default=None, description="A group stands where its first run does.")
    limit: Annotated[int, Field(ge=1, le=100)] = 10


class RunGroup(Reply):
    key: str
    config: dict[str, Any] = Field(description="Its values of the keys that tell the groups apart.")
    rows: list[TableRow]


class Groups(Trailing):
    total: int = Field(description="How many groups the matching runs form.")
    runs: int
    keys: list[str] = Field(description="Up to 20 keys that tell the groups apart.")
    ignored: list[str] = Field(description="By `seed`: the keys besides seeds that differ within these groups.")
    groups: list[RunGroup] = Field(description="The first ones, each whole, as far as they fit in 500 runs.")


class ConfigField(Reply):
    key: str
    differs: bool = Field(description="Whether the runs that have a config disagree on it.")
    incidental: bool = Field(description="A seed, or what only names the run or says where it writes.")
    values: list[Any] = Field(description="Up to ten of the short values that it has.")


class RankedMetric(Reply):
    metric: str
    mode: Mode


class Fields(Reply):
    config: list[ConfigField]
    metrics: list[str]
    results: list[str] = Field(default_factory=list, description="The keys of summary values, joined by dots.")
    definitions: dict[str, Definition] = Field(
        default_factory=dict, description="For each metric that has one. A newer run's replaces an older one's."
    )
    modes: dict[str, Mode] = Field(description="Which end is best, for the metrics whose policies or names tell.")
    ranked: list[RankedMetric] = Field(description="What the runs' policies rank checkpoints by.")
    tags: list[str]
    runs: int = Field(description="How many runs were looked at: the newest 500 at most, and fewer if they are wide.")


class LeaderboardQuery(RunSelection):
    metric: MetricName
    mode: Mode
    limit: Annotated[int, Field(ge=0, le=1000)] = 100


class LeaderboardRow(Reply):
    id: str
    name: str
    color: int
    status: Status
    cancel_requested: bool
    score: float
    checkpoint: Checkpoint = Field(description="What the run's selector `best` gives for this metric and mode.")


class Leaderboard(Reply):
    total: int = Field(description="How many runs match.")
    ranked: int = Field(description="How many were found to keep a checkpoint with a finite score.")
    skipped: int = Field(description="How many were not looked at, being older than 1,000 others with checkpoints.")
    rows: list[LeaderboardRow] = Field(description="The best first. The older run wins a tie.")
