"""Makes sure that a pool's worker acts on SIGTERM, since its pool sends only one and then waits for ever.

Python runs a handler in the main thread. If the signal reaches another thread, or comes just before the main one blocks
on a lock, nothing wakes it. A second, harmless signal does.
"""

import os
import signal
import threading
import time
from functools import cache, partial

from epochal._threads import start_thread

_AFTER_SECONDS = 0.5


@cache
def watch(_pid: int) -> None:
    """Call it in the main thread. It leaves alone a process that has its own use for what it needs."""
    if not hasattr(signal, "SIGURG") or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    if (theirs := signal.set_wakeup_fd(writing, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(theirs)
        os.close(reading)
        os.close(writing)
        return
    signal.signal(signal.SIGURG, lambda *_: None)
    os.register_at_fork(after_in_child=partial(_let_go, writing))
    start_thread("waking", partial(_wake, reading, threading.get_ident()))


def _let_go(ours: int) -> None:
    if (present := signal.set_wakeup_fd(-1)) != ours:
        signal.set_wakeup_fd(present)


def _wake(reading: int, main_thread: int) -> None:
    while numbers := os.read(reading, 256):
        if signal.SIGTERM in numbers:
            time.sleep(_AFTER_SECONDS)
            signal.pthread_kill(main_thread, signal.SIGURG)
