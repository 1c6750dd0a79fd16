"""Delivers what an ended job left, and then its outcome. Outages are waited out, unless the worker is stopping."""

import logging
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from epochal import ApiError, AuthError, ConflictError, EpochalError, NotFoundError, UnreachableError
from epochal.internal import JobFolder, Sender, Spool, deliver_spool, route, spool_folders, valid_text
from epochal.protocol.files import LeaveOutputs
from epochal.protocol.runs import FinishAttempt
from epochal_worker.agent import storing
from epochal_worker.agent.launcher import Allocation
from epochal_worker.job import outcome
from epochal_worker.job.console import Console
from epochal_worker.job.host import Host, give_up_if

_TIMEOUT_SECONDS = 15

log = logging.getLogger(__name__)


def conclude(allocation: Allocation, report: FinishAttempt) -> None:
    """The outcome comes last, so that whoever sees it can count on the run's data being there.

    If the worker stops during an outage or its token is refused, this raises and leaves the folder for the next start.
    """
    host, run, job, console = allocation.host, allocation.run, allocation.job, allocation.console
    kept = JobFolder(allocation.workspace.kept / job.path.name)
    folders = job.of_each_node()
    homes = [own.path for own in folders]
    problems = [text for path in _spools(folders) for text in _deliver_spool(allocation, path, homes)]
    for problem in problems:
        log.warning("Run %s: %s", run.id, problem)
    notes = [path for own in folders for path in (own.failed_at_exit, *own.path.glob("unsaved-*"))]
    problems += [text for path in notes for text in _read_note(path)]
    has_failed_at_exit = report.exit_code == 1 and any(own.failed_at_exit.exists() for own in folders)
    if problems and (report.outcome == "finished" or has_failed_at_exit):
        report = outcome.undelivered(problems[0], kept.path, report.exit_code).model_copy(update={"node": report.node})
    has_outputs = False
    for own in folders:
        try:
            storer = allocation.as_job() if allocation.is_apart else host
            why = storing.store(storer, run, own, may_resume=report.outcome != "finished")
        except AuthError as error:
            if not allocation.is_apart:
                raise
            why = str(error)  # If the worker's token is refused too, the next request says so.
        if why:
            has_outputs = True
            _leave_outputs(allocation, own.node() or 0, kept.path / own.code.relative_to(job.path), why)
        own.secrets_file.unlink(missing_ok=True)
        for path in spool_folders(own.path / "console") if own is not job else ():
            _deliver_spool(allocation, path)
    if console:
        _deliver_console(allocation, console)
    if report.outcome == "finished":
        allocation.workspace.copies.remove(run.id)
    _finish(allocation, report)
    if console:
        console.recorder.spool.remove()
    if allocation.workspace.retire(job.path, keep=report.outcome == "failed", has_outputs=has_outputs):
        unsent = [own.path for own in kept.of_each_node() if spool_folders(own.path)]
        advice = "".join(f" Send the records that it holds with: epochal sync {home}" for home in unsent)
        log.info("The folder of run %s is kept as %s.%s", run.id, kept.path, advice)


def _read_note(path: Path) -> list[str]:
    try:
        return [path.read_text(errors="replace")]
    except FileNotFoundError:
        return []
    except OSError as error:
        return [f"{error}."]


def _spools(folders: list[JobFolder]) -> list[Path]:
    return [path for own in folders for path in spool_folders(own.path)]


def _deliver_spool(allocation: Allocation, folder: Path, homes: Sequence[Path] = ()) -> list[str]:
    """Take over a spool of the dead job. Returns what went wrong."""
    losses: list[str] = []

    def deliver() -> Exception | None:
        as_job = allocation.as_job()
        try:
            spool = Spool.take_over(folder, is_orphan=True)
        except (EpochalError, OSError) as error:
            return error
        if spool is None:
            return None
        # A job writes its spools and can name any run in them, so they go only with a token that it had.
        token = allocation.brought_token if spool.meta.run != allocation.run.id else None
        host = allocation.with_token(token) if token else as_job
        delivery = deliver_spool(spool, host.transport, _TIMEOUT_SECONDS, tick=partial(_check_link, host), homes=homes)
        losses.extend(delivery.losses)
        if isinstance(delivery.error, UnreachableError):
            raise delivery.error
        return delivery.error

    if _is_revoked(error := allocation.host.persist(deliver)):
        allocation.as_job(anew=True)
        error = allocation.host.persist(deliver)
    return losses + ([str(error)] if error else [])


def _deliver_console(allocation: Allocation, console: Console) -> None:
    host, sender = allocation.host, console.sender
    while not sender.wait(_TIMEOUT_SECONDS, tick=partial(_check_link, host, sender)):
        if _is_revoked(sender.error):
            sender.close()
            console.recorder.spool.close()
            _deliver_spool(allocation, console.recorder.spool.folder)
            break
        if sender.error and not isinstance(sender.error, UnreachableError):
            break
        give_up_if(host.stopping)


def _is_revoked(error: Exception | None) -> bool:
    """A job's tokens end with its run, as when it is cancelled while its worker is cut off."""
    return isinstance(error, AuthError) and error.code == "unauthorized"


def _leave_outputs(allocation: Allocation, node: int, folder: Path, why: str) -> None:
    host, run = allocation.host, allocation.run
    where = f"on {socket.gethostname()} in {folder}"
    message = f"The outputs of attempt {run.attempt} were not all stored, and are {where}. {why}"
    log.warning("Run %s: %s", run.id, message)
    request = LeaveOutputs(attempt=run.attempt, node=node, message=valid_text(message[:8000]))
    with suppress(NotFoundError, ConflictError):
        host.persist(lambda: allocation.as_worker.call("POST", route("runs", run.id, "outputs", "left"), request))


def _finish(allocation: Allocation, report: FinishAttempt) -> None:
    host, run = allocation.host, allocation.run
    address = route("runs", run.id, "attempts", run.attempt, "finish")
    try:
        status = host.persist(lambda: allocation.as_worker.call("POST", address, report))["status"]
    except AuthError:
        raise
    except ApiError as error:
        log.warning("Run %s: %s", run.id, error)
    else:
        log.info("Run %s is %s%s.", run.id, status, f" ({report.cause})" if report.cause else "")


def _check_link(host: Host, sender: Sender) -> None:
    if isinstance(sender.error, UnreachableError):
        give_up_if(host.hurrying)
