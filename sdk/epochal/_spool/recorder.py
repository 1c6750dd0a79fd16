"""Moves what waits in memory to the spool: in the background within half a second, and at once before a barrier."""

import json
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone

from pydantic import BaseModel

from epochal import _cuda, _masking
from epochal._config import valid_text
from epochal._errors import SpoolError
from epochal._notices import Notices
from epochal._spool.records import Kind
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._threads import Pool, start_thread
from epochal.protocol import batch, limits
from epochal.protocol.orders import ReportedKind, ReportEvent
from epochal.protocol.secrets import mask_shapes

_INTERVAL = 0.4
_TICKS_A_SEND = 3
"""A write already survives a kill. A request, and a sync against power cuts, cost far more, and so come less often."""
_CONSOLE_CHARS = limits.MIB // 4


class Recorder:
    def __init__(
        self,
        spool: Spool,
        sender: Sender | None,
        notices: Notices,
        take_rows: Callable[[], Sequence[Sequence[batch.Group]]] = list,
        take_histograms: Callable[[Sequence[batch.Group]], Iterable[bytes]] = lambda _: (),
    ) -> None:
        self.spool = spool
        self.sender = sender
        """None when offline."""
        self.loss: SpoolError | None = None
        """Why some records could be kept neither on disk nor in memory."""
        self.on_tick: list[Callable[[], object]] = []
        self.before_checkpoint: Callable[[], object] = lambda: None
        self.notices = notices
        self._take_rows, self._take_histograms = take_rows, take_histograms
        self._order = threading.RLock()
        self._console: deque[str] = deque()
        self._console_seq = 0
        self._closed = threading.Event()
        self._masker = _masking.Masker()
        self._aside: Pool | None = Pool("record", 1)
        self._thread = start_thread("spool", self._work)

    def print(self, text: str) -> None:
        self._console.append(text)

    def record(self, kind: Kind, payload: BaseModel) -> None:
        """Append a record after everything that was logged before this call."""

        def append() -> None:
            with self._order:
                self._write_out()
                self._append(kind, payload)
            self._wake_sender()

        if kind == Kind.CHECKPOINT:
            self.before_checkpoint()
        self._uninterrupted(append)

    def event(self, kind: ReportedKind, at: float | None = None, key: str | None = None, **details: object) -> None:
        """`at` is when it happened, if that was before now. An attempt has one event for each `key`."""
        moment = datetime.fromtimestamp(time.time() if at is None else at, timezone.utc)
        event = ReportEvent(key=key or secrets.token_hex(8), kind=kind, time=moment, details=details)
        self.record_at_once(Kind.EVENT, event)

    def record_at_once(self, kind: Kind, payload: BaseModel) -> None:
        """It does not wait for the points before it, whose values may be on a GPU that hangs."""
        self._append(kind, payload)
        self._wake_sender()

    def drain(self, send: bool = True) -> None:
        self._uninterrupted(self._write_out)
        if send:
            self._wake_sender()

    def _uninterrupted(self, work: Callable[[], None]) -> None:
        """Ctrl-C may strike the main thread between taking rows from memory and writing them."""
        _cuda.await_values()
        if threading.current_thread() is threading.main_thread() and (aside := self._aside):
            aside.submit(work).result()
        else:
            work()

    def _write_out(self) -> None:
        with self._order:
            batches = self._take_rows()
            for groups in batches:
                self._append(Kind.SCALARS, batch.encode(groups))
            for packed in self._take_histograms([group for groups in batches for group in groups]):
                self._append(Kind.HISTOGRAMS, packed)
            text = "".join([self._console.popleft() for _ in range(len(self._console))])
            self._masker.add(_masking.known)
            text = mask_shapes(self._masker.feed(text) + (self._masker.finish() if self._closed.is_set() else ""))
            for start in range(0, len(text), _CONSOLE_CHARS):
                self._console_seq += 1
                piece = [self._console_seq, valid_text(text[start : start + _CONSOLE_CHARS])]
                self._append(Kind.CONSOLE, json.dumps(piece, ensure_ascii=False).encode())

    def _append(self, kind: Kind, payload: BaseModel | bytes) -> None:
        try:
            self.spool.append(kind, payload)
        except SpoolError as error:
            self.loss = error
            self.notices.warn(f"{error} Memory is full too, so records are being lost.", "spool loss")
        if cause := self.spool.log.write_error:
            message = f"Cannot write to the spool {self.spool.folder}: {cause.strerror}. Records wait in memory."
            self.notices.warn(message, "spool")

    def _wake_sender(self) -> None:
        if self.sender:
            self.sender.wake()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self.drain()
        if aside := self._aside:
            self._aside = None
            aside.close()

    def _work(self) -> None:
        ticks, sent = 0, -math.inf
        while not self._closed.wait(_INTERVAL):
            try:
                for callback in self.on_tick:
                    callback()
                self._write_out()
                if ticks % _TICKS_A_SEND == 0:
                    if self.sender and (ticks - sent) * _INTERVAL >= self.sender.client.send_seconds:
                        self.sender.wake()
                        sent = ticks
                    self.spool.log.sync()
                ticks += 1
            except Exception as error:
                self.notices.warn(f"Could not move records to the spool: {error!r}", "recorder")
