"""Asks the processes on this host for their stacks."""

import ast
import math
import os
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import psutil

from epochal import _masking
from epochal._config import valid_text
from epochal._stalls import answering, progress
from epochal.protocol.stacks import TEXT_CHARS, Frame, Stack, Thread

_ANSWER_SECONDS = 1.0
_QUIET_SECONDS = 0.05
_RESTING_SECONDS = 0.015
"""Of CPU time, while an answer is awaited. Threads that only wait for the GIL use less."""
_MOST_HELPERS = 16
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?+) in (.*)$', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread |Thread |(?=Stack ))(0x[0-9a-f]+|Stack).*$", re.MULTILINE)
_LIBRARY = re.compile(r".*/(?:site|dist)-(packages/.*)|.*/lib(?:64)?/(python3\.\d+t?/.*)")
Threads = Sequence[tuple[str, Sequence[tuple[str, int, str]]]]


def collect(folder: Path, others: Iterable[psutil.Process], root: Path, mask: Callable[[str], str]) -> list[Stack]:
    """Of those that have a run open, and the Python processes among `others`. Paths are relative to `root`."""
    file = folder / answering.ANSWERS
    noted = {process: note for note in progress.notes(folder) if (process := note.process())}
    ranks: dict[psutil.Process, int | None] = {process: note.rank for process, note in noted.items()}
    _add_ranks(ranks, [own for own in others if own not in noted and _has_open(own, file)])
    stopped = {own for own in ranks if is_stopped(own)}
    awake = [own for own in ranks if own not in stopped]
    answers: dict[int, Any] = {}
    with suppress(OSError):
        os.truncate(file, 0)
        (folder / progress.REQUEST).write_text(secrets.token_hex(8))
        used = {own: _used_beside_main(own) for own in awake if own not in noted}
        asked = [own.pid for own in awake if own in noted or _signal(own, own.pid, answering.IN_PYTHON, file)]
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not answers.keys() >= set(asked) and time.monotonic() < deadline:
            time.sleep(_QUIET_SECONDS)
            answers = _read_answers(file)
        for own in awake:
            if own.pid not in answers:
                answers = _read_answers(file) | answers  # It may have come back while others were asked.
            if own.pid in answers:
                continue
            # With a run open a thread would have answered, so the GIL is held. Without, others may be running Python.
            is_still = own in noted or _used_beside_main(own) - used[own] < _RESTING_SECONDS
            number = answering.IN_C if is_still else answering.ALONE_IN_C
            if threads := _dump(own, noted[own].thread if own in noted else 0, number, file):
                answers[own.pid] = {"rank": None, "threads": threads}

    stacks = []
    for own, rank in ranks.items():
        answer = answers.get(own.pid, {"rank": None, "threads": []})
        if rank is None and str(answer["rank"]).isdecimal() and int(answer["rank"]) not in ranks.values():
            rank = ranks[own] = int(answer["rank"])  # It has set the variable itself.
        stack = _as_stack(rank, answer["threads"], root, mask, own.pid)
        stack.state = "stopped" if own in stopped else stack.state
        if own in noted or not any("torch/distributed/launcher/" in frame.file for frame in stack.frames):
            stacks.append(stack)
    helpers = [own for own in stacks if own.rank is None]
    return [own for own in stacks if own.rank is not None] + helpers[:_MOST_HELPERS]


def of_this_process(rank: int) -> Stack:
    return _as_stack(rank, cast(Threads, answering.describe()["threads"]), Path.cwd(), _masking.mask, os.getpid())


def _as_stack(rank: int | None, threads: Threads, root: Path, mask: Callable[[str], str], pid: int | None) -> Stack:
    cleaned: dict[str, str] = {}

    def clean(text: str) -> str:
        if text not in cleaned:
            cleaned[text] = valid_text(mask(text)).replace("\0", " ")[-TEXT_CHARS:]
        return cleaned[text]

    def frame(file: str, line: int, function: str) -> Frame:
        if found := _LIBRARY.match(file):
            file = f"site-{found[1]}" if found[1] else found[2]
        return Frame(file=clean(file.removeprefix(f"{root}/")), line=line, function=clean(function))

    shown = [Thread(name=clean(name), frames=[frame(*own) for own in frames]) for name, frames in threads]
    return Stack(rank=rank, host=socket.gethostname(), pid=pid, state="answered" if shown else "silent", threads=shown)


def _add_ranks(ranks: dict[psutil.Process, int | None], processes: Sequence[psutil.Process]) -> None:
    """A rank's helpers inherit its variable, and come after it among the descendants."""
    for process in processes:
        with suppress(psutil.Error):
            rank = process.environ().get("RANK", "")
            ranks[process] = int(rank) if rank.isdecimal() and int(rank) not in ranks.values() else None


def is_stopped(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def _used_beside_main(process: psutil.Process) -> float:
    """CPU seconds, which include those of threads that have ended."""
    with suppress(psutil.Error, StopIteration):
        main = next(thread for thread in process.threads() if thread.id == process.pid)
        return float(process.cpu_times().user - main.user_time)
    return math.nan


def _has_open(process: psutil.Process, file: Path) -> bool:
    """It reads only the links, since a look at the files themselves could hang on the mount that the process does."""
    with suppress(OSError):
        wanted = file.resolve()
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                if link.readlink() == wanted:
                    return True
    return False


def _signal(process: psutil.Process, thread: int, number: int, file: Path) -> bool:
    """Only if Epochal's handler is in place. Linux prefers the thread whose id is given."""
    with suppress(OSError):
        if number and _has_open(process, file):
            caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/task/{thread}/status").read_text())
            if caught and int(caught[1], 16) >> (number - 1) & 1:
                os.kill(thread, number)
                return True
    return False


def _read_answers(file: Path) -> dict[int, Any]:
    answers = {}
    for line in re.findall(r"^\{.*", file.read_text("ascii", "replace"), re.MULTILINE):
        with suppress(SyntaxError, ValueError, TypeError, KeyError):  # It may be half written.
            answer = ast.literal_eval(line)
            answers[answer["pid"]] = answer
    return answers


def _dump(process: psutil.Process, thread: int, number: int, file: Path) -> Threads:
    """faulthandler does not say which process it speaks for, so they are asked one at a time."""
    start = size = file.stat().st_size
    if not _signal(process, thread or process.pid, number, file):
        return []
    deadline = time.monotonic() + _ANSWER_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_QUIET_SECONDS)
        before, size = size, file.stat().st_size
        if start < before == size:
            break
    _, *parts = _THREAD.split(file.read_bytes()[start:].decode("ascii", "replace"))
    threads: list[tuple[str, list[tuple[str, int, str]]]] = []
    for ident, text in reversed(list(zip(parts[::2], parts[1::2], strict=True))):
        frames = [(path, int(line) if line.isdecimal() else 0, name) for path, line, name in _FRAME.findall(text)]
        is_epochals = any("/epochal/_" in path for path, _, _ in frames[-4:])
        threads.append(("MainThread" if not threads else "epochal-thread" if is_epochals else ident, frames))
    return threads
