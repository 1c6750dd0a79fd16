"""The queue's order: by priority, then by what each owner holds, then by age. Pure."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from epochal_server.placement.offers import Needs, Offer, Queued

OVERDUE_SECONDS = 3600
"""An owner's small jobs could keep their large one behind for ever, so after this long it no longer counts them."""


def in_order(queued: Iterable[Queued], workers: Iterable[Offer], now: float) -> list[Queued]:
    """Jobs with GPUs go by their owners' GPUs, and jobs without by how many such jobs their owners run."""
    jobs = sorted(queued, key=lambda job: job.place)
    owners = {job.needs.owner for job in jobs}
    if len(owners) < 2:
        return jobs
    held: dict[tuple[str, bool], float] = defaultdict(float)
    sizes = set()
    for running in (running for worker in workers for running in worker.running):
        key = running.owner, running.gpus > 0
        held[key] = round(held[key] + (running.gpus or 1), 6)
        sizes.add((running.owner, running.gpus, running.nodes))
    amounts = {has_gpus: sorted(held[owner, has_gpus] for owner in owners) for has_gpus in (False, True)}

    seen: set[Needs] = set()
    for index, job in enumerate(jobs):
        needs = job.needs
        is_passed_over = needs not in seen and (needs.owner, needs.gpus, needs.nodes) not in sizes
        seen.add(needs)
        turn = bisect_left(amounts[needs.gpus > 0], held[needs.owner, needs.gpus > 0])
        if turn and not (is_passed_over and now - job.since >= OVERDUE_SECONDS):
            jobs[index] = job._replace(turn=turn)
    return sorted(jobs, key=lambda job: job.place)
