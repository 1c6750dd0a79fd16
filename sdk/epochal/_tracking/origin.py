"""Tells how the code that opened a run ended, for a run that no `with` block closes.

A pool, Hydra or a loop catches a task's exception, so it never reaches the end of the process. But a frame that has
ended still shows whether its last instruction was a return. Where the script's source can be read, it tells more.
"""

import ast
import dis
import gc
import inspect
import linecache
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from functools import lru_cache
from types import FrameType
from typing import Literal

from epochal._tracking.signals import Terminated

_RUNNERS = ("multiprocessing.", "concurrent.futures.", "joblib.", "hydra.core.")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COPIERS = {"dict", "copy", "deepcopy", "asdict", "_asdict", "to_container", "to_object", "to_dict", "model_dump"}


class Unseen(Exception):
    """Stands for an exception that something else caught."""


class _Call:
    def __init__(self, frame: FrameType) -> None:
        self.frame: FrameType | None = frame
        self.end: Literal["returned", "raised"] | None = None
        self.place = ""

    def close(self) -> None:
        """Lets go of the frame, and so of the model that its variables hold."""
        if frame := self.frame:
            code, self.frame = frame.f_code, None
            self.end = "returned" if dis.opname[code.co_code[frame.f_lasti]].startswith("RETURN") else "raised"
            self.place = f"{code.co_name}, at line {frame.f_lineno} of {code.co_filename}"


class Origin:
    def __init__(self, watches: bool = False) -> None:
        self._thread = threading.get_ident()
        self._lock = threading.RLock()
        self._stale = sys.exc_info()[1]
        self._printed: BaseException | None = None
        frames = _stack_of(self._thread) if watches else []
        runner = next((i for i, frame in enumerate(frames) if _module(frame).startswith(_RUNNERS)), None)
        self._is_task = runner is not None
        self._calls = [_Call(frame) for frame in frames[:runner] if not frame.f_code.co_flags & _SUSPENDS]
        """The innermost first. In a task, they end with the task's own."""
        is_call = frames and self._calls and self._calls[0].frame is frames[0]
        self._guard = _try_around(frames[0], "body") if is_call else None
        self._around = [_try_around(frame, "body") for frame in frames[:2]]
        """A helper may open the run for the `try` block that calls it."""
        self._handled: tuple[ast.Try, BaseException] | None = None
        """What the script last printed about in an `except` that has a `finally`."""
        self._is_in_block = False
        self._inner: _Call | None = None
        """What the `try` block that opened the run is calling now."""

    def forget(self, is_in_block: bool = False) -> None:
        """Stop watching, because the run ends or a `with` block will see how it does."""
        with self._lock:
            self._calls, self._inner, self._guard, self._is_in_block = [], None, None, is_in_block

    def is_busy_elsewhere(self) -> bool:
        """Whether another thread opened the run, and is still at work on it."""
        self.poll()
        is_elsewhere = self._thread != threading.get_ident() and self._thread in _current_frames()
        return is_elsewhere and (self._is_in_block or any(call.frame for call in self._calls))

    def poll(self) -> None:
        with self._lock:
            if not any(call.frame for call in self._calls):
                return
            stack = _stack_of(self._thread)
            for call in (*self._calls, self._inner):
                if call and call.frame not in stack:
                    call.close()
            opener, inner = self._calls[0].frame, self._inner
            if opener and self._guard and not (inner and inner.end != "returned"):
                below = stack[: stack.index(opener)]
                is_guarded = _try_around(opener, "body") is self._guard
                if is_guarded and below and not below[-1].f_code.co_flags & _SUSPENDS:
                    self._inner = _Call(below[-1])

    def note_printing(self) -> bool:
        """A loop that catches an exception most often prints something, and then it can be seen. Returns whether so."""
        error = self.in_flight()
        if error and (trace := error.__traceback__) and threading.get_ident() == self._thread:
            frames = [call.frame for call in self._calls]
            if trace.tb_frame not in frames:
                return False
            catching = _try_around(trace.tb_frame, "handlers")
            if catching and catching.finalbody:
                self._handled = catching, _light(error)
            if (catching and catching in self._around) or (frames[0] is not trace.tb_frame and self.failed_call()):
                self._printed = _light(error)
                return True
        return False

    def note_logging(self) -> None:
        if self._printed and not self.in_flight():  # Training has gone on.
            self._printed = None

    def at_finish(self) -> BaseException | None:
        """What a call of `finish` ends the run with: an exception that is under way, or has led to this `finally`."""
        frames = _stack_of(self._thread) if self._handled and threading.get_ident() == self._thread else []
        if self._handled and any(_try_around(frame, "finalbody") is self._handled[0] for frame in frames[:2]):
            return self.in_flight() or self._handled[1]
        return self.in_flight()

    def in_flight(self) -> BaseException | None:
        error = sys.exc_info()[1]
        return None if error is self._stale or isinstance(error, GeneratorExit | StopIteration) else error

    def verdict(self, error: BaseException | None) -> BaseException | None:
        """`error` is what ends the process, or is being handled. It may be another task's."""
        self.poll()
        task = self._calls[-1] if self._is_task and self._calls else None
        if task and task.end == "returned":
            return None
        if task and task.end == "raised":
            return error if error and not _ends_idle_worker(error) else self._caught(task)
        if error and not (isinstance(error, SystemExit) and error.code in (None, 0)):
            return error
        if failed := self.failed_call():
            return self._caught(failed)
        return self._printed or error

    def failed_call(self) -> _Call | None:
        """The innermost call that raised, if one around it has gone on."""
        self.poll()
        calls = [call for call in (self._inner, *self._calls) if call]
        last = max((index for index, call in enumerate(calls) if call.end != "raised"), default=0)
        return next((call for call in calls[:last] if call.end == "raised"), None)

    def _caught(self, call: _Call) -> BaseException:
        return self._printed or Unseen(
            f"An exception left {call.place}, and was caught further out. To record its traceback, open the run with"
            " `with epochal.init(...) as run:`."
        )


def _ends_idle_worker(error: BaseException) -> bool:
    """A pool ends its workers with SIGTERM, after their tasks."""
    if not isinstance(error, Terminated):
        return False
    return all(
        _module(frame).startswith((*_RUNNERS, "epochal.")) for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _current_frames() -> dict[int, FrameType]:
    """Before Python 3.12, a collection inside this call can freeze the whole process, by freeing a threading.local."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def _stack_of(thread: int) -> list[FrameType]:
    """Without Epochal's frames. One that held itself would keep all those around it alive."""
    found = []
    frame = _current_frames().get(thread)
    while frame:
        if not _module(frame).startswith("epochal."):
            found.append(frame)
        frame = frame.f_back
    return found


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _light(error: BaseException) -> BaseException:
    """Says the same, and holds no frames."""
    if isinstance(error, SystemExit):
        return SystemExit(error.code)
    return Unseen("".join(traceback.format_exception(error))) if isinstance(error, Exception) else KeyboardInterrupt()


def _try_around(frame: FrameType, part: Literal["body", "handlers", "finalbody"]) -> ast.Try | None:
    """The innermost `try` with an `except`, in the frame's own function, whose `part` the frame is in."""
    around = [
        node
        for node in _nodes(frame)
        if isinstance(node, ast.Try) and node.handlers and node.lineno >= frame.f_code.co_firstlineno
        if any(_spans(inner, frame) for inner in getattr(node, part))
    ]
    return max(around, key=lambda node: node.lineno, default=None)


def passes_copy_of_config() -> bool:
    """Whether the script's call makes its `config` argument on the spot, and so never sees it again."""
    caller = _stack_of(threading.get_ident())[:1]
    calls = (node for frame in caller for node in _nodes(frame) if isinstance(node, ast.Call) and _spans(node, frame))
    for value in (given.value for call in calls for given in call.keywords if given.arg == "config"):
        if isinstance(value, ast.Call):
            return getattr(value.func, "attr", getattr(value.func, "id", None)) in _COPIERS
        return isinstance(value, ast.Dict | ast.DictComp)
    return False


def _spans(node: ast.stmt | ast.expr, frame: FrameType) -> bool:
    return node.lineno <= (frame.f_lineno or 0) <= (node.end_lineno or 0)


def _nodes(frame: FrameType) -> list[ast.Try | ast.Call]:
    return _parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))


@lru_cache(16)
def _parse(text: str) -> list[ast.Try | ast.Call]:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has already given them once.
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Try | ast.Call)]
    return []
