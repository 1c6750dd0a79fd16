"""Which running jobs must yield, so that which queued ones can start, and where. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from epochal_server.placement.offers import Needs, Offer, Queued, Running


@dataclass
class Booking:
    """Room that a queued job has now, or will have once some jobs have stopped."""

    job: Queued
    workers: list[str]
    victims: list[Running] = field(default_factory=list)
    """Those that have yet to be told."""
    was_promised: bool = False

    @property
    def is_firm(self) -> bool:
        """Jobs stop for its sake, so no other may have the room."""
        return self.was_promised or bool(self.victims)


class Plan:
    """Books room for the jobs in the queue's order, so that none counts on what one ahead of it will take.

    `is_barred` says whether a worker keeps its room from a job, for one that is not among those booked.
    """

    def __init__(
        self,
        jobs: Sequence[Queued],
        able: Mapping[Needs, list[Offer]],
        workers: Collection[Offer],
        is_barred: Callable[[Offer, Queued, Collection[int]], bool],
    ) -> None:
        self.bookings: dict[int, Booking] = {}
        self.booked_on: dict[str, list[Queued]] = defaultdict(list)
        self.stopping: set[int] = set()
        self._able, self._is_barred = able, is_barred
        self._workers = {worker.id: worker for worker in workers}
        self._found: dict[object, list[Running] | None] = {}
        for job in jobs:
            if job.promised:
                self._keep_promise(job)

        preemptible = [job for worker in workers for job in worker.running if job.preemptible]
        ranks = [*(job.rank for job in preemptible), *(job.rank for job in jobs if job.needs.preemptible)]
        lowest = max(ranks, default=-math.inf)
        self._filled_for = {job.fills_for for job in preemptible}
        last = max((n for n, job in enumerate(jobs) if job.rank < lowest or job.pk in self._filled_for), default=-1)
        hopeless: set[Needs] = set()
        for job in jobs[: last + 1]:
            is_open = job.pk not in self.bookings and (job.needs not in hopeless or job.pk in self._filled_for)
            if is_open and not self._book(job):
                hopeless.add(job.needs)
        self._spare()

    def after_stops(self, worker: Offer, stopping: Collection[int]) -> Offer:
        return worker.without(lambda job: job.is_leaving or job.pk in stopping)

    def _room(self, worker: Offer, stopping: Collection[int]) -> Offer | None:
        return self.after_stops(worker, stopping).after_all(self.booked_on[worker.id])

    def _keep_promise(self, job: Queued) -> None:
        rooms = [self._room(worker, ()) for worker in self._able[job.needs] if worker.id in job.promised]
        if sum(bool(room and room.has_room(job.needs)) for room in rooms) == job.needs.nodes:
            self._add(Booking(job, list(job.promised), was_promised=True))

    def _add(self, booking: Booking) -> None:
        self.bookings[booking.job.pk] = booking
        self.stopping.update(victim.pk for victim in booking.victims)
        for key in booking.workers:
            self.booked_on[key].append(booking.job)

    def _book(self, job: Queued) -> bool:
        """One node at a time, since a victim of several nodes frees the others too."""
        left = [worker for worker in self._able[job.needs] if not self._is_barred(worker, job, self.bookings)]
        booking = Booking(job, [])
        while len(booking.workers) < job.needs.nodes:
            stopping = self.stopping | {victim.pk for victim in booking.victims}
            options = [(w, victims) for w in left if (victims := self._victims_on(w, job, stopping)) is not None]
            if not options:
                return False
            worker, victims = min(options, key=lambda o: (_cost(o[1], job.needs), _fit(o[0], job.needs)))
            if worker.scheduler:  # It finds all the nodes.
                booking = Booking(job, [worker.id])
                break
            left = [other for other in left if other is not worker]
            booking.workers.append(worker.id)
            booking.victims += victims
        self._add(booking)
        return True

    def _victims_on(self, worker: Offer, job: Queued, stopping: Collection[int]) -> list[Running] | None:
        """Jobs of one kind mostly ask the same, and each changes only the workers that it books."""
        state = len(self.booked_on[worker.id]), *(one.pk in stopping for one in worker.running)
        key = worker.id, state, job.needs, job.rank, job.pk in self._filled_for and job.pk
        if key not in self._found:
            others = [one for one in worker.running if one.yields_to(job) and not one.is_leaving]

            def room(victims: Sequence[Running]) -> Offer | None:
                return self._room(worker, {*stopping, *(victim.pk for victim in victims)})

            self._found[key] = _choose([one for one in others if one.pk not in stopping], job.needs, room)
        return self._found[key]

    def _spare(self) -> None:
        """A later victim may have freed enough for an earlier one to stay."""
        for booking in self.bookings.values():
            for victim in sorted(booking.victims, key=lambda one: _cost([one], booking.job.needs), reverse=True):
                hosts = [w for w in self._workers.values() if any(one.pk == victim.pk for one in w.running)]
                if all(self._room(worker, self.stopping - {victim.pk}) for worker in hosts):
                    self.stopping.remove(victim.pk)
                    booking.victims.remove(victim)


def _fit(worker: Offer, needs: Needs) -> tuple[bool, int, str]:
    return not worker.has_room(needs), worker.free_gpus, worker.id


def _cost(victims: Sequence[Running], needs: Needs) -> tuple[float, ...]:
    """The lowest priority, then the fewest jobs, the fewest GPUs, and those that started last."""
    return (
        max((-victim.rank for victim in victims), default=-math.inf),
        sum(1 / min(victim.nodes, needs.nodes) for victim in victims),
        sum(victim.gpus * victim.nodes for victim in victims),
        -min((victim.started for victim in victims), default=0),
    )


def _choose(
    candidates: list[Running], needs: Needs, room: Callable[[Sequence[Running]], Offer | None]
) -> list[Running] | None:
    """Those to stop on one worker, or None if all of them would not do."""

    def suffice(victims: Sequence[Running]) -> bool:
        return (left := room(victims)) is not None and left.has_room(needs)

    def free_gpus(victims: Sequence[Running]) -> int:
        return min(left.free_gpus, math.ceil(needs.gpus)) if (left := room(victims)) else 0

    if suffice([]):
        return []
    ranks = sorted({one.rank for one in candidates}, reverse=True)
    if not (pool := next(filter(suffice, ([one for one in candidates if one.rank >= rank] for rank in ranks)), None)):
        return None
    chosen: list[Running] = []
    while True:
        moves = sorted(_moves([one for one in pool if one not in chosen]), key=lambda move: _cost(move, needs)[1:])
        if last := next((move for move in moves if suffice(chosen + move)), None):
            return chosen + last
        before = free_gpus(chosen)
        chosen += max(moves, key=lambda move: (free_gpus(chosen + move) - before) / len(move))


def _moves(pool: list[Running]) -> Iterator[list[Running]]:
    """Each job alone, and of those that share a GPU the two largest, the three largest and so on."""
    sharing: dict[int, list[Running]] = defaultdict(list)
    for job in sorted(pool, key=lambda job: (-job.gpus, -job.started)):
        yield [job]
        if 0 < job.gpus < 1:
            sharing[job.gpu].append(job)
            if len(sharing[job.gpu]) > 1:
                yield sharing[job.gpu].copy()
