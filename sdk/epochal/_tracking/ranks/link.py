"""A connection between rank 0 and another rank: lines of JSON, some followed by a blob's bytes."""

import json
import socket
from contextlib import suppress
from typing import Any

from epochal import _errors
from epochal._errors import ApiError, EpochalError, RankError

Message = dict[str, Any]

_PIECE_BYTES = 1 << 16
_LONGEST_LINE = 1 << 26


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # A host that loses power closes nothing. These notice it in three minutes, not two hours.
        for option, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 20), ("TCP_KEEPCNT", 6)):
            with suppress(AttributeError, OSError):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def send(self, message: Message, data: bytes = b"") -> None:
        """If the peer is gone, the next `receive` says so, and why."""
        with suppress(OSError):
            self.socket.sendall(json.dumps({**message, "bytes": len(data)} if data else message).encode() + b"\n")
            if data:
                self.socket.sendall(data)

    @property
    def has_message(self) -> bool:
        return b"\n" in self._buffer

    def receive(self) -> Message | None:
        """None if the peer is gone."""
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _LONGEST_LINE or not self._fill():
                return None
        message: Message = json.loads(self._buffer[:end])
        del self._buffer[: end + 1]
        return message

    def receive_bytes(self, size: int) -> bytearray:
        data, have = bytearray(size), min(size, len(self._buffer))
        data[:have] = self._buffer[:have]
        del self._buffer[:have]
        while have < size:
            if not (count := self.socket.recv_into(memoryview(data)[have:], 0, socket.MSG_WAITALL)):
                raise ConnectionError("the other rank has gone")
            have += count
        return data

    def _fill(self) -> bool:
        try:
            piece = self.socket.recv(_PIECE_BYTES)
        except OSError:
            return False
        self._buffer += piece
        return bool(piece)

    def close(self) -> None:
        # Closing with bytes unread resets the connection, which could cost the peer the last message.
        with suppress(OSError):
            self.socket.setblocking(False)
            self.socket.recv(_PIECE_BYTES)
        self.socket.close()


def pack_error(error: BaseException, rank: int) -> Message:
    """Epochal's own errors keep their class, so that every rank takes the same `except`."""
    if isinstance(error, RankError):
        return {"class": None, "text": str(error)}
    known = next((kind for kind in type(error).__mro__ if kind.__module__ == _errors.__name__), None)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    details = [error.status, error.code, error.field] if isinstance(error, ApiError) else []
    text = text if text.startswith("On rank ") else f"On rank {rank}: {text}"
    return {"class": known and known.__name__, "text": text, "details": details}


def unpack_error(packed: Message) -> EpochalError:
    kind = getattr(_errors, packed["class"] or "", None)
    if isinstance(kind, type) and issubclass(kind, EpochalError):
        return kind(packed["text"], *packed["details"])
    return RankError(packed["text"])
