"""Tells which stage a call of `learn` belongs to.

The first calls on a model are phases, each with its own checkpoints. Further ones are taken for a loop, and share a
stage, so that the policy bounds what they keep. A script that starts again passes over those that were done.
"""

import weakref
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import epochal
from epochal.integrations import _stages

_OWN_STAGES = 4


class Restored(NamedTuple):
    checkpoint: "epochal.Checkpoint"
    folder: Path
    facts: dict[str, Any]


@dataclass
class Calls:
    """Those that one model has had in a run."""

    model: "weakref.ref[Any]"
    count: int = 0
    stage: int = 0
    ends: list[int] = field(default_factory=list)
    """The model's timesteps after each call of this stage."""
    restored: Restored | None = None
    """It waits here until the call that saved it."""
    scratch: ExitStack = field(default_factory=ExitStack)
    refills_until: int = 0
    """After a restore without the replay buffer, the timestep at which updates go on."""

    @property
    def is_loop(self) -> bool:
        return self.count >= _OWN_STAGES

    def end(self, timesteps: int) -> None:
        self.count += 1
        self.ends.append(timesteps)


_of_runs: dict[str, Calls] = {}


def begin(run: "epochal.Run", model: Any) -> tuple[Calls, _stages.Stage]:
    """A model that was loaded again, and counts on, is the same one."""
    stage, calls = _stages.begin(run), _of_runs.get(run.id)
    goes_on = calls and (calls.model() is model or (calls.ends and calls.ends[-1] == model.num_timesteps > 0))
    if calls is None or not goes_on or stage.number > calls.stage + 1:
        calls = _of_runs[run.id] = Calls(weakref.ref(model))
    calls.model = weakref.ref(model)
    if calls.count <= _OWN_STAGES:
        calls.stage, calls.ends = stage.number, []
    return calls, stage._replace(number=calls.stage)
