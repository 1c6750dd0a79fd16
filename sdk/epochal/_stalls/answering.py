"""How a process gives its stacks. A copy is the `sitecustomize` of a job, so it needs only Python, of any age.

faulthandler answers even while C code holds the GIL, but can crash on the frames of a thread that is changing them. So
it is the second resort, for a process that has not answered in Python, and can be asked for one thread alone.
"""

# ruff: noqa: PTH118, PTH120, PTH123 (pathlib would slow the start of every process.)

import atexit
import faulthandler
import os
import signal
import sys

ANSWERS = "answers"
# Launchers, schedulers and scripts use the named signals, and libraries the lowest and highest of these.
IN_PYTHON, IN_C, ALONE_IN_C = (signal.SIGRTMIN + n if sys.platform == "linux" else 0 for n in (17, 18, 19))
_files: "dict[str, int]" = {}


def describe(interrupted: object = None) -> "dict[str, object]":
    """A signal handler passes the frame that it has interrupted."""
    import threading
    import traceback

    names = {thread.ident: thread.name for thread in threading.enumerate()}
    tops = sys._current_frames()
    tops.pop(threading.get_ident())
    if isinstance(interrupted, type(sys._getframe())):
        tops[threading.get_ident()] = interrupted
    threads = []
    for ident in sorted(tops, key=lambda ident: ident != threading.main_thread().ident):
        frames = [(f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in traceback.walk_stack(tops[ident])]
        threads.append((names.get(ident, hex(ident)), frames[:200]))
    return {"pid": os.getpid(), "rank": os.environ.get("RANK"), "threads": threads[:100]}


def answer(folder: str, interrupted: object = None) -> None:
    try:
        with open(os.path.join(folder, ANSWERS), "ab", buffering=0) as file:
            file.write(("\n" + ascii(describe(interrupted)) + "\n").encode())
    except Exception:  # It would be raised in the script.
        return


def arm(folder: str) -> None:
    """Having the file open is what shows that a process may be signalled."""
    file = os.open(os.path.join(folder, ANSWERS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for number in filter(None, (IN_C, ALONE_IN_C)):
        if signal.getsignal(number) == signal.SIG_DFL and not _files:
            _ignore(number)  # faulthandler puts this back as the process exits.
        faulthandler.register(number, file, all_threads=number == IN_C)
    while _files:
        os.close(_files.popitem()[1])
    _files[folder] = file


def disarm(folder: str) -> None:
    if folder in _files:
        for number in filter(None, (IN_C, ALONE_IN_C)):
            faulthandler.unregister(number)
        os.close(_files.pop(folder))


def _ignore(number: int) -> None:
    try:
        signal.signal(number, signal.SIG_IGN)
    except ValueError:  # Only the main thread can.
        return


def _customize(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # The one that this has hidden.
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)
        if IN_C and os.access(folder, os.W_OK):
            arm(folder)
            signal.signal(IN_PYTHON, lambda _, frame: answer(folder, frame))
            signal.siginterrupt(IN_PYTHON, False)
            atexit.register(_ignore, IN_PYTHON)  # The exit would put the default back, which kills.


if __name__ == "sitecustomize":
    _customize(os.path.dirname(__file__))
