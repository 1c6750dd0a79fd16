"""Watches the processes on one host: it records their stalls, and answers requests for their stacks."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from epochal._errors import EpochalError
from epochal._retrying import retrying
from epochal._spool.recorder import Recorder
from epochal._stalls import collecting, progress
from epochal._stalls.judging import Judge, Pulse
from epochal._threads import start_thread
from epochal._transport import route
from epochal.protocol.stacks import NODE_BYTES, ReportStacks, Stack, Stall, fit, summarize

_TICK_SECONDS = 0.5
_PULSE_SECONDS = 3
"""Inside the script's process, the pulse takes time from its loop."""
_LONGEST_TICK = 5.0
"""A longer one means that this was suspended too."""


class Verdict(BaseModel):
    """A stall. Each node reports its stacks under the same key, and the server makes one event of them."""

    key: str
    seconds: float
    at: float
    restarts: bool


class Watcher:
    """Subclasses say what else they see, and with whom they share it."""

    def __init__(self, folder: Path, recorder: Recorder, judge: Judge, stacks: Callable[[], list[Stack]]) -> None:
        self.folder, self.recorder, self.judge = folder, recorder, judge
        self._stacks = stacks
        self._closed = threading.Event()
        self._looked = time.monotonic()

    def start(self) -> None:
        start_thread("stalls", self._work)

    def close(self) -> None:
        self._closed.set()

    def _work(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            try:
                self.look()
            except Exception as error:
                self.recorder.notices.warn(f"Could not watch for stalls: {error!r}", "stalls")

    def pulse(self) -> Pulse:
        notes = progress.notes(self.folder)
        living = [(note, process) for note in notes if (process := note.process())]
        marks = sum(note.marks for note in notes)
        with suppress(OSError):
            marks += (self.folder / progress.BESIDE).stat().st_mtime_ns
        is_working = any(note.is_working for note, _ in living)
        is_paused = any(note.is_paused and not collecting.is_stopped(process) for note, process in living)
        return Pulse(marks=marks, is_open=bool(living), is_working=is_working, is_paused=is_paused)

    def look(self) -> None:
        self.answer()
        is_due = time.monotonic() - self._looked >= min(self.judge.record_after / 10, _PULSE_SECONDS)
        if is_due and (verdict := self.decide(self.pulse())):
            self.record(verdict)

    def decide(self, pulse: Pulse) -> Verdict | None:
        before, self._looked = self._looked, time.monotonic()
        change = self.judge.advance(pulse, min(self._looked - before, _LONGEST_TICK))
        if change == "progressing":
            self.recorder.event("progressing", seconds=round(self.judge.last_idle, 1))
        elif change:
            seconds = round(self.judge.idle, 1)
            return Verdict(key=secrets.token_hex(8), seconds=seconds, at=time.time(), restarts=change == "restart")
        return None

    def record(self, verdict: Verdict) -> None:
        since = datetime.fromtimestamp(verdict.at - verdict.seconds, timezone.utc)
        found = vars(summarize(self._take_stacks()))
        stall = Stall(seconds=verdict.seconds, since=since, restarted=verdict.restarts, **found)
        if not self._closed.is_set():
            self.recorder.event("stalled", verdict.at, verdict.key, **stall.model_dump(mode="json"))

    def answer(self) -> None:
        sender = self.recorder.sender
        if sender and (request := sender.client.take_request("stacks")):
            meta, report = sender.client.spool.meta, ReportStacks(request=request, stacks=self._take_stacks())
            address = route("runs", meta.run, "attempts", meta.attempt, "nodes", meta.node, "stacks")
            with suppress(EpochalError):  # Whoever has asked can ask again.
                retrying(partial(sender.client.transport.call, "PUT", address, report, timeout=5), 3)

    def _take_stacks(self) -> list[Stack]:
        node = self.recorder.spool.meta.node
        return fit([own.model_copy(update={"node": node}) for own in self._stacks()], NODE_BYTES)
