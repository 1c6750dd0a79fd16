"""The agent, as the jobs' user. Its input is the socket to the gate, and it ends when that does."""

import itertools
import os
import queue
import socket
import sys
import threading
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel

from epochal import ApiError, EpochalError, Settings, UnreachableError, UsageError
from epochal.internal import REFUSALS, LogFormat, Transport, log_to_stderr, start_thread
from epochal_worker.agent import privileges
from epochal_worker.agent.agent import Agent
from epochal_worker.agent.launcher import NO_TOKEN
from epochal_worker.agent.workspace import Workspace
from epochal_worker.separation import users
from epochal_worker.separation.channel import Answer, Call, Channel, FromAgent, FromGate, Start
from epochal_worker.starting import backend_for


class ThroughGate:
    def __init__(self, channel: Channel[FromGate]) -> None:
        self._channel, self._ids = channel, itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Answer]] = {}
        self.is_open = threading.Event()
        start_thread("gate", self._listen)

    def call(self, method: str, path: str, body: BaseModel, *, timeout: float = 60) -> Any:
        fields = body.model_dump(mode="json", exclude_unset=True, by_alias=True)
        call = Call(id=next(self._ids), method=method, path=path, body=fields, timeout=timeout)
        answers = self._waiting.setdefault(call.id, queue.SimpleQueue())
        self._channel.send(FromAgent(call=call))
        answer = answers.get()
        if (refusal := answer.refusal) is None:
            return answer.reply
        if refusal.status is None:
            raise UnreachableError(refusal.message)
        raise REFUSALS.get(refusal.status, ApiError)(refusal.message, refusal.status, refusal.code)

    def _listen(self) -> None:
        for message in self._channel:
            self.is_open.set()
            if message.answer:
                self._waiting.pop(message.answer.id).put(message.answer)
            if message.signal:
                os.kill(os.getpid(), message.signal)
        os._exit(1)  # As if it had been killed with the worker.


def _can_write(folder: Path) -> bool:
    return os.access(next(path for path in (folder, *folder.parents) if os.path.lexists(path)), os.W_OK)


def _run(channel: Channel[FromGate], start: Start) -> None:
    options = start.options
    users.require_powerless(start.user, start.secret, start.trusted)
    if closed := next((path for path in options.folder.parents[::-1] if not os.access(path, os.X_OK)), None):
        raise UsageError(f"{start.user} cannot enter {closed}. Choose a --dir outside it, such as in /var/lib.")
    if not os.access(options.python, os.X_OK):
        raise UsageError(f"{start.user} cannot run {options.python}. Check --python.")
    if (cache := Settings().environments_dir) and not _can_write(cache.expanduser().absolute()):
        raise UsageError(f"{start.user} cannot write to {cache}. Correct EPOCHAL_ENVIRONMENTS_DIR, or its owner.")
    workspace = Workspace(options.folder)
    workspace.worker_id = start.worker_id
    Path.home().mkdir(mode=0o700, exist_ok=True)
    gate = ThroughGate(channel)
    agent = Agent(backend_for(options), options, workspace, Transport(start.url, NO_TOKEN), gate)
    channel.send(FromAgent())
    gate.is_open.wait()
    agent.run()


def main() -> int:
    privileges.hide_process()  # It is given every job's secrets.
    channel = Channel(socket.socket(fileno=os.dup(0)), FromGate)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    start = next(iter(channel), FromGate()).start
    if start is None:
        return 1
    log_to_stderr("epochal_worker", cast(LogFormat, start.log_format))
    try:
        _run(channel, start)
    except (EpochalError, OSError) as error:
        channel.send(FromAgent(error=str(error)))
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    os._exit(status)  # A thread is still reading from the gate.
