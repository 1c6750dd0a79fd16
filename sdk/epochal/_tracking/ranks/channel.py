"""A rank's second connection to rank 0, over which their background threads carry a save to its end."""

import math
import socket
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from epochal._job import JobFolder
from epochal._settings import Settings
from epochal._threads import Pool, start_thread
from epochal._tracking.ranks.link import Link, Message

TICK_SECONDS = 0.25
_TICKS_A_BEAT = 2
_GOODBYE_SECONDS = 1
_CUT_OFF_SECONDS = 3


def most_silence(settings: Settings) -> tuple[float, str]:
    """How long a rank that a save needs may be silent, and the words for that."""
    if settings.job and settings.hang_timeout > _CUT_OFF_SECONDS and JobFolder(settings.job).cut_off.exists():
        return _CUT_OFF_SECONDS, "after the job had lost a node"
    return settings.hang_timeout, f"for {settings.hang_timeout:g} s (EPOCHAL_HANG_TIMEOUT)"


class Channel:
    """Posting never blocks. Both ends send beats, so that a peer that hangs can be told from one that is busy."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._writer = Pool("channel", 1)
        self._last: Future[None] | None = None
        self._ticks = self._silent_ticks = 0
        self._limit = math.inf
        self._is_handling = False

    def listen(self, handle: Callable[[Message, bytearray], None], lost: Callable[[], None]) -> None:
        """`handle` gets each message with the bytes that came with it, and `lost` hears that no more will come."""

        def read() -> None:
            try:
                with suppress(OSError, ValueError):
                    while (message := self.link.receive()) is not None:
                        data = self.link.receive_bytes(message.get("bytes", 0))
                        self._silent_ticks, self._is_handling = 0, True
                        if message:
                            handle(message, data)
                        self._is_handling = False
            finally:
                self.cut()
                lost()
                self._writer.submit(self.link.socket.close)
                self._writer.close()

        start_thread("channel", read)

    def post(self, message: Message, data: bytes = b"") -> Future[None]:
        self._last = sent = self._writer.submit(partial(self.link.send, message, data))
        return sent

    def tick(self, limit: float) -> bool:
        """Whether the peer has been silent for `limit` seconds.

        It counts ticks and not the clock, so that time in which this process was itself suspended does not count.
        """
        self._ticks += 1
        if self._ticks % _TICKS_A_BEAT == 0 and (not self._last or self._last.done()):
            self.post({})
        is_counting = limit == self._limit and not self._is_handling
        self._limit, self._silent_ticks = limit, self._silent_ticks + 1 if is_counting else 0
        return self._silent_ticks * TICK_SECONDS > limit

    def cut(self) -> None:
        with suppress(OSError):
            self.link.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Send what has been posted. The peer then closes its end, so that no reset overtakes the last message."""
        wait([self._writer.submit(partial(self.link.socket.shutdown, socket.SHUT_WR))], _GOODBYE_SECONDS)
