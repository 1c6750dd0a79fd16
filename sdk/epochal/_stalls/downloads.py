"""A download through the client is no stall of the run that this process has open."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

pauses: set[Callable[[], AbstractContextManager[None]]] = set()
"""One for each open run."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pauses.clear)


@contextmanager
def downloading() -> Iterator[None]:
    with ExitStack() as stack:
        for paused in pauses.copy():
            stack.enter_context(paused())
        yield
