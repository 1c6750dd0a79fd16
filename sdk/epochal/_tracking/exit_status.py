"""What ended the process, which Python does not tell an exit handler."""

import builtins
import dis
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from epochal._tracking import signals


class ExitStatus:
    """It sees every uncaught exception, except a SystemExit that no exit function raised."""

    def __init__(self) -> None:
        self._outermost = sys._current_frames().get(threading.main_thread().ident or 0)
        while self._outermost and self._outermost.f_back:
            self._outermost = self._outermost.f_back
        self.forget()
        for owner, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
            if leave := getattr(owner, name, None):
                setattr(owner, name, self._noting(leave))

    def forget(self) -> None:
        """What happened before now is none of the next run's business."""
        self._exit: SystemExit | None = None
        self._stale = getattr(sys, "last_value", None)

    def _noting(self, leave: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(leave)
        def noted(*args: Any, **kwargs: Any) -> None:
            try:
                leave(*args, **kwargs)
            except SystemExit as error:
                if threading.current_thread() is threading.main_thread():
                    self._exit = SystemExit(error.code)
                raise

        return noted

    def error(self) -> BaseException | None:
        # In a child of multiprocessing, exit handlers run in a `finally`, with the exception still under way.
        if error := signals.termination() or sys.exception():
            return error
        uncaught: BaseException | None = getattr(sys, "last_value", None)
        if uncaught is not self._stale and not signals.is_interactive():
            return uncaught
        return None if self._ran_to_its_end() else self._exit

    def _ran_to_its_end(self) -> bool:
        """Then whatever it did to exit was caught, as a parser's is."""
        frame = self._outermost
        return frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
