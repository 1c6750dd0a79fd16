"""Runs a job's process to its end, stopping it when told to, and says how it ended."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import cast, get_args

from epochal.internal import JobFolder, Masker, recognised_secrets, retrying
from epochal.protocol import secrets
from epochal.protocol.jobs import Assignment
from epochal_worker.job import addresses, distributed, preparing, redacting, stalls
from epochal_worker.job.console import Console, Tail
from epochal_worker.job.environments.providing import Environment
from epochal_worker.job.host import Host
from epochal_worker.job.outcome import Ending, NodeEnding, StopReason
from epochal_worker.job.peers import Peers
from epochal_worker.job.process import JobProcess, kernel_kills, kill_strays
from epochal_worker.job.sampling import sampling
from epochal_worker.job.stopping import Stopping
from epochal_worker.job.survivors import Survivors

_EXIT_FILE = "exit"
_RECENT_SECONDS = 60
_ABRUPT = ("peer_stopped", "unreachable", "fenced", "apart")
"""The other nodes are gone, so the ranks of this one cannot save with them."""

log = logging.getLogger(__name__)


class _ToldToStop(Exception):
    pass


def run(
    host: Host,
    job: JobFolder,
    assignment: Assignment,
    placement: Mapping[str, str],
    console: Console,
    launcher_stop: Callable[[], StopReason | None],
) -> Ending:
    """When this returns or raises, no process of the job is left. The variables in `placement` override all others.

    For one of several nodes, `job.node_file` says which.
    """
    with ExitStack() as held:
        peers = None
        if (node := job.node()) is not None:
            peers = held.enter_context(
                closing(Peers(host, assignment.run, node, assignment.job.nodes, job.listening.exists))
            )

        def stop_reason() -> StopReason | None:
            return console.stop_reason() or launcher_stop() or (peers.stop_reason() if peers else None)

        try:
            return _run(host, job, assignment, placement, console, stop_reason, peers, held)
        except _ToldToStop as stop:
            among = NodeEnding(peers.node, has_started=False, trouble=peers.trouble()) if peers else None
            return Ending(None, stop.args[0], among=among)


def _run(
    host: Host,
    job: JobFolder,
    assignment: Assignment,
    placement: Mapping[str, str],
    console: Console,
    stop_reason: Callable[[], StopReason | None],
    peers: Peers | None,
    held: ExitStack,
) -> Ending:
    def tick() -> None:
        if told := stop_reason():
            raise _ToldToStop(told)

    environment = held.enter_context(Environment(host, job, assignment, console.recorder.print, tick))
    prepare = partial(
        preparing.download, host.transport, assignment, job, tick, environment.provide, console.recorder.print
    )
    retrying(prepare, math.inf, sleep=lambda _: time.sleep(0.2))
    command = preparing.command(assignment, host.python, job.path)
    variables = {**environment.activate(preparing.environment(assignment, host, job.path)), **placement}
    if peers:
        peers.meet(tick, console.recorder.print)
        variables = distributed.on_several_nodes(peers.node, peers.contacts, assignment.job, variables)
    else:
        variables = (
            distributed.on_one_node(command, assignment.job.gpus, partial(addresses.reserve_port, held)) | variables
        )
    found = [*secrets.in_config([assignment.run.overrides, variables]), *secrets.in_command(command)]
    own = [*assignment.secrets.values(), *recognised_secrets(found)]
    masker = Masker([assignment.token, host.transport.token or "", *environment.secrets, *own])
    job.note_secrets(own, assignment.secrets)  # For the worker's next life, if this one is killed.
    if assignment.run.attempt > 1:
        redacting.reveal(job, own)
    tail = Tail()
    survivors = Survivors(job, command, tail)

    def record(text: str) -> None:
        console.recorder.print(text := secrets.mask_shapes(text))
        tail.add(text)
        survivors.hear(text)

    def hear(text: str) -> None:
        masker.add(recognised_secrets(job.secrets()))
        if shown := masker.feed(text):
            record(shown)

    def mask(text: str) -> str:
        whole = Masker([*masker.values, *recognised_secrets(job.secrets())])
        return secrets.mask_shapes(whole.feed(text) + whole.finish())

    kills = kernel_kills()
    process = JobProcess(command, job.code, stalls.with_stacks(job, variables), job.path / _EXIT_FILE, hear)
    judge = stalls.judge_of(assignment.job.stall, variables)
    watcher = stalls.JobWatcher(job, process, console.recorder, judge, peers, mask)
    last_output = trouble = None
    is_signalled = True
    try:
        watcher.start()
        if peers:
            held.enter_context(sampling(console, job, process, variables))
        checks = [stop_reason, watcher.stop_reason]
        checks += [_apart(process)] if peers and variables["PET_NNODES"] != "1" else []
        if not peers:  # On several nodes, a stop by the other nodes does this.
            checks.append(partial(survivors.check, process))
        told = _watch(process, assignment.job.timeout or math.inf, checks)
        trouble = peers.trouble() if peers else None
        if told:
            judge.restart_after = math.inf
            log.info("Stopping run %s (%s).", assignment.run.id, told.replace("_", " "))
            stopping = Stopping(process, job, told, assignment.job.grace, host.hurrying.is_set)
            if peers and told in _ABRUPT and not peers.is_orderly:
                last_output = stopping.abruptly(partial(tail.of_the_last, _RECENT_SECONDS))
                told = None if last_output is None and told == "peer_stopped" and not job.stopped.exists() else told
            else:
                if peers:
                    peers.announce(told)
                if told != "stalled":  # A process that hangs has no use for a grace.
                    is_signalled = stopping.in_good_order(lambda: bool(peers and peers.is_anyone_listening))
    finally:
        watcher.close()
        code = process.close()
    code = survivors.exit_code if code is None else code
    held.close()
    record(masker.finish())
    redacting.hide(job, [*masker.values, *job.secrets()])
    if told == console.stop_reason() == "preempted" and code == 0 and not (is_signalled or job.stopped.exists()):
        told = None  # It never heard of the stop, and came to its end within its grace.
    if not told and code != 0 and host.stopping.is_set():
        told = "worker_stopped"  # A service manager signals the job along with the worker.
    if not told and peers and job.stopped.exists():  # Its ranks heard of the stop from another node's.
        told = stop_reason()

    def take(note: Path) -> str:
        text = note.read_text("utf-8", "replace") if note.exists() else ""
        note.unlink(missing_ok=True)
        return secrets.mask_shapes(masker.feed(text) + masker.finish())

    among = None
    if peers:
        recent = tail.of_the_last(_RECENT_SECONDS) if last_output is None else last_output
        among = NodeEnding(
            peers.node, True, recent, {rank: take(job.rank_error(rank)) for rank in job.failed_ranks()}, trouble
        )
    return Ending(
        code,
        told,
        job.stopped.exists(),
        kernel_kills() > kills,
        tail.of_the_last(math.inf),
        take(job.last_error),
        among,
    )


def recall(job: JobFolder) -> Ending:
    """How a job ended while no worker was there to see it."""
    kill_strays(job.path)
    redacting.hide(job, job.secrets())
    code = None
    told: StopReason | None = None
    with suppress(OSError, ValueError):
        code = int((job.path / _EXIT_FILE).read_text())
    if (text := job.stop_reason()) is not None:
        told = cast(StopReason, text) if text in get_args(StopReason) else "worker_stopped"
    node = job.node()
    return Ending(code, told, job.stopped.exists(), among=None if node is None else NodeEnding(node))


def _watch(process: JobProcess, timeout: float, checks: Sequence[Callable[[], StopReason | None]]) -> StopReason | None:
    """Why it must be stopped, or None once it has ended by itself."""
    deadline = time.monotonic() + timeout
    while not process.has_ended(0.05):
        for check in checks:
            if told := check():
                return told
        if time.monotonic() > deadline:
            return "timeout"
    return None


def _apart(process: JobProcess) -> Callable[[], StopReason | None]:
    """Looks ever more rarely for a torchrun that takes its node for the only one. A script may hide its flags."""
    started = due = time.monotonic()

    def check() -> StopReason | None:
        nonlocal due
        if (now := time.monotonic()) < due:
            return None
        sizes = process.values_of("GROUP_WORLD_SIZE")
        due = math.inf if sizes else now + min(0.25 + (now - started) / 50, 10)
        return "apart" if sizes == {"1"} or any(map(distributed.is_standalone, process.commands())) else None

    return check
