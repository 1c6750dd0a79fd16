"""Wire models for ranking runs by their best checkpoints."""

from typing import Annotated

from pydantic import Field

from epochal.protocol.base import MetricName, Reply
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.policy import Mode
from epochal.protocol.runs import Status
from epochal.protocol.tables import RunSelection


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
