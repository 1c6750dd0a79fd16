"""Which queued job a worker gets, with which others, and for which jobs workers keep room. Pure."""

import math
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from epochal_server.placement import fairness
from epochal_server.placement.offers import Needs, Offer, Queued, Running
from epochal_server.placement.victims import Plan

RESERVE_AFTER_SECONDS = 600
"""For how long smaller jobs may pass a large one."""
AVOID_SECONDS = 10
"""For how long a retry leaves another worker that has room to pick it up."""


class Reservation(NamedTuple):
    job: Queued
    gap: float
    """A job that is sure to end within this many seconds may still use the worker."""


class Cluster:
    """The queue and the workers at one moment."""

    def __init__(
        self, jobs: Iterable[Queued], workers: Iterable[Offer], now: float, assigned: Collection[str] = ()
    ) -> None:
        self.workers = {worker.id: worker for worker in workers}
        self.assigned = assigned
        """The workers that have yet to pick up their node of a job."""
        self.online = [worker for worker in self.workers.values() if worker.online]
        self._recipes = {name for worker in self.workers.values() for name in worker.recipes}
        self.now = now
        self.jobs = fairness.in_order(jobs, self.workers.values(), now)
        self.alike: dict[Needs, list[Queued]] = {}
        """A long queue has few kinds of job, so most questions are asked once for each kind."""
        for job in self.jobs:
            self.alike.setdefault(job.needs, []).append(job)
        self.able = {
            needs: [worker for worker in self.online if self._accepts(worker, needs) and worker.could_free(needs)]
            for needs in self.alike
        }
        self.reserved = self._reserve(now)
        """By worker."""
        self.plan = Plan(self.jobs, self.able, self.workers.values(), self._is_reserved)
        self._ready: dict[int, list[Offer]] = {}

    def has_recipe(self, worker: Offer, needs: Needs) -> bool:
        # A recipe that no worker has was queued unchecked. Any worker may take it, to fail it with the reason.
        return needs.recipe in worker.recipes or needs.recipe not in self._recipes

    def _accepts(self, worker: Offer, needs: Needs) -> bool:
        takes_jobs = not (worker.draining or worker.paused or worker.set_aside) and worker.understands(needs)
        return takes_jobs and needs.queue in worker.queues and worker.sees(needs) and self.has_recipe(worker, needs)

    def _reserve(self, now: float) -> dict[str, Reservation]:
        """A job keeps all the workers that it needs or none, in the queue's order, so no two wait for each other.

        It takes those with the most room, counting what would yield to it. That only grows, so it moves only to start
        sooner.
        """
        smallest = min((needs.gpus for needs in self.alike if needs.gpus), default=1)
        passable = {needs for needs in self.alike if needs.nodes > 1 or needs.gpus > min(1, smallest)}
        reserved: dict[str, Reservation] = {}
        for job in self.jobs:
            needs, waited = job.needs, now - job.since
            if needs not in passable or waited < RESERVE_AFTER_SECONDS:
                continue
            left = [worker for worker in self.able[needs] if worker.id not in reserved and not worker.scheduler]
            if len(left) < needs.nodes:
                passable.remove(needs)
                continue
            left = [worker.without(partial(Running.yields_to, job=job)) for worker in left]
            kept = sorted(left, key=lambda w: (not w.has_room(needs), -w.free_gpus, w.id))[: needs.nodes]
            # Jobs may end long before their timeouts, so one that fills the gap may at most double the wait.
            gap = min(waited, max(worker.room_by(needs) for worker in kept) - now)
            reserved |= dict.fromkeys((worker.id for worker in kept), Reservation(job, gap))
        return reserved

    def holds_back(self, worker: Offer, job: Queued) -> bool:
        return self.is_kept_from(worker, job) or worker.id in self.avoided_by(job)

    def is_kept_from(self, worker: Offer, job: Queued) -> bool:
        """Whether the job would take room that the worker keeps for another."""
        return self.is_booked(worker, job) or (
            self._is_reserved(worker, job) and not self._may_fill(job) and not self._is_promised(worker, job)
        )

    def is_booked(self, worker: Offer, job: Queued) -> bool:
        """Whether it would take room that jobs are leaving for another, or that one of higher priority waits for."""
        if not (booked := self.plan.booked_on.get(worker.id)):
            return False
        if job in booked:  # Its own victims may not have been told yet, and it must not borrow another's room.
            others = [one for one in booked if one != job and self.plan.bookings[one.pk].was_promised]
            soon = self.plan.after_stops(worker, ())
        else:
            others = [one for one in booked if one.rank < job.rank or self._is_promised(worker, one)]
            soon = self.plan.after_stops(worker, self.plan.stopping)
        return bool(others) and soon.after_all([*others, job]) is None

    def _is_promised(self, worker: Offer, job: Queued) -> bool:
        booking = self.plan.bookings.get(job.pk)
        return booking is not None and booking.is_firm and worker.id in booking.workers

    def _may_fill(self, job: Queued) -> bool:
        return job.needs.preemptible and job.needs.nodes == 1

    def fills_for(self, worker: Offer, job: Queued) -> int | None:
        """The job that this one must yield to, if it starts in room that is reserved."""
        return self.reserved[worker.id].job.pk if job.needs.preemptible and self._is_reserved(worker, job) else None

    def avoided_by(self, job: Queued) -> Collection[str]:
        """As many of the workers that it failed on as it can do without, since others have room for it now."""
        if not job.blamed or self.now - job.blamed_at >= AVOID_SECONDS:
            return ()
        roomy = (w for w in self.able[job.needs] if not w.scheduler and w.has_room(job.needs))
        free = {worker.id for worker in roomy if not self.is_kept_from(worker, job)}
        latest = (job.blamed[start:] for start in range(len(job.blamed)))
        return next((some for some in latest if len(free.difference(some)) >= job.needs.nodes), ())

    def _is_reserved(self, worker: Offer, job: Queued, settled: Collection[int] = ()) -> bool:
        """Whether the job would take room that the worker keeps for a large one ahead of it, which is not `settled`."""
        first, gap = self.reserved.get(worker.id, (job, math.inf))
        if job.place <= first.place or job.longest <= gap or first.pk in settled:
            return False
        if job.needs.gpus == 0 and (first.needs.nodes == 1 or not worker.has_free(first.needs)):
            # The slot that frees the GPUs goes to the large job, or is kept for it from then on.
            return False
        return not worker.after_starting(job.needs).has_room(first.needs)

    def choose(self, worker: Offer, taken: Collection[int] = ()) -> Queued | None:
        """The job for a worker that has a free slot, passing over those whose `pk` is in `taken`."""
        return self._first(worker, taken, self.alike)

    def _first(self, worker: Offer, taken: Collection[int], kinds: Iterable[Needs]) -> Queued | None:
        firsts = (
            next((job for job in self.alike[needs] if job.pk not in taken and not self.holds_back(worker, job)), None)
            for needs in kinds
            if self._accepts(worker, needs) and worker.has_free(needs)
        )
        ready = (job for job in firsts if job and self.nodes_for(worker, job))
        return min(ready, key=lambda job: (not self._is_promised(worker, job), job.place), default=None)

    def nodes_for(self, worker: Offer, job: Queued) -> list[Offer]:
        """The workers that would run the job, this one first, or none if too few have room."""
        if job.needs.nodes == 1 or worker.scheduler:
            return [worker]
        others = [other for other in self.ready_for(job) if other.id != worker.id][: job.needs.nodes - 1]
        return [worker, *others] if len(others) == job.needs.nodes - 1 and worker.could_free(job.needs) else []

    def ready_for(self, job: Queued) -> list[Offer]:
        """The workers that could start a node of the job now: those kept for it, and then those that it fills best."""
        if job.pk not in self._ready:
            alone = [needs for needs in self.alike if needs.nodes == 1]
            roomy = (w for w in self.able[job.needs] if not w.scheduler and w.has_room(job.needs))
            free = (w for w in roomy if not self.holds_back(w, job) and not self._prefers(w, alone, job))
            kept = self.kept_for(job)
            self._ready[job.pk] = sorted(free, key=lambda worker: (worker not in kept, worker.free_gpus, worker.id))
        return self._ready[job.pk]

    def _prefers(self, worker: Offer, kinds: Iterable[Needs], job: Queued) -> bool:
        return not self._is_promised(worker, job) and (self._first(worker, (), kinds) or job).place < job.place

    def kept_for(self, job: Queued) -> list[Offer]:
        if (booking := self.plan.bookings.get(job.pk)) and booking.is_firm:
            return [self.workers[key] for key in booking.workers]
        return [self.workers[key] for key, reservation in self.reserved.items() if reservation.job.pk == job.pk]
