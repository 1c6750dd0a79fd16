"""What all the jobs on one host share."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from epochal import UnreachableError
from epochal.internal import Transport, retrying

T = TypeVar("T")


@dataclass(frozen=True)
class Host:
    transport: Transport
    python: Path
    address: str | None = None
    """Where other nodes reach it. By default, the address by which it reaches the server."""
    environments: Path | None = None
    """Where built environments are cached."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """The worker is going away: jobs get their grace."""
    hurrying: threading.Event = field(default_factory=threading.Event)
    """And now without it."""

    def persist(self, action: Callable[[], T]) -> T:
        """Repeat the action through an outage. A worker that is stopping gives it only a few seconds."""
        return retrying(lambda: retrying(action, 3), math.inf, sleep=lambda _: give_up_if(self.stopping))


def give_up_if(event: threading.Event) -> None:
    if event.is_set():
        raise UnreachableError("The worker is stopping.")
