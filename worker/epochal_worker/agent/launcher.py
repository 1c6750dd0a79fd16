"""What the agent asks of each place where jobs can run. `local` and `slurm` are the two that there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from epochal.internal import JobFolder
from epochal.protocol.jobs import Assignment, RegisterWorker
from epochal.protocol.nodes import Gpu
from epochal.protocol.runs import FinishAttempt, StartedRun
from epochal_worker.agent.workspace import Workspace
from epochal_worker.job.console import Console
from epochal_worker.job.host import Host


@dataclass
class Allocation:
    """This worker's part in one attempt."""

    host: Host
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

    def __post_init__(self) -> None:
        self.job = JobFolder(self.workspace.jobs / f"{self.run.id}-{self.run.attempt}")
        self.node = self.job.node()
        self.outcome_file = self.job.path / "outcome.json"

    def open_console(self) -> Console:
        self.console = self.console or Console(self.host.transport, self.run, self.job)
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
