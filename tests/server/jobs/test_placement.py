import math
import random

import pytest

from epochal_server.placement.offers import Needs, Offer, Queued, Running
from epochal_server.placement.rules import RESERVE_AFTER_SECONDS, Cluster
from epochal_server.placement.waiting import explain
from epochal_server.scheduling.wakeups import Poll, to_wake

LATE = RESERVE_AFTER_SECONDS


def job(pk, gpus, priority=0, since=0, queue="q", nodes=1, longest=math.inf):
    return Queued(-priority, pk, Needs(queue, "p", None, gpus, nodes), since, 0, longest)


def worker(name, free, gpus=4, **rest):
    return Offer(**{"id": name, "name": name, "queues": ["q"], "gpus": gpus, "free_gpus": free, "free_slots": 1} | rest)


def busy(name, until=math.inf):
    return worker(name, 0, free_slots=0, running=[Running(until, 4, 1)])


@pytest.mark.parametrize(
    ("jobs", "workers", "now", "chosen"),
    [
        pytest.param([job(1, 4), job(2, 1)], [worker("a", 2)], LATE - 1, [2], id="small jobs pass for a while"),
        pytest.param([job(1, 4), job(2, 1)], [worker("a", 2)], LATE, [None], id="and then no more"),
        pytest.param([job(1, 4), job(2, 1), job(3, 0)], [worker("a", 2)], LATE, [3], id="unless they need no GPU"),
        pytest.param([job(1, 4), job(2, 1, priority=1)], [worker("a", 2)], LATE, [2], id="or have priority"),
        pytest.param([job(1, 4), job(2, 1)], [worker("a", 1), worker("b", 2)], LATE, [2, None], id="the closest keeps"),
        pytest.param([job(1, 4), job(2, 1)], [worker("a", 1), worker("b", 4)], LATE, [2, 1], id="it fits"),
        pytest.param([job(1, 8), job(2, 1)], [worker("a", 2)], LATE, [2], id="too large for any"),
        pytest.param([job(1, 4), job(2, 1)], [worker("a", 2, occupied=[0])], LATE, [2], id="foreign processes"),
        pytest.param([job(1, 4, queue="x"), job(2, 1)], [worker("a", 2)], LATE, [2], id="another queue"),
        pytest.param(
            [job(1, 4), job(2, 1)], [worker("a", 1), worker("b", 3, online=False)], LATE, [None, 2], id="offline"
        ),
        pytest.param(
            [job(1, 64), job(2, 1)], [worker("a", 0, gpus=0, scheduler="Slurm")], LATE, [1], id="Slurm takes any"
        ),
        pytest.param([job(1, 1, nodes=2)], [worker("a", 1), worker("b", 1)], 0, [1, 1], id="either starts both"),
        pytest.param([job(1, 1, nodes=2), job(2, 1)], [worker("a", 1), worker("b", 0)], 0, [2, None], id="or none"),
        pytest.param(
            [job(1, 1, nodes=2), job(2, 1)], [worker("a", 1), busy("b")], LATE, [None] * 2, id="hosts are kept"
        ),
        pytest.param([job(1, 1, nodes=3), job(2, 1)], [worker("a", 1), busy("b")], LATE, [2, None], id="too few hosts"),
        pytest.param(
            [job(1, 2, nodes=2), job(2, 2)], [worker("a", 4, free_slots=2), busy("b")], LATE, [2, None], id="spare GPUs"
        ),
        pytest.param(
            [job(1, 0, nodes=2), job(2, 0)], [worker("a", 0), busy("b")], LATE, [None] * 2, id="a slot is kept"
        ),
        pytest.param(
            [job(1, 4, nodes=2), job(2, 1, longest=LATE + 1), job(3, 1, longest=LATE)],
            [worker("a", 4), busy("b")],
            LATE,
            [3, None],
            id="a short job fills the gap",
        ),
        pytest.param(
            [job(1, 4, nodes=2), job(2, 1, longest=100)],
            [worker("a", 4), busy("b", until=LATE + 99)],
            LATE,
            [None, None],
            id="but only if it ends first",
        ),
        pytest.param(
            [job(1, 1, nodes=2), job(2, 1, priority=1, queue="b")],
            [worker("a", 1), worker("b", 1, queues=["q", "b"])],
            0,
            [None, 2],
            id="a host that has a more urgent job is not taken",
        ),
        pytest.param([job(1, 8, nodes=9)], [worker("a", 0, scheduler="Slurm")], 0, [1], id="Slurm finds the nodes"),
        pytest.param([job(1, 1, nodes=2)], [worker("a", 1), worker("b", 1, is_outdated=True)], 0, [None] * 2, id="old"),
        pytest.param([job(1, 0.5), job(2, 0.25)], [worker("a", 0, free_share=0.25)], 0, [2], id="a share that fits"),
        pytest.param([job(1, 1), job(2, 0.25)], [worker("a", 0, free_share=0.5)], LATE, [None], id="shares give way"),
    ],
)
def test_what_each_worker_would_get(jobs, workers, now, chosen):
    cluster = Cluster(jobs, workers, now)
    assert [(found := cluster.choose(one)) and found.pk if one.free_slots else None for one in workers] == chosen


def test_a_job_that_is_chosen_from_the_head_of_the_queue_is_what_the_whole_queue_gives():
    pick = random.Random(0).choice
    for _ in range(200):
        jobs = sorted(job(pk, pick([0, 1, 2, 4]), pick([0, 1]), pick([0, 1]), pick("qqx")) for pk in range(8))
        workers = [worker(name, pick(range(5))) for name in "abc"]
        whole, head = Cluster(jobs, workers, LATE), Cluster(jobs[: pick(range(1, 8))], workers, LATE)
        assert all(head.choose(offer) in (None, whole.choose(offer)) for offer in workers)


def test_a_large_job_starts_in_bounded_time_under_an_endless_stream_of_small_ones():
    length = 70
    queue, ends, small = [job(0, 4)], {"a": [10, 25, 45, 60], "b": [5, 30, 50, 65]}, []
    for now in range(0, 2 * LATE, 5):
        queue.append(job(now + 1, 1, since=now))
        ends = {name: [end for end in times if end > now] for name, times in ends.items()}
        for name, times in ends.items():
            cluster = Cluster(queue, [worker(key, 4 - len(held)) for key, held in ends.items()], now)
            if found := cluster.choose(cluster.workers[name]):
                queue.remove(found)
                times += [now + length] * found.needs.gpus
                small += [now] * (found.pk != 0)
        if queue[0].pk != 0:
            break
    assert LATE <= now <= LATE + length
    assert max(small) > LATE


@pytest.mark.parametrize("seed", range(8))
def test_jobs_of_several_nodes_all_start_under_an_endless_stream_and_no_host_is_overfilled(seed):
    pick = random.Random(seed).choice
    large = [job(pk, pick([0, 1, 2, 4]), nodes=pick([2, 3, 4])) for pk in range(4)]
    queue, held = large.copy(), {name: [Running(pick([50, 150, 250]), 3, 1)] for name in "abcd"}
    longest = 300

    def cluster_at(now):
        offers = [
            worker(name, 4 - sum(job.gpus for job in jobs), free_slots=4 - len(jobs), running=jobs)
            for name, jobs in held.items()
        ]
        assert all(offer.free_gpus >= 0 <= offer.free_slots for offer in offers)
        return Cluster(queue, offers, now)

    for now in range(0, LATE + (len(large) + 1) * longest, 20):
        if len(queue) < 12:
            queue += [job(100 + now + k, pick([0, 1, 2]), since=now, longest=pick([longest, math.inf])) for k in (0, 1)]
        held = {name: [job for job in jobs if job.until > now] for name, jobs in held.items()}
        for name in held:
            cluster = cluster_at(now)
            if cluster.workers[name].free_slots > 0 and (found := cluster.choose(cluster.workers[name])):
                queue.remove(found)
                team = cluster.nodes_for(cluster.workers[name], found)
                assert len({offer.id for offer in team}) == found.needs.nodes
                until = now + pick([100, 200, longest])
                for offer in team:
                    held[offer.id].append(Running(until, found.needs.gpus, 1))
    assert not set(large) & set(queue)


@pytest.mark.parametrize(
    ("workers", "now", "words"),
    [
        ([worker("a", 4)], 0, "only 1 worker"),
        ([worker("a", 4), worker("b", 4, online=False)], 0, "b is offline"),
        ([worker("a", 4), worker("b", 2, gpus=2)], 0, "b has too few GPUs"),
        ([worker("a", 4), busy("b")], 0, "Now 1 has"),
        ([worker("a", 4), busy("b")], LATE, "waits for jobs on b"),
        ([worker("a", 4), worker("b", 4)], 0, "pick it up"),
    ],
)
def test_a_job_of_several_nodes_has_its_true_reason(workers, now, words):
    assert words in explain(Cluster([job(1, 4, nodes=2)], workers, now), job(1, 4, nodes=2))


@pytest.mark.parametrize(
    ("workers", "now", "large", "small"),
    [
        ([worker("a", 0)], 0, "free GPUs", "1 job"),
        ([worker("a", 2)], LATE, "2 of 4", "reserved"),
        ([worker("a", 2, free_slots=0)], 0, "free GPUs", "slot"),
        ([worker("a", 2, gpus=2)], LATE, "more than 2", "pick"),
        ([worker("a", 4, projects=["x"])], 0, "project 'p'", "project 'p'"),
        ([worker("a", 3, occupied=[1]), worker("b", 4, draining=True)], 0, "GPU 1", "pick"),
    ],
)
def test_each_wait_has_its_reason(workers, now, large, small):
    cluster = Cluster([job(1, 4), job(2, 1)], workers, now)
    assert large in explain(cluster, job(1, 4))
    assert small in explain(cluster, job(2, 1))


def test_one_poll_is_woken_for_each_job_and_so_is_one_that_is_out_of_date():
    workers = [worker("a", 0), worker("b", 1), worker("c", 1), worker("d", 1), worker("e", 0, revision=1)]
    polls = [Poll(w.id, 0, w.free_gpus, None) for w in workers]
    assert to_wake(Cluster([job(1, 1), job(2, 1)], workers, 0), polls) == [False, True, True, False, True]
