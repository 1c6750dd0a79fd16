"""What the gate and the agent tell each other: lines of JSON on a socket, which /proc cannot open as it can a pipe."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from epochal.protocol import limits
from epochal_worker.agent.options import Options


class Start(BaseModel):
    url: str
    worker_id: str
    options: Options
    user: str
    secret: list[Path]
    """What the jobs' user must not be able to read."""
    trusted: list[Path]
    """And to change."""
    log_format: str


class Call(BaseModel):
    """A request to the server, with the worker's token."""

    id: int
    method: str
    path: str
    body: dict[str, Any]
    timeout: float


class Refusal(BaseModel):
    message: str
    status: int | None = None
    """None for an outage."""
    code: str = ""


class Answer(BaseModel):
    id: int
    reply: Any = None
    refusal: Refusal | None = None


class FromGate(BaseModel):
    start: Start | None = None
    answer: Answer | None = None
    signal: int | None = None


class FromAgent(BaseModel):
    """With neither, it is ready."""

    call: Call | None = None
    error: str | None = None


Heard = TypeVar("Heard", bound=BaseModel)


class Channel(Generic[Heard]):
    def __init__(self, connection: socket.socket, heard: type[Heard]) -> None:
        self._connection, self._heard = connection, heard
        self._lines = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: BaseModel) -> None:
        """That the other side is gone shows in reading."""
        with self._sending, suppress(OSError):
            self._connection.sendall(message.model_dump_json().encode() + b"\n")

    def __iter__(self) -> Iterator[Heard]:
        with suppress(OSError, ValueError):
            while line := self._lines.readline(2 * limits.BODY_BYTES):
                yield self._heard.model_validate_json(line)

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
