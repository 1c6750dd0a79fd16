"""Wakes the long polls of this process when a job may have become claimable."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Doorbell:
    def __init__(self) -> None:
        self.closed = False
        self._listeners: set[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = set()

    @contextmanager
    def listen(self) -> Iterator[asyncio.Event]:
        listener = (asyncio.get_running_loop(), asyncio.Event())
        self._listeners.add(listener)
        try:
            yield listener[1]
        finally:
            self._listeners.discard(listener)

    def ring(self) -> None:
        """Safe from any thread."""
        for loop, event in self._listeners.copy():
            loop.call_soon_threadsafe(event.set)

    def close(self) -> None:
        self.closed = True
        self.ring()
