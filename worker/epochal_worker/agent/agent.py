"""The worker's main loop: register, claim whatever fits, and stop in good order."""

import logging
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from epochal import _gpus
from epochal._errors import AuthError, EpochalError, NotFoundError, UnreachableError, checking_arguments
from epochal._job import JobFolder
from epochal._threads import start_thread
from epochal._transport import Transport, route
from epochal.protocol.jobs import Claim, Claimed, Gpu, Holding, RegisterWorker, Worker, WorkerBeat
from epochal_worker.agent import catalog
from epochal_worker.agent.execution import Execution
from epochal_worker.agent.host import Host
from epochal_worker.agent.workspace import Workspace

_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        folder: Path,
        name: str | None,
        queues: Sequence[str],
        devices: str | None,
        slots: int | None,
        python: Path,
    ) -> None:
        self._transport = Transport()
        self._gpus = _gpus.discover(devices)
        self._host = Host(self._transport, Workspace(folder), python)
        self._address = route("workers", self._host.workspace.worker_id)
        with checking_arguments():
            self._offer = RegisterWorker(
                name=name or socket.gethostname(),
                host=socket.gethostname(),
                queues=list(queues) or ["default"],
                slots=slots or max(1, len(self._gpus)),
                gpus=self._gpus,
            )
        self._lock = threading.Lock()
        self._executions: list[Execution] = []
        self._paused_until = 0.0
        self._next_pause = _FIRST_PAUSE_SECONDS
        self._paused: str | None = None
        self._beat_seconds = 2.0
        self._complaint: str | None = None

    def run(self) -> None:
        """Until SIGINT, SIGTERM or SIGHUP, which let jobs save and queue them again. A second Ctrl-C kills them."""
        with suppress(UnreachableError):
            self._transport.call("GET", "/auth/me", timeout=5)  # A wrong token should not wait for torch to load.
        self._recover()
        self._offer.recipes = catalog.recipes(self._host.python, self._host.workspace.recipe_cache)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)
        stopping = self._host.stopping
        while not self._try(self._register, fatal=True) and not stopping.wait(1):
            pass
        if not stopping.is_set():
            start_thread("claims", self._claim_jobs)
        while not stopping.is_set():
            self._try(self._beat)
            stopping.wait(self._beat_seconds)
        log.info("Stopping. Running jobs get their grace and are queued again; Ctrl-C kills them at once.")
        self._try(lambda: self._beat(leaving=True))
        for execution in self._running():
            execution.thread.join()

    def _on_signal(self, number: int, _frame: object) -> None:
        # From a thread, because the code that the signal interrupted may hold the event's lock.
        impatient = number == signal.SIGINT and self._host.stopping.is_set()
        start_thread("signal", (self._host.hurrying if impatient else self._host.stopping).set)

    def _try(self, action: Callable[[], None], fatal: bool = False) -> bool:
        try:
            action()
        except EpochalError as error:
            if fatal and not isinstance(error, UnreachableError):
                raise
            if type(error).__name__ != self._complaint and not self._host.stopping.is_set():
                log.warning("%s Trying again.", error)
            self._complaint = type(error).__name__
            return False
        if self._complaint:
            log.info("Connected to %s again.", self._transport.url)
        self._complaint = None
        return True

    def _recover(self) -> None:
        for folder in sorted(self._host.workspace.jobs.iterdir()):
            try:
                run = JobFolder(folder).run()
            except (OSError, ValueError):
                self._host.workspace.retire(folder, keep=False)
            else:
                log.info("Taking over what run %s left here.", run.id)
                self._executions.append(Execution(self._host, run))

    def _running(self) -> list[Execution]:
        with self._lock:
            alive = [execution for execution in self._executions if execution.thread.is_alive()]
            for execution in self._executions:
                if execution not in alive and time.monotonic() >= self._paused_until:
                    self._pause_after(execution)
            self._executions = alive
            return alive.copy()

    def _pause_after(self, ended: Execution) -> None:
        """The full disk may be one that the worker cannot probe. Only the next job can tell, ever more rarely."""
        if ended.ran_out_of_disk:
            self._paused_until = time.monotonic() + self._next_pause
            self._next_pause = min(2 * self._next_pause, _LONGEST_PAUSE_SECONDS)
        else:
            self._next_pause = _FIRST_PAUSE_SECONDS

    def _holding(self) -> list[Holding]:
        return [Holding(run=execution.run.id, attempt=execution.run.attempt) for execution in self._running()]

    def _unassigned_gpus(self) -> list[Gpu]:
        assigned = [gpu for execution in self._running() for gpu in execution.gpus]
        return [gpu for gpu in self._gpus if gpu not in assigned]

    def _pause_reason(self) -> str | None:
        recent = any(job.ran_out_of_disk for job in self._running()) or time.monotonic() < self._paused_until
        return self._host.workspace.trouble() or ("a job has just run out of disk space" if recent else None)

    def _register(self) -> None:
        self._offer.holding = self._holding()
        worker = Worker.model_validate(self._transport.call("PUT", self._address, self._offer))
        self._beat_seconds = min(2.0, worker.lease_seconds / 4)
        log.info(
            "Worker %s is waiting for jobs from %s. Queues: %s. GPUs: %s. Recipes: %s.",
            worker.name,
            self._transport.url,
            ", ".join(worker.queues),
            ", ".join(f"{gpu.index} ({gpu.name})" for gpu in self._gpus) or "none",
            ", ".join(worker.recipes) or "none",
        )

    def _beat(self, leaving: bool = False) -> None:
        occupied = _gpus.occupied(self._unassigned_gpus())
        if (paused := self._pause_reason()) != self._paused:
            log.warning(f"Taking no jobs, because {paused}." if paused else "Taking jobs again.")
        self._paused = paused
        beat = WorkerBeat(paused=paused, occupied=occupied, leaving=leaving, holding=self._holding())
        try:
            self._transport.call("POST", f"{self._address}/heartbeat", beat, timeout=5)
        except NotFoundError:
            if not leaving:
                self._register()

    def _claim_jobs(self) -> None:
        # What an earlier life left goes first. Claiming the same job again would fence it.
        for execution in self._running():
            execution.thread.join()
        key = secrets.token_hex(16)
        while not self._host.stopping.is_set():
            running = self._running()
            if len(running) >= self._offer.slots or not all(execution.holds_lease for execution in running):
                time.sleep(0.05)
            elif self._pause_reason():
                time.sleep(1)
            else:
                try:
                    if self._claim(key):
                        key = secrets.token_hex(16)
                except EpochalError as error:
                    # The heartbeat reports it. The key stays, in case only the reply was lost.
                    time.sleep(5 if isinstance(error, AuthError) else 0.3)
                except Exception:
                    log.exception("Could not claim a job.")
                    time.sleep(5)

    def _claim(self, key: str) -> bool:
        unassigned = self._unassigned_gpus()
        occupied = _gpus.occupied(unassigned)
        free = [gpu for gpu in unassigned if gpu.index not in occupied]
        # The poll is short, because GPUs and disk space come and go while it waits.
        request = Claim(key=key, free_gpus=len(free), wait=2 if self._gpus else 10)
        reply = self._transport.call("POST", f"{self._address}/claim", request, timeout=request.wait + 10)
        assignment = Claimed.model_validate(reply).assignment
        with self._lock:
            if assignment is None or self._host.stopping.is_set():
                return False
            run, needed = assignment.run, assignment.job.gpus
            log.info("Starting run %s (%s), attempt %d.", run.id, run.name, run.attempt)
            chosen = [*free, *(gpu for gpu in unassigned if gpu not in free)][:needed]
            self._executions.append(Execution(self._host, run, assignment, chosen))
        return True
