"""What a job needs and what a worker offers, as placement sees them. Pure."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple


class Needs(NamedTuple):
    queue: str
    project: str
    recipe: str | None
    gpus: float
    nodes: int = 1
    is_recent: bool = False
    """It has an option that an outdated worker would ignore."""


class Queued(NamedTuple):
    """Sorts in the queue's order."""

    rank: int
    """The priority, negated."""
    pk: int
    needs: Needs
    since: float
    attempt: int = 0
    longest: float = math.inf
    """Its timeout and its grace."""


class Running(NamedTuple):
    until: float
    """When its timeout and its grace are over."""
    gpus: float
    slots: float


@dataclass(frozen=True)
class Offer:
    id: str
    name: str
    queues: Collection[str]
    gpus: int
    free_gpus: int
    free_slots: float
    free_share: float = 0
    """The most that is left of one of the GPUs that jobs share."""
    running: Sequence[Running] = ()
    occupied: Sequence[int] = ()
    slices: Collection[int] = ()
    """Those of its GPUs that serve only jobs of one."""
    recipes: Collection[str] = ()
    projects: Collection[str] | None = None
    scheduler: str | None = None
    """With one, it takes jobs of any size, and the scheduler finds their GPUs and nodes."""
    online: bool = True
    draining: bool = False
    paused: str | None = None
    revision: int = 0
    is_outdated: bool = False
    """It would run a node as if it were the whole job, prepare no inputs or packages, and cannot share a GPU."""

    def understands(self, needs: Needs) -> bool:
        return not self.is_outdated or (needs.nodes == 1 and needs.gpus % 1 == 0 and not needs.is_recent)

    def sees(self, needs: Needs) -> bool:
        return self.projects is None or needs.project in self.projects

    def has_free(self, needs: Needs) -> bool:
        return bool(self.scheduler) or needs.gpus <= max(self.free_gpus, self.free_share)

    def has_room(self, needs: Needs) -> bool:
        return self.has_free(needs) and self.free_slots > 0

    def could_free(self, needs: Needs) -> bool:
        """Whether the job fits once the worker's own jobs have ended. Other processes may never end."""
        return bool(self.scheduler) or needs.gpus <= self.most_for(needs, self.occupied)

    def most_for(self, needs: Needs, without: Collection[int] = ()) -> int:
        if needs.nodes > 1 and self.slices:
            return 0
        return max(self.gpus - len({*without, *self.slices}), min(1, self.gpus - len(without)))

    def after_starting(self, needs: Needs) -> "Offer":
        gpus = 0 if needs.gpus <= self.free_share else math.ceil(needs.gpus)
        return replace(self, free_gpus=self.free_gpus - gpus, free_slots=self.free_slots - 1, free_share=0)

    def room_by(self, needs: Needs) -> float:
        """By when its jobs' timeouts make room. Shares are taken to lie on one GPU, which the last of them frees."""
        gpus, slots = float(self.free_gpus), self.free_slots
        until = -math.inf
        for job in sorted(self.running):
            if gpus >= needs.gpus and slots > 0:
                break
            until, gpus, slots = job.until, gpus + job.gpus, slots + job.slots
        return until
