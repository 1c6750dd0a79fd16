"""An attempt's output has a spool of its own, whose sender also keeps the lease."""

import time
from collections import deque

from epochal.internal import (
    JobFolder,
    Meta,
    Notices,
    Recorder,
    Rows,
    Sender,
    Spool,
    SpoolClient,
    Transport,
    spool_folders,
)
from epochal.protocol.batch import NO_STEP
from epochal.protocol.nodes import PEER_STOPPED
from epochal.protocol.orders import STOP_CAUSES
from epochal.protocol.runs import StartedRun
from epochal_worker.job.outcome import StopReason

_TAIL_CHARS = 1024 * 1024


class Console:
    def __init__(self, transport: Transport, run: StartedRun, job: JobFolder) -> None:
        home = job.path / "console"
        meta = Meta(url=transport.url, run=run.id, attempt=run.attempt, node=job.node() or 0)
        earlier = spool_folders(home)
        spool = (Spool.take_over(earlier[0], is_orphan=True) if earlier else None) or Spool.create(home, meta)
        client = SpoolClient(spool, transport, Notices(silent=True))
        client.started = run
        self.sender = Sender(client, beats=True)
        self._rows = Rows()
        self.recorder = Recorder(spool, self.sender, Notices(), lambda: self._rows.take(lambda *_: None))

        def pass_on_request() -> None:
            if client.take_request("save"):
                job.save.touch()

        self.recorder.on_tick.append(pass_on_request)

    def log(self, values: dict[str, float]) -> None:
        self._rows.add(tuple(values), NO_STEP, values.values())

    def stop_reason(self) -> StopReason | None:
        return "revoked" if self.sender.is_locked_out else told_by_server(self.sender.stop_reason)


class Tail:
    """The end of what a job has printed."""

    def __init__(self) -> None:
        self._pieces: deque[tuple[float, str]] = deque()
        self._size = 0

    def add(self, text: str) -> None:
        self._pieces.append((time.monotonic(), text))
        self._size += len(text)
        while self._size - len(self._pieces[0][1]) >= _TAIL_CHARS:
            self._size -= len(self._pieces.popleft()[1])

    def of_the_last(self, seconds: float) -> str:
        since = time.monotonic() - seconds
        return "".join(text for moment, text in self._pieces.copy() if moment >= since)


def told_by_server(stop: str | None) -> StopReason | None:
    if stop == PEER_STOPPED:
        return "peer_stopped"
    if stop in STOP_CAUSES:
        return stop
    return "cancelled" if stop == "cancelled" else "fenced" if stop else None
