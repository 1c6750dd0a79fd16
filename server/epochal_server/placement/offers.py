"""What a job needs and what a worker offers, as placement sees them. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from epochal.protocol.jobs import share_left


class Needs(NamedTuple):
    queue: str
    project: str
    recipe: str | None
    gpus: float
    nodes: int = 1
    is_recent: bool = False
    """It has an option that an outdated worker would ignore."""

    owner: str = ""
    preemptible: bool = False


class Queued(NamedTuple):
    rank: int
    """The priority, negated."""
    pk: int
    needs: Needs
    since: float
    attempt: int = 0
    longest: float = math.inf
    """Its timeout and its grace."""
    promised: tuple[str, ...] = ()
    """The workers on which jobs have been told to yield to it."""
    blamed: tuple[str, ...] = ()
    """The workers on which it has failed, the latest last."""
    blamed_at: float = 0
    has_yielded: bool = False
    turn: int = 0
    """How many of the owners who wait hold less than its own."""

    @property
    def place(self) -> tuple[int, int, int]:
        """Sorts in the queue's order."""
        return self.rank, self.turn, self.pk


class Running(NamedTuple):
    """A job's part on one worker."""

    until: float
    """When its timeout and its grace are over."""
    gpus: float
    slots: float
    gpu: int = -1
    """Which GPU it has a share of. Below 0, the worker has not said."""
    pk: int = 0
    attempt: int = 0
    rank: int = 0
    owner: str = ""
    nodes: int = 1
    started: float = 0
    preemptible: bool = False
    fills_for: int | None = None
    """The job whose reserved room it has."""
    is_leaving: bool = False

    def yields_to(self, job: Queued) -> bool:
        return self.preemptible and (job.rank < self.rank or (job.rank == self.rank and job.pk == self.fills_for))


def _shares(jobs: Iterable[Running]) -> dict[int, float]:
    """What is left of each GPU that the jobs share."""
    used: dict[int, float] = defaultdict(float)
    for job in jobs:
        if 0 < job.gpus < 1:
            used[job.gpu] += job.gpus
    return {gpu: share_left(amount) for gpu, amount in used.items()}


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
    set_aside: str | None = None
    splits_slots: bool = False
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

    def slots_for(self, gpus: float) -> float:
        return gpus if self.splits_slots and 0 < gpus < 1 else 1

    def after_starting(self, needs: Needs) -> "Offer":
        return self.adding(Running(math.inf, needs.gpus, self.slots_for(needs.gpus)))

    def adding(self, job: Running) -> "Offer":
        """A share goes to the fullest GPU that it fits, as the worker would put it."""
        gpus, share = math.ceil(job.gpus), self.free_share
        if 0 < job.gpus < 1:
            left = _shares(self.running)
            fitting = [gpu for gpu in left if left[gpu] >= job.gpus]
            job = job._replace(gpu=min(fitting, key=left.__getitem__, default=min([0, *left]) - 1))
            gpus, share = int(not fitting), max(_shares([*self.running, job]).values())
        gpus, slots = max(0, self.free_gpus - gpus), round(self.free_slots - job.slots, 6)
        return replace(self, free_gpus=gpus, free_share=share, free_slots=slots, running=[*self.running, job])

    def without(self, ends: Callable[[Running], bool]) -> "Offer":
        if not (gone := list(filter(ends, self.running))):
            return self
        staying = [job for job in self.running if not ends(job)]
        left = _shares(staying)
        freed = sum(int(job.gpus) for job in gone) + len(_shares(gone).keys() - left.keys())
        return replace(
            self,
            free_gpus=min(self.free_gpus + freed, self.gpus - len(self.occupied)),
            free_share=max(left.values(), default=0),
            free_slots=round(self.free_slots + sum(job.slots for job in gone), 6),
            running=staying,
        )

    def after_all(self, jobs: Iterable[Queued]) -> "Offer | None":
        """What is left once these have started, unless they do not fit."""
        left = self
        for job in jobs:
            if not left.has_room(job.needs):
                return None
            left = left.after_starting(job.needs)
        return left

    def room_by(self, needs: Needs) -> float:
        """By when its jobs' timeouts make room. Shares are taken to lie on one GPU, which the last of them frees."""
        gpus, slots = float(self.free_gpus), self.free_slots
        until = -math.inf
        for job in sorted(self.running, key=lambda job: job.until):
            if gpus >= needs.gpus and slots > 0:
                break
            until, gpus, slots = job.until, gpus + job.gpus, slots + job.slots
        return until
