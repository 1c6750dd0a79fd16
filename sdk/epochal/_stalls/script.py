"""Watches a script outside a job, from a thread of rank 0. While that is frozen, `deputy` takes its place."""

import math
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from epochal import _masking
from epochal._settings import Settings
from epochal._spool.recorder import Recorder
from epochal._stalls import collecting, progress
from epochal._stalls.judging import Judge, Pulse
from epochal._stalls.watching import Watcher
from epochal.protocol.stacks import Stack

_DEPUTY = "import sys; sys.path[:] = sys.argv[3:]; from epochal._stalls.deputy import main; main(*sys.argv[1:3])"
"""It imports from where the script does. With `-m`, files in the working folder would hide Python's own."""


def stacks_here(folder: Path, pid: int, root: Path) -> list[Stack]:
    helpers = []
    with suppress(psutil.Error):
        helpers = psutil.Process(pid).children(recursive=True)
    return collecting.collect(folder, helpers, root, _masking.mask)


class ScriptWatcher(Watcher):
    def __init__(self, recorder: Recorder, is_interactive: bool) -> None:
        """A prompt that waits for its user has not stalled."""
        judge = Judge(math.inf if is_interactive else Settings().stall_seconds)
        super().__init__(recorder.spool.folder / progress.FOLDER, recorder, judge, self._of_all_ranks)
        self.printed = 0
        self.ask_ranks: Callable[[set[int | None]], list[Stack]] = lambda _: []
        """Gives the stacks of the ranks that are not among the given ones."""
        self._root = Path.cwd()
        self._sentinel = _start_sentinel(recorder.spool.folder) if recorder.sender and not is_interactive else None

    def _of_all_ranks(self) -> list[Stack]:
        here = stacks_here(self.folder, os.getpid(), self._root)
        return here + self.ask_ranks({own.rank for own in here})

    def look(self) -> None:
        if (sentinel := self._sentinel) is not None:
            with suppress(OSError, ValueError):
                sentinel.send(b".", socket.MSG_NOSIGNAL)
        super().look()

    def pulse(self) -> Pulse:
        return super().pulse().model_copy(update={"printed": self.printed})

    def close(self) -> None:
        super().close()
        self.disown()

    def disown(self) -> None:
        if self._sentinel is not None:
            self._sentinel.close()


def _start_sentinel(spool: Path) -> socket.socket | None:
    """A socket, since a write to a broken pipe would kill a script that has set SIGPIPE to its default."""
    if sys.platform != "linux" or getattr(sys, "frozen", False) or not sys.executable:
        return None
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    deputy = [sys.executable, "-c", _DEPUTY, str(spool), str(os.getpid()), *map(str, sys.path)]
    command = [sys.executable, "-IS", str(Path(__file__).with_name("sentinel.py")), str(os.getpid()), *deputy]
    with theirs, suppress(OSError):
        # The shell leaves it behind at once, so a script that waits for its own children never meets it.
        detach, quiet = ["/bin/sh", "-c", '"$@" <&1 >/dev/null &', "sh"], subprocess.DEVNULL
        subprocess.call([*detach, *command], stdin=quiet, stdout=theirs.fileno(), stderr=quiet, start_new_session=True)
    return ours
