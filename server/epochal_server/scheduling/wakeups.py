"""Holds the long polls of this process, and wakes only those that there is a job for.

One watcher reads the queue for all of them: when this server changes it, and twice a second for other servers' changes.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from epochal_server.db import Database
from epochal_server.placement import queues
from epochal_server.placement.offers import Offer, Queued
from epochal_server.placement.rules import Cluster

_LOOK_AGAIN_SECONDS = 0.5


@dataclass(frozen=True)
class Poll:
    worker_id: str
    revision: int
    free_gpus: int
    projects: Collection[str] | None
    free_share: float = 0

    def is_stale(self, cluster: Cluster) -> bool:
        worker = cluster.workers.get(self.worker_id)
        return worker is not None and worker.revision > self.revision

    def choose(self, cluster: Cluster, taken: Collection[int] = ()) -> Queued | None:
        return cluster.choose(self.offer(cluster), taken) if self.worker_id in cluster.workers else None

    def offer(self, cluster: Cluster) -> Offer:
        """The worker knows best what it has free."""
        worker = cluster.workers[self.worker_id]
        return replace(worker, free_gpus=self.free_gpus, free_share=self.free_share, projects=self.projects)


def to_wake(cluster: Cluster, polls: list[Poll]) -> list[bool]:
    """One poll for each job that can start, and those whose workers have more to say or a node to pick up."""
    taken: set[int] = set()
    answers = []
    for poll in polls:
        is_due = poll.is_stale(cluster) or poll.worker_id in cluster.assigned
        if job := None if is_due else poll.choose(cluster, taken):
            taken.add(job.pk)
        answers.append(is_due or job is not None)
    return answers


class WakeUps:
    def __init__(self) -> None:
        self._closed = False
        self._polls: dict[asyncio.Event, Poll] = {}
        self._notified = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    async def wait(self, db: Database, poll: Poll, seconds: float) -> bool:
        """Whether to try the claim again. False once the time is up, or the server is stopping."""
        if self._closed or seconds <= 0:
            return False
        woken = asyncio.Event()
        self._polls[woken] = poll
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(db))
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), seconds)
        finally:
            del self._polls[woken]
        return woken.is_set() and not self._closed

    def notify(self) -> None:
        """Safe from any thread."""
        if self._watcher:
            with suppress(RuntimeError):  # The loop has closed.
                self._watcher.get_loop().call_soon_threadsafe(self._notified.set)

    def close(self) -> None:
        self._closed = True
        self.notify()

    async def _watch(self, db: Database) -> None:
        cost = 0.0
        while self._polls and not self._closed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._notified.wait(), max(_LOOK_AGAIN_SECONDS, 10 * cost))
            self._notified.clear()
            polls = self._polls.copy()
            answers, cost = await asyncio.to_thread(_look, db, list(polls.values()))
            for woken, wake in zip(polls, answers, strict=True):
                if wake:
                    woken.set()
            await asyncio.sleep(4 * cost)  # However long the queue and however often it changes, others get a turn.
        for woken in self._polls:
            woken.set()


def _look(db: Database, polls: list[Poll]) -> tuple[list[bool], float]:
    """Which polls to wake, and the processor time that finding out took."""
    started = time.thread_time()
    try:
        with db.read() as session:
            answers = to_wake(queues.load_heads(session), polls)
    except Exception:
        answers = [True] * len(polls)  # Each meets the fault itself, and reports it to its worker.
    return answers, time.thread_time() - started
