"""The process that has the worker's token. It makes a few requests for the agent, and opens no file of a job.

`assigned/UID/` has an empty file for each attempt that it has claimed and not yet reported. `users/UID/` is the agent's
workspace, which the gate makes and never enters.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import epochal
import epochal_worker
from epochal import ApiError, AuthError, EpochalError, NotFoundError, Settings, UnreachableError, UsageError
from epochal.internal import Transport, route, start_thread, write_atomically
from epochal.protocol.files import LeaveOutputs
from epochal.protocol.jobs import Claim, Claimed, RegisterWorker, RenewJobToken, WorkerBeat
from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent.agent import on_stop_signals
from epochal_worker.agent.options import Options
from epochal_worker.agent.workspace import Workspace
from epochal_worker.separation.channel import Answer, Call, Channel, FromAgent, FromGate, Refusal, Start
from epochal_worker.separation.users import User

_FINISH = re.compile(r"(/runs/[^/]+)/attempts/([0-9]{1,9})/finish")
_LEFT = re.compile(r"(/runs/[^/]+)/outputs/left")
_CALLS_AT_ONCE = 256


def refuse_others_jobs(workspace: Workspace, user: User | None) -> None:
    for mark in workspace.root.glob("assigned/*/*"):
        if user is None or mark.parent.name != str(user.uid):
            raise UsageError(
                f"The folder {workspace.root} has jobs that ran as the user {mark.parent.name}, and are not reported"
                " yet. Start this worker with that --run-as once more, or give it another folder with --dir."
            )


class Rules:
    """Which requests the agent may have made: those of this worker, about the attempts that it was given."""

    def __init__(self, transport: Transport, worker_id: str, options: Options, assigned: Path) -> None:
        self._transport, self._options, self._assigned = transport, options, assigned
        self._address = route("workers", worker_id)

    def call(self, call: Call) -> Any:
        def send(body: BaseModel) -> Any:
            return self._transport.call(call.method, call.path, body, timeout=call.timeout)

        asked = call.method, call.path
        if asked == ("PUT", self._address):
            fixed = self._options.model_dump(include={"name", "queues"})
            return send(RegisterWorker(**call.body | fixed))
        if asked == ("POST", f"{self._address}/heartbeat"):
            return send(WorkerBeat(**call.body))
        if asked == ("POST", f"{self._address}/claim"):
            reply = send(Claim(**call.body))
            if given := Claimed.model_validate(reply).assignment:
                write_atomically(self._mark(route("runs", given.run.id), given.run.attempt), b"")
            return reply
        if asked == ("POST", f"{self._address}/tokens"):
            renewal = RenewJobToken(**call.body)
            self._require(route("runs", renewal.run), renewal.attempt)
            return send(renewal)
        if call.method == "POST" and (found := _LEFT.fullmatch(call.path)):
            self._require(found[1], (left := LeaveOutputs(**call.body)).attempt)
            return send(left)
        if call.method == "POST" and (found := _FINISH.fullmatch(call.path)):
            mark = self._require(found[1], int(found[2]))
            try:
                reply = send(FinishAttempt(**call.body))
            except ApiError as error:
                if not isinstance(error, AuthError):
                    mark.unlink(missing_ok=True)
                raise
            mark.unlink(missing_ok=True)
            return reply
        raise AuthError("The worker makes no such request for a job.", 403, "forbidden")

    def forget_all_but(self, offer: RegisterWorker) -> None:
        """The server takes back the attempts that a worker lacks when it registers."""
        held = {self._mark(route("runs", own.run), own.attempt) for own in offer.holding}
        for mark in set(self._assigned.iterdir()) - held:
            mark.unlink()

    def _mark(self, run_route: str, attempt: int) -> Path:
        return self._assigned / f"{run_route.removeprefix('/runs/')}-{attempt}"

    def _require(self, run_route: str, attempt: int) -> Path:
        if (mark := self._mark(run_route, attempt)) not in set(self._assigned.iterdir()):
            raise NotFoundError("This worker was not given that attempt, or has reported it.", 404, "not_found")
        return mark


class Gate(ExitStack):
    """Entering it starts the agent, and raises UsageError unless that can work, and its user is apart."""

    def __init__(
        self,
        transport: Transport,
        workspace: Workspace,
        options: Options,
        user: User,
        secret: Sequence[Path],
        log_format: str,
    ) -> None:
        super().__init__()
        self._root, self._user = workspace.root, user
        self._assigned = self._root / "assigned" / str(user.uid)
        self._rules = Rules(transport, workspace.worker_id, options, self._assigned)
        self._is_new = True
        self._start = Start(
            url=transport.url,
            worker_id=workspace.worker_id,
            options=options.model_copy(update={"folder": self._root / "users" / str(user.uid)}),
            user=user.name,
            secret=list(secret),
            trusted=[*secret, *_own_code(), self._root, workspace.jobs, Settings().home.expanduser().absolute()],
            log_format=log_format,
        )

    def __enter__(self) -> "Gate":
        with ExitStack() as trial:
            ours, theirs = socket.socketpair()
            trial.enter_context(ours)
            with theirs:
                self._agent = self._start_agent(theirs)
            self._channel = Channel(ours, FromAgent)
            trial.callback(self._agent.wait)
            trial.callback(self._channel.close)  # The agent then exits, and its jobs end with it.
            self._channel.send(FromGate(start=self._start))
            if (first := next(iter(self._channel), None)) is None:
                raise UsageError(f"{self._user.name} cannot run Epochal with {sys.executable}. Let all read both.")
            if first.error:
                raise UsageError(first.error)
            self.push(trial.pop_all())
        return self

    def serve(self) -> None:
        """Until the agent ends."""
        on_stop_signals(lambda number, _: start_thread("signal", lambda: self._channel.send(FromGate(signal=number))))
        self._channel.send(FromGate())
        room = threading.Semaphore(_CALLS_AT_ONCE)
        for message in self._channel:
            if message.error:
                raise EpochalError(message.error)
            if message.call:
                room.acquire()
                start_thread("call", partial(self._answer, message.call, room))
        self._channel.close()
        if (code := self._agent.wait()) not in (0, -signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP):
            raise EpochalError(f"The process that runs jobs as {self._user.name} ended with {code}. Start it again.")

    def _answer(self, call: Call, room: threading.Semaphore) -> None:
        answer = Answer(id=call.id)
        try:
            answer.reply = self._rules.call(call)
            if call.method == "PUT" and self._is_new:  # Later, a claim may be on its way.
                self._is_new = False
                self._rules.forget_all_but(RegisterWorker(**call.body))
        except ApiError as error:
            answer.refusal = Refusal(message=str(error), status=error.status, code=error.code)
        except (UnreachableError, OSError) as error:
            answer.refusal = Refusal(message=str(error))
        except Exception as error:
            answer.refusal = Refusal(message=str(error), status=400, code="invalid")
        self._channel.send(FromGate(answer=answer))
        room.release()

    def _start_agent(self, connection: socket.socket) -> "subprocess.Popen[bytes]":
        user, folder = self._user, self._start.options.folder
        for own in (self._assigned.parent, self._assigned):
            _make_own(own, 0o700)
        _make_own(folder.parent, 0o711)
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700)
        os.chown(folder, user.uid, user.groups[0], follow_symlinks=False)
        self._root.chmod(0o711)
        try:
            return subprocess.Popen(
                # Jobs can write to their user's own site-packages, which -s leaves out.
                [sys.executable, "-s", "-m", "epochal_worker.separation.behind_gate"],
                stdin=connection.fileno(),
                cwd="/",
                env=user.variables(folder),
                user=user.uid,
                group=user.groups[0],
                extra_groups=user.groups,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(
                f"{user.name} cannot run {sys.executable}: {error.strerror}. Install Python and Epochal where all can"
                " read them, such as in /opt."
            ) from None


def _make_own(folder: Path, mode: int) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise UsageError(f"{folder} is a link, or another user's. Remove it, or choose another folder with --dir.")
    folder.chmod(mode)


def _own_code() -> list[Path]:
    packages = [Path(str(package.__file__)).parent for package in (epochal, epochal_worker)]
    return [Path(sys.executable), Path(sys.prefix), *packages, *(Path(entry).absolute() for entry in sys.path)]
