"""Placement's rules for preemption, fair order and retries, case by case and in a simulation."""

import math
import random
from collections import Counter
from functools import reduce

import pytest

from epochal_server.placement.fairness import OVERDUE_SECONDS
from epochal_server.placement.offers import Needs, Offer, Queued, Running
from epochal_server.placement.rules import AVOID_SECONDS, RESERVE_AFTER_SECONDS, Cluster
from epochal_server.placement.waiting import explain

LATE = RESERVE_AFTER_SECONDS


def job(pk, gpus, priority=1, nodes=1, owner="ann", preemptible=False, since=0, **rest):
    return Queued(-priority, pk, Needs("q", "p", None, gpus, nodes, False, owner, preemptible), since, **rest)


def run(pk, gpus, priority=0, preemptible=True, **rest):
    """A higher `pk` started later."""
    return Running(math.inf, gpus, 1, pk=pk, rank=-priority, preemptible=preemptible, **{"started": pk} | rest)


def worker(name, *running, gpus=4, slots=8, **rest):
    return reduce(Offer.adding, running, Offer(name, name, ["q"], gpus, gpus, slots, **rest))


def chosen(cluster):
    return [(found := cluster.choose(one)) and found.pk for one in cluster.workers.values()]


FULL = worker("a", run(1, 1), run(2, 1), run(3, 2))
SHARED = worker("a", run(1, 0.5), run(2, 0.25), run(3, 0.25), run(4, 0.5), run(5, 0.5, preemptible=False), gpus=2)


@pytest.mark.parametrize(
    ("jobs", "workers", "victims"),
    [
        pytest.param([job(9, 1)], [FULL], {2}, id="the smallest that started last"),
        pytest.param([job(9, 2)], [FULL], {3}, id="one rather than two"),
        pytest.param([job(9, 3)], [FULL], {2, 3}, id="no more than it takes"),
        pytest.param([job(9, 1, priority=0)], [FULL], set(), id="equal priority"),
        pytest.param([job(9, 5)], [FULL], set(), id="too large anyway"),
        pytest.param([job(9, 1)], [FULL, worker("b")], set(), id="room elsewhere"),
        pytest.param([job(8, 4), job(9, 1)], [FULL, worker("b")], {2}, id="which one ahead takes"),
        pytest.param([job(9, 4)], [worker("a", run(1, 3), run(2, 1, preemptible=False))], set(), id="would not do"),
        pytest.param([job(9, 1)], [worker("a", run(1, 3), run(2, 1, is_leaving=True))], set(), id="frees by itself"),
        pytest.param([job(9, 2, priority=9)], [worker("a", run(1, 1), run(2, 1), run(3, 2, 5))], {1, 2}, id="lowest"),
        pytest.param([job(8, 1), job(9, 2)], [worker("a", run(1, 1), run(2, 3))], {2}, id="one does for both"),
        pytest.param([job(9, 1)], [worker("a", run(1, 1), run(2, 0), slots=2)], {2}, id="a slot"),
        pytest.param([job(9, 0.25)], [SHARED], {3}, id="a share"),
        pytest.param([job(9, 0.75)], [SHARED], {1, 3}, id="shares of one GPU"),
        pytest.param([job(9, 1)], [SHARED], {1, 2, 3}, id="all that share it"),
        pytest.param([job(8, 0.5), job(9, 0.5)], [FULL], {2}, id="two shares need one GPU"),
        pytest.param([job(9, 2, nodes=2)], [FULL, worker("b", run(4, 4))], {3, 4}, id="on each node"),
        pytest.param([job(9, 2, nodes=2)], [FULL, worker("b", run(4, 4, preemptible=False))], set(), id="or on none"),
        pytest.param(
            [job(9, 4, nodes=2)],
            [worker("a", run(1, 4, nodes=2)), worker("b", run(2, 4)), worker("c", run(1, 4, nodes=2))],
            {1},
            id="one victim frees both nodes",
        ),
        pytest.param([job(9, 1)], [FULL, worker("b", scheduler="Slurm")], set(), id="Slurm would take it"),
        pytest.param([job(9, 1)], [worker("a", run(1, 4), draining=True)], set(), id="a worker that drains"),
    ],
)
def test_who_yields(jobs, workers, victims):
    assert Cluster(jobs, workers, 0).plan.stopping == victims


def test_freed_room_is_kept_even_from_a_newcomer_of_higher_priority():
    jobs = [job(7, 1, priority=0), job(8, 4, promised=("a",)), job(9, 1, priority=5)]
    halfway = Cluster(jobs, [worker("a", run(1, 2, is_leaving=True))], 0)
    assert (chosen(halfway), halfway.plan.stopping) == ([None], set())
    assert "to make room for it" in explain(halfway, jobs[1])
    assert "kept for another job" in explain(halfway, jobs[2])
    assert chosen(Cluster(jobs, [worker("a")], 0)) == [8]


def test_a_newcomer_waits_for_its_own_victim_and_borrows_no_promised_room():
    cluster = Cluster([job(8, 2, promised=("a",)), job(9, 1, priority=5)], [worker("a", run(1, 2))], 0)
    assert (chosen(cluster), cluster.plan.stopping) == ([8], {1})


def test_a_preemptible_job_fills_reserved_room_and_gives_it_back():
    large, plain, filler = job(1, 4, 0), job(2, 2, 0), job(3, 2, 0, preemptible=True)
    blocker = run(4, 2, preemptible=False)
    cluster = Cluster([large, plain, filler], [worker("a", blocker)], LATE)
    assert (chosen(cluster), cluster.fills_for(cluster.workers["a"], filler)) == ([3], 1)
    filled = [worker("a", blocker, run(3, 2, fills_for=1)), worker("b", run(5, 3, preemptible=False))]
    cluster = Cluster([large, plain], filled, LATE)
    assert (cluster.reserved["a"].job, cluster.plan.stopping) == (large, set())
    cluster = Cluster([large, plain, job(6, 2, 0, preemptible=True)], [worker("a", run(3, 2, fills_for=1))], LATE)
    assert (chosen(cluster), cluster.plan.stopping) == ([None], {3})


@pytest.mark.parametrize(
    ("anns", "bobs", "gpus", "first"),
    [([2], [1], 1, 2), ([1], [1], 1, 1), ([0.5], [0, 0], 1, 2), ([0, 0], [0, 2], 0, 2), ([2], [0], 0, 1)],
)
def test_the_owner_who_holds_less_of_what_is_wanted_goes_first(anns, bobs, gpus, first):
    held = [run(0, n, preemptible=False, owner=who) for who, sizes in (("ann", anns), ("bob", bobs)) for n in sizes]
    assert chosen(Cluster([job(1, gpus), job(2, gpus, owner="bob")], [worker("a", *held)], 0)) == [first]


def test_priority_goes_before_fairness_and_an_owners_small_jobs_do_not_starve_their_large_one():
    workers = [worker("a", run(3, 1, preemptible=False, owner="ann"))]
    assert chosen(Cluster([job(1, 1, priority=2), job(2, 1, owner="bob")], workers, 0)) == [1]
    jobs = [job(1, 4), job(2, 1, owner="bob")]
    assert [chosen(Cluster(jobs, workers, now)) for now in (LATE, OVERDUE_SECONDS)] == [[2], [None]]


@pytest.mark.parametrize(
    ("blamed", "other", "now", "takers"),
    [
        (("a",), worker("b"), 0, [None, 1]),
        (("a",), worker("b"), AVOID_SECONDS, [1, 1]),
        (("a",), worker("b", run(2, 4, preemptible=False)), 0, [1, None]),
        (("a", "b"), worker("b"), 0, [1, None]),
    ],
)
def test_a_retry_waits_briefly_for_another_worker_that_has_room(blamed, other, now, takers):
    assert chosen(Cluster([job(1, 1, blamed=blamed)], [worker("a"), other], now)) == takers


class Simulation:
    """Three hosts of four GPUs. A job that yields takes a round to stop, and keeps the work that it has done."""

    def __init__(self):
        self.queue, self.running, self.work, self.now = {}, {}, {}, 0
        self.held = {name: {} for name in "abc"}
        self.owed, self.counts = {}, Counter()

    def cluster(self):
        offers = [worker(name, slots=5) for name in self.held]
        offers = [reduce(Offer.adding, self.held[one.id].values(), one) for one in offers]
        return Cluster(self.queue.values(), offers, self.now)

    def end_jobs(self):
        for pk, queued in list(self.running.items()):
            self.work[pk] -= 1
            parts = [held for held in self.held.values() if pk in held]
            if not self.work[pk] or parts[0][pk].is_leaving:
                for held in parts:
                    del held[pk]
                del self.running[pk]
                self.queue |= {pk: queued._replace(promised=(), turn=0)} if self.work[pk] else {}

    def claim(self, name):
        cluster = self.cluster()
        offer = cluster.workers[name]
        if found := offer.free_slots > 0 and cluster.choose(offer):
            needs, filled = found.needs, cluster.fills_for(offer, found)
            for one in cluster.nodes_for(offer, found):
                assert sum(held.gpus for held in self.held[one.id].values()) + needs.gpus <= 4
                facts = {"owner": needs.owner, "nodes": needs.nodes, "started": self.now, "fills_for": filled}
                self.held[one.id][found.pk] = run(found.pk, needs.gpus, -found.rank, needs.preemptible, **facts)
            self.running[found.pk] = self.queue.pop(found.pk)
            self.owed.pop(found.pk, None)
        return found

    def preempt(self):
        cluster = self.cluster()
        for pk, booking in cluster.plan.bookings.items():
            if booking.victims:
                assert pk not in self.owed, "it has had victims already"
                self.owed[pk] = self.now
                self.queue[pk] = booking.job._replace(promised=tuple(booking.workers), turn=0)
            for victim in booking.victims:
                assert victim.preemptible
                assert victim.rank > booking.job.rank or victim.fills_for == pk
                self.counts["fillers" if victim.rank == booking.job.rank else "victims"] += 1
                self.check_needed(cluster, victim)
                for held in self.held.values():
                    held |= {victim.pk: victim._replace(is_leaving=True)} if victim.pk in held else {}
        assert not self.cluster().plan.stopping, "a second look stops no more"

    def check_needed(self, cluster, victim):
        def is_overfull(name):
            others = cluster.plan.stopping - {victim.pk}
            staying = [one.gpus for one in cluster.workers[name].running if one.pk not in others and not one.is_leaving]
            sizes = staying + [one.needs.gpus for one in cluster.plan.booked_on[name]]
            return sum(sizes) > 4 or len(sizes) > 5

        assert any(is_overfull(name) for name, held in self.held.items() if victim.pk in held)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(3, 150))])
def test_no_job_starves_and_none_yields_for_nothing(seed):
    """Two owners' small jobs never run out, and urgent ones come now and then. The large jobs must all end."""
    chance, world = random.Random(seed), Simulation()
    pick, keys = chance.choice, iter(range(1, 10**6))

    def submit(*args, **rest):
        pk = next(keys)
        world.queue[pk] = job(pk, *args, since=world.now, **rest)
        world.work[pk] = chance.randint(2, 8)
        return pk

    watched = []
    for round_ in range(400):
        world.now = round_ * 100
        world.end_jobs()
        for owner in ("ann", "bob"):
            while sum(one.needs.owner == owner for one in world.queue.values()) < 5:
                submit(pick([0, 1, 1, 2]), 0, owner=owner, preemptible=chance.random() < 0.6)
        if chance.random() < 0.15:
            submit(pick([1, 2, 4]), 1, pick([1, 1, 2]), owner="cy")
        if round_ in (5, 10, 15):
            watched.append(submit(4, 0, pick([1, 2, 3]), owner=pick(["ann", "bob"])))
        while any([world.claim(name) for name in chance.sample("abc", 3)]):  # noqa: C419 - Each claims in each pass.
            pass
        assert not world.owed, "a job starts as soon as its victims have stopped"
        world.preempt()
        if round_ > 60 and not any(world.work[pk] for pk in watched):
            break
    assert [world.work[pk] for pk in watched] == [0, 0, 0]
    assert world.counts["victims"] + world.counts["fillers"] > 0
