"""What the agent asks of each place where jobs can run. `local` and `slurm` are the two that there are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from pydantic import BaseModel

from epochal import NotFoundError
from epochal.internal import JobFolder, Transport, route
from epochal.protocol.jobs import Assignment, JobToken, RegisterWorker, RenewJobToken
from epochal.protocol.nodes import Gpu
from epochal.protocol.runs import FinishAttempt, StartedRun
from epochal_worker.agent.workspace import Workspace
from epochal_worker.job.console import Console
from epochal_worker.job.host import Host

NO_TOKEN = "none"
"""No token at all would make a transport look for a stored one."""


class Caller(Protocol):
    def call(self, method: str, path: str, body: BaseModel, *, timeout: float = 60) -> Any: ...


@dataclass
class Allocation:
    """This worker's part in one attempt."""

    host: Host
    as_worker: Caller
    """It is the host's own transport, unless jobs run as another user."""
    workspace: Workspace
    run: StartedRun
    gpus: Sequence[Gpu] = ()
    waiting: str | None = None
    """Why its job has not begun, for the run's page."""
    console: Console | None = None
    """While it is open, the worker keeps the lease."""
    share: float = 1
    """How much of each of its GPUs it has."""
    node: int | None = None
    """Which of several nodes it is. None if it answers for the whole attempt."""
    brought_token: str | None = None
    """The EPOCHAL_TOKEN that the job was submitted with, by which it may have written to other runs."""

    def __post_init__(self) -> None:
        self.job = JobFolder(self.workspace.jobs / f"{self.run.id}-{self.run.attempt}")
        self.node = self.job.node()
        self.outcome_file = self.job.path / "outcome.json"
        self._as_job: Host | None = None

    @property
    def is_apart(self) -> bool:
        return self.as_worker is not self.host.transport

    def with_token(self, token: str) -> Host:
        return replace(self.host, transport=Transport(self.host.transport.url, token))

    def as_job(self, anew: bool = False) -> Host:
        """With the job's rights and no more. The token that it ran with may have ended, or been lost in a kill."""
        if anew or self._as_job is None:
            address = route("workers", self.workspace.worker_id, "tokens")
            request = RenewJobToken(run=self.run.id, attempt=self.run.attempt)
            try:
                reply = self.host.persist(lambda: self.as_worker.call("POST", address, request))
            except NotFoundError:
                reply = {"token": NO_TOKEN}
            self._as_job = self.with_token(JobToken.model_validate(reply).token)
        return self._as_job

    def open_console(self, host: Host | None = None) -> Console:
        self.console = self.console or Console((host or self.host).transport, self.run, self.job)
        return self.console


class Launcher(Protocol):
    """Starts, watches and stops one allocation. What its job leaves is delivered by `execution`."""

    outlives_worker: bool
    """Whether the job goes on while no worker runs."""

    def start(self, assignment: Assignment) -> None:
        """Take the job, whose folder is empty. What may have to wait, such as a submission, is left to `watch`."""

    def watch(self) -> FinishAttempt | None:
        """The outcome, once no process of the job is left, or None if the worker stops and the job outlives it.

        Without a `start`, it is of the job that an earlier life of the worker left in the folder.
        """

    def stop(self) -> None:
        """The server has withdrawn the attempt. This is called from another thread, and does not wait."""


class Backend(Protocol):
    """A place where jobs run. A worker has one."""

    def open(self, host: Host, offer: RegisterWorker) -> None:
        """When the worker starts, fill in the GPUs that the agent shares out, and the slots unless --slots has."""

    def trouble(self) -> str | None:
        """Why the worker should take no job now."""

    def launcher(self, allocation: Allocation) -> Launcher:
        """Raises UsageError if the allocation's folder holds a job that only another backend can follow."""
