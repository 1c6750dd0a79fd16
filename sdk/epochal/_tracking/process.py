"""Ties open runs to the life of the process: exit, uncaught exceptions and forks."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from types import TracebackType
from typing import NoReturn, Protocol

from epochal._errors import EpochalError
from epochal._notices import warn
from epochal._tracking import signals


class Open(Protocol):
    def _end(self, error: BaseException | None) -> None: ...

    def _disown(self) -> None: ...


class _State:
    def __init__(self) -> None:
        self.writers: list[Open] = []
        self.error: BaseException | None = None
        self.hooked_pid: int | None = None


_state = _State()


def writers() -> list[Open]:
    return list(_state.writers)


def register(writer: Open) -> None:
    _state.writers.append(writer)
    _state.error = None
    if _state.hooked_pid is None:
        _install_hooks()
    if _state.hooked_pid != os.getpid() and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=100)  # Its children skip `atexit`.
    _state.hooked_pid = os.getpid()


def unregister(writer: Open) -> None:
    _state.writers.remove(writer)


def is_data_loader() -> bool:
    """Whether this is a loader's process, or any spawned one that is still importing the script's top level."""
    data = sys.modules.get("torch.utils.data")
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False) or (data and data.get_worker_info()))


def _install_hooks() -> None:
    previous_hook, previous_exit = sys.excepthook, sys.exit

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not signals.is_interactive():
            _state.error = error
        previous_hook(kind, error, trace)

    # Nothing else tells an exit handler the exit status.
    def exit_(status: str | int | None = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            _state.error = SystemExit(status)
        previous_exit(status)

    sys.excepthook, sys.exit = excepthook, exit_
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _at_exit() -> None:
    # In a child of multiprocessing this runs in a `finally`, with the exception still under way.
    error = signals.termination() or _state.error or sys.exception()
    for writer in reversed(writers()):
        try:
            writer._end(error)
        except EpochalError as problem:
            warn(f"Error: {problem}")
    signals.die_if_terminated()


def _after_fork() -> None:
    for writer in _state.writers:
        writer._disown()
    _state.writers.clear()
