"""A few threads for the writes that every live run keeps sending.

In the common pool, a backlog of them would take every thread and hold up reads. And since they would all compete for
the interpreter, the one that holds SQLite's write lock would be slow to give it up, so the backlog would never clear.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from fastapi import Request

T = TypeVar("T")
R = TypeVar("R")
_BATCH_ITEMS = 256

# Threads apart from those that serve scalars, and few, since each holds a whole blob on its way to S3.
_STORING = CapacityLimiter(6)
# These only hash and write what has arrived, and so never wait for a sync or for S3.
_RECEIVING = CapacityLimiter(8)
# A crowd of ranks that restore must leave threads for the dashboard.
_SENDING = CapacityLimiter(16)
# These wait for a receiver that any user may name, and that may never answer.
_ALERTING = CapacityLimiter(64)
# Each user reads one whole table at a time, so that a slow filter holds up nobody else. Plain pages never wait for it.
_SCANNING = CapacityLimiter(4)
_SCANNERS: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
_PAGING = CapacityLimiter(4)


def new_write_pool(has_one_writer: bool) -> CapacityLimiter:
    # Where the database has one writer anyway, a second thread decodes the next request meanwhile.
    return CapacityLimiter(2 if has_one_writer else 4)


async def in_write_pool(request: Request, write: Callable[[], T]) -> T:
    return await to_thread.run_sync(write, limiter=request.app.state.write_pool)


async def in_storing_thread(store: Callable[[], T]) -> T:
    return await to_thread.run_sync(store, limiter=_STORING)


async def in_receiving_thread(receive: Callable[[], T]) -> T:
    return await to_thread.run_sync(receive, limiter=_RECEIVING)


async def in_alerting_thread(send: Callable[[], T]) -> T:
    return await to_thread.run_sync(send, limiter=_ALERTING)


async def in_paging_thread(read: Callable[[], T]) -> T:
    return await to_thread.run_sync(read, limiter=_PAGING)


async def in_scanning_thread(user: str, scan: Callable[[], T]) -> T:
    async with _SCANNERS.setdefault(user, asyncio.Lock()):
        return await to_thread.run_sync(scan, limiter=_SCANNING)


async def in_sending_threads(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await to_thread.run_sync(partial(next, pieces, None), limiter=_SENDING)) is not None:
        yield piece


class Batcher(Generic[T, R]):
    """Calls `work` in a thread with the items that have come since its last call. Each gets a result or an error."""

    def __init__(self, work: Callable[[list[T]], Sequence[R | Exception]], pause: Callable[[], float]) -> None:
        self._work, self._pause = work, pause
        self._waiting: list[tuple[T, asyncio.Future[R | Exception]]] = []
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: T) -> R:
        future: asyncio.Future[R | Exception] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        if isinstance(result := await future, Exception):
            raise result
        return result

    async def _drain(self) -> None:
        while taken := self._waiting[:_BATCH_ITEMS]:
            del self._waiting[:_BATCH_ITEMS]
            try:
                results = await asyncio.to_thread(self._work, [item for item, _ in taken])
            except Exception as error:
                results = [error] * len(taken)
            for (_, future), result in zip(taken, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
            await asyncio.sleep(0 if len(taken) == _BATCH_ITEMS else self._pause())
