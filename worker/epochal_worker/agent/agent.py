"""The worker's main loop: register, claim whatever fits, and stop in good order."""

import logging
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence

from epochal import AuthError, EpochalError, NotFoundError, UnreachableError, __version__
from epochal.internal import (
    Transport,
    checking_arguments,
    is_exclusive,
    occupied_gpus,
    route,
    start_thread,
)
from epochal.protocol.jobs import (
    Claim,
    Claimed,
    Holding,
    RegisterWorker,
    Worker,
    WorkerBeat,
    WorkerOrders,
    free_slots,
)
from epochal.protocol.nodes import Gpu
from epochal.protocol.runs import StartedRun
from epochal_worker.agent import catalog, gpus
from epochal_worker.agent.execution import Execution
from epochal_worker.agent.launcher import Allocation, Backend, Caller
from epochal_worker.agent.options import Options
from epochal_worker.agent.workspace import Workspace
from epochal_worker.job.host import Host

_POLL_SECONDS = 25

log = logging.getLogger(__name__)


def on_stop_signals(handler: Callable[[int, object], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)


class Agent:
    def __init__(
        self, backend: Backend, options: Options, workspace: Workspace, transport: Transport, gate: Caller | None = None
    ) -> None:
        """With a `gate`, only that has the worker's token, and each job is served with its own."""
        self._backend, self._workspace, self._url = backend, workspace, transport.url
        self._as_worker: Caller = gate or transport
        self._host = Host(transport, options.python, options.address, environments=workspace.root / "environments")
        self._address = route("workers", workspace.worker_id)
        with checking_arguments():
            self._offer = RegisterWorker(
                name=options.name,
                host=socket.gethostname(),
                release=__version__,
                queues=options.queues,
                slots=options.slots or 0,
            )
        self._lock = threading.Lock()
        self._executions: list[Execution] = []
        self._observing = threading.Lock()
        self._state = WorkerBeat()
        self._reported: WorkerBeat | None = None
        """What the server is known to have."""
        self._reported_at = 0.0
        self._lease = 8.0
        self._complaint: str | None = None

    def run(self) -> None:
        """Until SIGINT, SIGTERM or SIGHUP, which let jobs save and queue them again. A second Ctrl-C kills them."""
        self._executions = [self._execution(run) for run in self._workspace.left_over()]
        self._backend.open(self._host, self._offer)
        self._offer.recipes = catalog.recipes(self._host.python, self._workspace.recipe_cache)
        on_stop_signals(self._on_signal)
        stopping = self._host.stopping
        if not self._take_over():
            return
        start_thread("claims", self._claim_jobs)
        while not stopping.is_set():
            self._pause_between_beats(answered=self._try(self._beat))
        log.info("Stopping. Jobs on this host get their grace and are queued again; Ctrl-C kills them at once.")
        if staying := sum(execution.launcher.outlives_worker for execution in self._running()):
            log.info("Jobs that go on elsewhere, and that it finds again at its next start: %d.", staying)
        self._try(lambda: self._beat(leaving=True))
        for execution in self._running():
            execution.done.wait()

    def settle(self) -> None:
        """Report the jobs that an earlier life left, and take no others."""
        self._executions = [self._execution(run) for run in self._workspace.left_over()]
        self._take_over()
        for execution in self._running():
            execution.done.wait()

    def _take_over(self) -> bool:
        while not self._try(self._register, fatal=True):
            if self._host.stopping.wait(1):
                return False
        # Not before it has been accepted: delivering for a dead job would make that `running` again.
        for execution in self._running():
            log.info("Taking over what run %s left here.", execution.allocation.run.id)
            execution.begin()
        return True

    def _execution(self, run: StartedRun, given: Sequence[Gpu] = (), share: float = 1) -> Execution:
        return Execution(
            self._backend, Allocation(self._host, self._as_worker, self._workspace, run, given, share=share)
        )

    def _pause_between_beats(self, answered: bool) -> None:
        """A job that starts or ends cuts it short."""
        until = time.monotonic() + min(2.0, self._lease / 12)
        while not self._host.stopping.wait(0.1) and time.monotonic() < until:
            if answered and (self._state != self._reported or self._holding() != self._state.holding):
                return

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
            log.info("Connected to %s again.", self._url)
        self._complaint = None
        return True

    def _running(self) -> list[Execution]:
        with self._lock:
            self._executions = [execution for execution in self._executions if not execution.is_over]
            return self._executions.copy()

    def _holding(self) -> list[Holding]:
        return [execution.holding for execution in self._running()]

    def _has_free_slot(self, holding: list[Holding]) -> bool:
        taken = [held.share if self._offer.splits_slots else 1 for held in holding if not held.storing]
        return free_slots(self._offer.slots, taken, len(holding) - len(taken)) > 0

    def _pause_reason(self) -> str | None:
        return self._workspace.trouble() or self._backend.trouble()

    def _register(self) -> None:
        self._offer.holding = self._holding()
        worker = Worker.model_validate(self._as_worker.call("PUT", self._address, self._offer))
        self._lease, self._reported = worker.lease_seconds, None
        log.info(
            "Worker %s is waiting for jobs from %s. Queues: %s. GPUs: %s. Recipes: %s.",
            worker.name,
            self._url,
            ", ".join(worker.queues),
            ", ".join(f"{gpu.index} ({gpu.name})" for gpu in self._offer.gpus) or "none of its own",
            ", ".join(worker.recipes) or "none",
        )

    def _observe(self) -> WorkerBeat:
        """Its state now, whose revision grows with each change."""
        with self._observing:
            last, holding = self._state, self._holding()
            unassigned = gpus.unassigned(self._offer.gpus, holding)
            occupied, paused = occupied_gpus(unassigned), self._pause_reason()
            if paused != last.paused:
                log.warning(f"Taking no jobs, because {paused}." if paused else "Taking jobs again.")
            if (paused, occupied, holding) != (last.paused, last.occupied, last.holding):
                self._state = WorkerBeat(paused=paused, occupied=occupied, holding=holding, revision=last.revision + 1)
            return self._state

    def _beat(self, leaving: bool = False) -> None:
        state = self._observe()
        is_idle = state == self._reported and not state.holding and not leaving
        if is_idle and time.monotonic() - self._reported_at < self._lease / 3:
            return
        beat = state.model_copy(update={"leaving": leaving})
        try:
            reply = self._as_worker.call("POST", f"{self._address}/heartbeat", beat, timeout=5)
        except NotFoundError:
            if not leaving:
                self._register()
            return
        self._reported, self._reported_at = state, time.monotonic()
        withdraw = WorkerOrders.model_validate(reply).withdraw
        for execution in self._running():
            if (execution.allocation.run.id, execution.allocation.run.attempt) in withdraw:
                execution.launcher.stop()

    def _claim_jobs(self) -> None:
        # What an earlier life left goes first. Claiming the same job again would fence it.
        for execution in self._running():
            if not execution.launcher.outlives_worker:
                execution.done.wait()
        key = secrets.token_hex(16)
        while not self._host.stopping.is_set():
            if not self._has_free_slot(self._holding()) or not all(own.holds_lease for own in self._running()):
                time.sleep(0.05)
            elif self._pause_reason():
                time.sleep(1)
            else:
                try:
                    if self._claim(key):
                        key = secrets.token_hex(16)
                except EpochalError as error:
                    # The heartbeat reports it. The key stays, in case only the reply was lost.
                    self._reported_at = 0.0
                    time.sleep(5 if isinstance(error, AuthError) else 0.3)
                except Exception:
                    log.exception("Could not claim a job.")
                    time.sleep(5)

    def _claim(self, key: str) -> bool:
        state = self._observe()
        # GPUs and disk space come and go while it waits. The heartbeat that says so ends the poll.
        request = Claim(
            key=key,
            free_gpus=gpus.most_for_one_job(self._offer.gpus, state),
            free_share=max(gpus.shares_left(state.holding).values(), default=0),
            wait=_POLL_SECONDS,
            revision=state.revision,
        )
        reply = self._as_worker.call("POST", f"{self._address}/claim", request, timeout=request.wait + 10)
        assignment = Claimed.model_validate(reply).assignment
        holding = self._holding()
        with self._lock:
            if assignment is None or self._host.stopping.is_set():
                return False
            run, needed = assignment.run, assignment.job.gpus
            log.info("Starting run %s (%s), attempt %d.", run.id, run.name, run.attempt)
            given = gpus.choose(self._offer.gpus, holding, self._state.occupied, needed)
            is_shared = 0 < needed < 1 and not any(map(is_exclusive, given))
            execution = self._execution(run, given, needed if is_shared else 1)
            execution.begin(assignment)  # First, because one whose thread cannot start would never be over.
            self._executions.append(execution)
        return True
