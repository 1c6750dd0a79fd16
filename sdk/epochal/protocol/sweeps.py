"""Wire models for sweeps and their trials."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from epochal.protocol.base import Count, Label, MetricName, Positive, Reply, Request, check_config, merge_config, refuse
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.jobs import SubmitJob
from epochal.protocol.policy import Mode
from epochal.protocol.settings import fill_command
from epochal.protocol.stored_secrets import Holder

MAX_TRIALS = 10_000
MAX_VALUES = 1000

Method = Literal["grid", "random", "tpe"]
SweepStatus = Literal["running", "finished", "failed", "cancelled"]
TrialStatus = Literal["queued", "running", "finished", "stopped", "failed", "cancelled", "lost", "deleted"]

_Real = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Whole = Annotated[int, Field(strict=True, gt=-(2**53), lt=2**53)]
_Trials = Annotated[int, Field(strict=True, ge=1, le=MAX_TRIALS)]
_Pair = Field(min_length=2, max_length=2)


def configure(config: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with each parameter's value, where a dot in a name nests it."""
    merged = dict(config)
    for name, value in parameters.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        merged = merge_config(merged, value)
    return merged


class Parameter(Request):
    """Exactly one of these keys. Ranges are `[low, high]`, and include both."""

    values: Annotated[list[Any], Field(min_length=1)] | None = None
    uniform: Annotated[list[_Real], _Pair] | None = None
    log_uniform: Annotated[list[_Real], _Pair] | None = None
    integers: Annotated[list[_Whole], _Pair] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = [kind for kind, value in self if value is not None]
        if len(given) != 1:
            raise ValueError("give exactly one of values, uniform, log_uniform and integers")
        if self.values:
            self.values = check_config({"values": self.values})["values"]
            spelled = [json.dumps(value, sort_keys=True) for value in self.values or ()]
            if len(spelled) <= MAX_VALUES and (twice := [s for s in spelled if spelled.count(s) > 1]):
                refuse(f"{twice[0][:100]} is there twice. Remove one", "values")
            return self
        low, high = getattr(self, given[0])
        if low > high or not math.isfinite(high - low):
            refuse(f"write the range as [low, high], with a finite width, not [{low}, {high}]", given[0])
        if self.log_uniform and low <= 0:
            refuse(f"both ends must be above 0, and {low} is not. Raise it, or use uniform", given[0])
        return self

    @property
    def choices(self) -> Sequence[Any] | None:
        """All its values, unless it is continuous."""
        return range(self.integers[0], self.integers[1] + 1) if self.integers else self.values

    def at(self, share: float) -> Any:
        """The value that `share` of the way through it has, from 0 to 1."""
        if choices := self.choices:
            return choices[min(int(share * len(choices)), len(choices) - 1)]
        low, high = self.uniform or self.log_uniform or []
        if share in (0, 1):
            return high if share else low
        if self.uniform:
            return min(low + share * (high - low), high)
        return min(max(math.exp((1 - share) * math.log(low) + share * math.log(high)), low), high)


class Halving(Request):
    min_step: Positive = Field(description="The first rung. Each next one is `factor` times as far.")
    factor: Annotated[int, Field(strict=True, ge=2, le=100)] = Field(
        default=3, description="One trial in this many goes on past each rung."
    )
    max_step: Positive | None = Field(default=None, description="There is no rung at this step or past it.")

    @model_validator(mode="after")
    def _has_a_rung(self) -> Self:
        if self.max_step is not None and self.max_step <= self.min_step:
            refuse(f"it must be above min_step, {self.min_step}, or there is no rung", "max_step")
        return self


class StartSweep(SubmitJob):
    """A job, and how to vary its config."""

    metric: MetricName
    mode: Mode
    method: Method
    parameters: Annotated[dict[Label, Parameter], Field(min_length=1, max_length=100)] = Field(
        description="By config key. Dots nest, and a plain list stands for `values`."
    )
    trials: _Trials | None = Field(default=None, description="A grid has by default one for each combination.")
    parallel: Annotated[int, Field(strict=True, ge=1, le=1000)] = Field(
        default=4, description="At most this many trials are queued or running."
    )
    seed: Count = Field(default=0, description="Seeds the choice of parameters, not the training.")
    halving: Halving | None = None

    @field_validator("parameters", mode="before")
    @classmethod
    def _spell_out_lists(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            if not isinstance(value, dict | list | Parameter):
                refuse("give a list of values or a range. A setting that does not vary goes under config", str(name))
        return {name: v if isinstance(v, dict | Parameter) else {"values": v} for name, v in given.items()}

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        """In place of a job's check, because the command may name parameters."""
        if (self.recipe is None) == (self.command is None):
            refuse("give either recipe or command, and not both", "command" if self.command else "recipe")
        self._check_parameters()
        for name, value in self.probes():
            try:
                config = check_config(self.probe_config(name, value))
            except ValueError as error:
                refuse(str(error), "parameters", name)
            try:
                fill_command(self.command or (), config)
            except ValueError as error:
                refuse(str(error), "command")
        return self

    def _check_parameters(self) -> None:
        for name, parameter in self.parameters.items():
            if not all(name.split(".")):
                refuse("a dot needs a key on each side, as in optimizer.lr", "parameters", name)
            if outer := next((other for other in self.parameters if name.startswith(f"{other}.")), None):
                refuse(f"it lies inside {outer!r}, which is a parameter too. Keep one of them", "parameters", name)
            if self.method == "grid" and parameter.choices is None:
                refuse("a grid takes values or integers. List the values, or use random or tpe", "parameters", name)
        if sum(len(parameter.values or ()) for parameter in self.parameters.values()) > MAX_VALUES:
            refuse(f"they list at most {MAX_VALUES} values in all. Use a range", "parameters")
        if self.trials is None and self.method != "grid":
            refuse(f"say how many trials {self.method} should make", "trials")
        if self.total > MAX_TRIALS:
            refuse(f"the grid has over {MAX_TRIALS} combinations. Make it smaller, or use random", "parameters")

    @property
    def total(self) -> int:
        if self.method != "grid":
            return self.trials or 0
        size = math.prod(len(parameter.choices or ()) for parameter in self.parameters.values())
        return min(size, self.trials or size)

    def probes(self) -> list[tuple[str, Any]]:
        """What to check before any trial: each listed value, and of a range both ends and a point between."""
        return [
            (name, value)
            for name, parameter in self.parameters.items()
            for value in parameter.values or map(parameter.at, (0, 1, 1 / math.pi))
        ]

    def probe_config(self, name: str, value: Any) -> dict[str, Any]:
        first = {key: parameter.at(0) for key, parameter in self.parameters.items()}
        return configure(self.config, first | {name: value})


class Trial(Reply):
    number: int = Field(description="From 1.")
    run: str | None = Field(description="Null if the job was refused, or the run has been deleted.")
    name: str
    color: int | None
    status: TrialStatus = Field(description="The run's, or `stopped` by halving, or `deleted`.")
    parameters: dict[str, Any]
    score: float | None = Field(description="The best finite value that it has logged for the sweep's metric.")
    reason: str | None = Field(description="Why it waits, was stopped, failed or has no score.")


class SweepSummary(Reply):
    id: str
    project: str
    name: str
    owner: str
    status: SweepStatus = Field(description="`failed` when it ended with no trial that has a score.")
    cancel_requested: bool
    metric: str
    mode: Mode
    method: Method
    total: int = Field(description="How many trials it is to make.")
    counts: dict[str, int] = Field(description="How many of its trials have each status.")
    score: float | None = Field(description="The best of its trials' scores.")
    created: datetime
    ended: datetime | None


class Sweep(SweepSummary):
    recipe: str | None
    command: list[str] | None
    config: dict[str, Any]
    secrets: list[str] = Field(description="Their names. The values are never given back.")
    stored_secrets: dict[str, Holder] = Field(default_factory=dict, description="Which of them are stored, and whose.")
    parameters: dict[str, dict[str, list[Any]]]
    parallel: int
    seed: int
    halving: dict[str, int] | None
    filter: str = Field(description="Matches its runs in the project.")
    best: Checkpoint | None = Field(description="The best kept checkpoint of its trials, so far.")
    warnings: list[str]
    trials: list[Trial]
