"""The supervisor: on its node, it does for one attempt what a worker does for a local one.

For one node it is the batch job itself. For several, `batch` starts one on each.

It has only the job's token. With that it keeps the lease and sends the console, so the job needs no living worker.
It leaves the outcome in a file, for the worker to report. Jobs that wait in Slurm name this module, so it cannot move.
"""

import math
import os
import signal
import socket
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from epochal import ApiError, EpochalError, UnreachableError
from epochal.internal import JobFolder, Transport, retrying, route, start_thread
from epochal.protocol.jobs import BeginAttempt
from epochal.protocol.runs import FinishAttempt, Lease
from epochal_worker.agent.slurm import commands, options
from epochal_worker.agent.slurm.files import BEGUN_BEFORE, Order, SlurmFiles, node_folders
from epochal_worker.job import outcome, peers, supervision
from epochal_worker.job.console import Console, told_by_server
from epochal_worker.job.host import Host
from epochal_worker.job.outcome import Ending, StopReason

_SERVER_TIMEOUT_SECONDS = 600
_EARLY_SECONDS = 90
"""Slurm's warning may come up to a minute early."""


class Signals:
    """Whether Slurm wants the node back."""

    def __init__(self, slurm_id: str, files: SlurmFiles) -> None:
        self._id = slurm_id
        self._files = files
        self._terminated = False
        self._warned = False
        self._stop_at = math.inf
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_warned", True))

    def stop_reason(self) -> StopReason | None:
        if self._terminated or self._files.preempted.exists():
            return "preempted"
        return "time_limit" if time.monotonic() >= self._stop_at else None

    def watch(self, grace: float) -> None:
        lead = options.warning_seconds(grace)
        # A short limit's warning may have come before there was a handler.
        if (delay := self._delay(lead)) is not None:
            self._stop_at = time.monotonic() + delay
        while not self._warned and not self._files.warned.exists():
            time.sleep(0.05)
        self._stop_at = time.monotonic() + (self._delay(lead) or 0)

    def _delay(self, lead: int) -> float | None:
        """Seconds until the job must be told to stop, if its end is near. It works for at least half of its time."""
        try:
            times = commands.run("squeue", "-h", f"--jobs={self._id}", "--format=%L %M").split()
            left, used = map(commands.seconds, times)
        except (commands.Unavailable, commands.Refused, ValueError):
            return None
        if left is None or used is None or left > lead + _EARLY_SECONDS:
            return None
        return left - min(lead, (left + used) / 2)


def _ask_to_begin(host: Host, order: Order, name: str, signals: Signals) -> FinishAttempt | None:
    """How it ends without running, unless the server agrees: the run may have gone on elsewhere while it waited."""
    run = order.assignment.run
    address = route("runs", run.id, "attempts", run.attempt, "begin")

    def ask() -> StopReason | None:
        if told := signals.stop_reason():
            return told
        reply = host.transport.call("POST", address, BeginAttempt(host=name, node=order.assignment.node), timeout=10)
        return told_by_server(Lease.model_validate(reply).stop)

    try:
        told = retrying(ask, _SERVER_TIMEOUT_SECONDS, sleep=lambda _: time.sleep(1))
    except UnreachableError as error:
        text = f"The node {name} must reach the server at the worker's EPOCHAL_URL. {error}"
        return FinishAttempt(outcome="interrupted", cause="node_failed", error=text, duration=0)
    except ApiError as error:
        if error.code != "fenced":
            raise
        told = "fenced"
    return outcome.classify(Ending(None, told)) if told else None


def _forget_tasks(nodes: int) -> None:
    """By these variables, Lightning and others would take the command for the only rank on its node."""
    if nodes > 1 or os.environ.get("SLURM_NTASKS") == "1":
        for name in ("NTASKS", "NPROCS", "NTASKS_PER_NODE", "PROCID", "LOCALID"):
            os.environ.pop(f"SLURM_{name}", None)


def _supervise(host: Host, order: Order, job: JobFolder, console: Console, signals: Signals) -> FinishAttempt:
    assignment, started = order.assignment, time.monotonic()
    _forget_tasks(assignment.job.nodes)
    placement = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "") if assignment.job.gpus else ""}
    try:
        ending = supervision.run(host, job, assignment, placement, console, signals.stop_reason)
    finally:
        console.recorder.close()
    if ending.told in (None, "peer_stopped") and signals.stop_reason() == "preempted":
        ending = replace(ending, told="preempted")  # The job had the same signal, sooner.
    return outcome.classify(ending).model_copy(update={"duration": time.monotonic() - started})


def _close(console: Console) -> None:
    console.sender.wait(2)
    console.sender.close()
    console.recorder.spool.close()


def _run(job: JobFolder, files: SlurmFiles, signals: Signals, nodes: list[SlurmFiles]) -> None:
    order = files.read_order()
    files.order.unlink()
    assignment, run = order.assignment, order.assignment.run
    name = os.environ["SLURMD_NODENAME"] if len(nodes) > 1 else socket.gethostname()
    files.host.write_text(name)
    start_thread("time limit", lambda: signals.watch(assignment.job.grace))
    host = Host(Transport(order.url, assignment.token), order.python, environments=order.environments)
    with ExitStack() as stack:
        try:
            if not (report := _ask_to_begin(host, order, name, signals)):
                stack.callback(_close, console := Console(host.transport, run, job))
                report = _supervise(host, order, job, console, signals)
        except (EpochalError, OSError, ValueError) as error:
            report = outcome.setup_failure(run.id, error)
        report = report.model_copy(update={"node": job.node()})
        outcome.save(files.ending, report)
        # An outage of the server must not hold the allocation once no node is left to tell.
        telling = start_thread("ending", lambda: peers.report_ending(host, run, report))
        while telling.is_alive() and not all(own.ending.exists() for own in nodes):
            telling.join(1)
        telling.join(2)


def main() -> None:
    folder, count = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
    nodes = [SlurmFiles(own) for own in node_folders(folder, count)]
    files = nodes[int(os.environ["SLURM_NODEID"]) if count > 1 else 0]
    job, slurm_id = JobFolder(files.folder.parent), os.environ["SLURM_JOB_ID"]
    signals = Signals(slurm_id, files)
    if not files.begin(slurm_id):
        print(BEGUN_BEFORE)
        return
    try:
        _run(job, files, signals, nodes)
    except (EpochalError, OSError, ValueError) as error:
        report = outcome.setup_failure(folder.name.rpartition("-")[0], error)
        if not files.ending.exists():
            outcome.save(files.ending, report.model_copy(update={"node": job.node()}))


if __name__ == "__main__":
    main()
