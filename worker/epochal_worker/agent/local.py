"""Runs jobs on the worker's own host, as processes that end when the worker does."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path

from epochal import UsageError
from epochal.internal import GPU_BUSY, discover_gpus, gpu_driver, probe_gpu
from epochal.protocol.jobs import Assignment, RegisterWorker
from epochal.protocol.nodes import Gpu
from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent.launcher import Allocation, Launcher
from epochal_worker.job import failures, outcome, supervision
from epochal_worker.job.host import Host

_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600

log = logging.getLogger(__name__)


class Local:
    def __init__(self, devices: str | None = None, check_gpus: bool = True) -> None:
        self._devices, self._check_gpus = devices, check_gpus
        self._paused_until, self._next_pause = 0.0, _FIRST_PAUSE_SECONDS

    def open(self, host: Host, offer: RegisterWorker) -> None:
        gpus = discover_gpus(self._devices)
        offer.gpus = _usable(host.python, gpus) if self._check_gpus else gpus
        offer.splits_slots = not offer.slots
        offer.slots = offer.slots or max(1, len(offer.gpus))

    def trouble(self) -> str | None:
        return "a job has just run out of disk space" if time.monotonic() < self._paused_until else None

    def launcher(self, allocation: Allocation) -> Launcher:
        if (allocation.job.path / "slurm").is_dir():
            raise UsageError(
                f"The folder {allocation.workspace.root} has jobs that were handed to Slurm. Start this worker"
                " with --slurm, or give it another folder with --dir."
            )
        return LocalLauncher(allocation, self._pause_after)

    def _pause_after(self, report: FinishAttempt) -> None:
        """The full disk may be one that the worker cannot probe. Only the next job can tell, ever more rarely."""
        if self.trouble():
            return
        if report.outcome == "failed" and failures.is_disk_full(report.error or ""):
            self._paused_until = time.monotonic() + self._next_pause
            self._next_pause = min(2 * self._next_pause, _LONGEST_PAUSE_SECONDS)
        else:
            self._next_pause = _FIRST_PAUSE_SECONDS


class LocalLauncher:
    outlives_worker = False

    def __init__(self, allocation: Allocation, on_end: Callable[[FinishAttempt], None]) -> None:
        self._allocation, self._on_end = allocation, on_end
        self._assignment: Assignment | None = None
        self._withdrawn = False

    def start(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def watch(self) -> FinishAttempt:
        own = self._allocation
        if self._assignment is None:
            ending = supervision.recall(own.job)  # It also ends the processes that are left.
            return outcome.load(own.outcome_file) or outcome.classify(ending)
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in own.gpus)}
        try:
            console = own.open_console()
            ending = supervision.run(own.host, own.job, self._assignment, variables, console, self._stop_reason)
            report = outcome.classify(ending)
        except Exception as error:
            report = outcome.setup_failure(own.run.id, error)
        self._on_end(report)
        return report

    def stop(self) -> None:
        self._withdrawn = True

    def _stop_reason(self) -> outcome.StopReason | None:
        return "fenced" if self._withdrawn else "worker_stopped" if self._allocation.host.stopping.is_set() else None


def _usable(python: Path, gpus: list[Gpu]) -> list[Gpu]:
    """Those that `python` can compute on. With no torch in it, its jobs bring their own, and all are offered."""
    if trouble := gpu_driver()[1]:
        log.warning("Offering no GPU, because NVIDIA's driver does not work: %s. Run `epochal doctor`.", trouble)
    if gpus:
        log.info("Trying %s on each GPU.", python)

    def works(gpu: Gpu) -> bool:
        finding = probe_gpu(python, gpu, "compute")
        if is_broken := finding.status == "failed" and finding.remedy != GPU_BUSY:
            log.warning(f"Not offering GPU {gpu.index}, which {python} cannot use. {finding} Then restart the worker.")
        return not is_broken

    with ThreadPoolExecutor(4) as pool:
        return list(compress(gpus, pool.map(works, gpus)))
