"""Ties open runs to the life of the process: exit, uncaught exceptions and forks."""

import atexit
import builtins
import gc
import multiprocessing
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from epochal._errors import EpochalError
from epochal._job import JobFolder, note
from epochal._notices import warn
from epochal._tracking import ending, loaders, signals

if TYPE_CHECKING:
    from epochal._tracking.writer import Writer

_writers: list["Writer"] = []
_status: "ExitStatus | None" = None
_hooked_pid: int | None = None
writers = _writers.copy


def register(writer: "Writer") -> None:
    global _status, _hooked_pid
    _writers.append(writer)
    if _status is None:
        _status = ExitStatus()
        atexit.register(_at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_after_fork)
    _status.forget()
    if _hooked_pid != os.getpid() and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=100)  # Its children skip `atexit`.
    _hooked_pid = os.getpid()


def unregister(writer: "Writer") -> None:
    if writer in _writers:
        _writers.remove(writer)


def before_hard_exit(action: Callable[[], None]) -> None:
    """Ranks often end with `os._exit`, to skip a teardown that hangs. This replaces the action of an earlier run."""
    leave, pid = getattr(os._exit, "epochal_original", os._exit), os.getpid()

    @wraps(leave)
    def left(status: int) -> None:
        try:
            if os.getpid() == pid:
                action()
        finally:
            leave(status)

    vars(left)["epochal_original"] = leave
    vars(os)["_exit"] = left


class ExitStatus:
    """What ended the process, which Python does not tell an exit handler."""

    def __init__(self) -> None:
        self.forget()
        self._watch_code()
        for owner, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
            if leave := getattr(owner, name, None):
                setattr(owner, name, _instantiating(leave))

    def forget(self) -> None:
        """What happened before now is none of the next run's business."""
        self._exit: SystemExit | None = None
        self._stale = getattr(sys, "last_value", None)

    def _watch_code(self) -> None:
        """No hook hears of the SystemExit that ends a script, but the interpreter reads its code from no frame."""
        (attributes,) = gc.get_referents(SystemExit.__dict__)
        member = attributes["code"]

        def read(error: SystemExit) -> Any:
            if sys._getframe().f_back is None:
                self._exit = error
            return member.__get__(error)

        attributes["code"] = property(read, member.__set__, member.__delete__)
        sys._clear_type_cache()

    def error(self) -> BaseException | None:
        # In a child of multiprocessing, exit handlers run in a `finally`, with the exception still under way.
        if error := next(iter(signals.terminations), None) or sys.exc_info()[1]:
            return error
        uncaught: BaseException | None = getattr(sys, "last_value", None)
        return uncaught if uncaught is not self._stale and not signals.is_interactive() else self._exit


def _instantiating(leave: Callable[..., Any]) -> Callable[..., Any]:
    """Before Python 3.12, an exception that meets no handler may never become an object."""

    @wraps(leave)
    def left(*args: Any, **kwargs: Any) -> None:
        try:
            leave(*args, **kwargs)
        except SystemExit:
            raise

    return left


class _Failing:
    __del__ = staticmethod(partial(os._exit, 1))


def _fail_at_last() -> None:
    """Make the exit code 1, once the other exit handlers have run and the script's files are closed."""
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, os._exit, (1,), exitpriority=-1000)
    else:
        vars(sys)["_epochal_failing"] = _Failing()


def _at_exit() -> None:
    error = _status.error() if _status else None
    job = JobFolder.of_this_process()
    if job and "RANK" not in os.environ and not multiprocessing.parent_process():
        note(job.last_error, (error and ending.report(error, False).error) or "")
    for writer in reversed(writers()):
        try:
            writer._end_implicitly(error)
        except EpochalError as problem:
            warn(f"Error: {problem}")
            if ending.is_clean(error):
                _fail_at_last()
                if job:
                    note(job.failed_at_exit, str(problem))
    signals.die_if_terminated()


def _after_fork() -> None:
    for writer in _writers:
        writer._disown()
    _writers.clear()
    loaders.outlast_sigterm()
    loaders.outlast_ctrl_c()
