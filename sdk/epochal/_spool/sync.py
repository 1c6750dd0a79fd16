"""The last delivery of a spool, most often of one that its process left behind."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING

from epochal import _home
from epochal._errors import EpochalError, NotFoundError, SpoolError, UnreachableError
from epochal._job import JobFolder
from epochal._notices import Notices, warn
from epochal._spool import lock, parts
from epochal._spool import spool as spools
from epochal._spool.client import SpoolClient
from epochal._spool.records import Kind, RecordLog
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._spool.staging import Staging
from epochal._transport import Transport, route
from epochal.protocol.checkpoints import Rewind
from epochal.protocol.runs import FinishAttempt, StartRun

if TYPE_CHECKING:
    from rich.progress import Progress

_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Delivery:
    error: Exception | None
    """Why the spool is still there."""
    losses: list[str] = field(default_factory=list)
    is_fenced: bool = False
    """Its run will never take it."""


def deliver(
    spool: Spool,
    transport: Transport,
    timeout: float,
    *,
    takeover: bool = False,
    tick: Callable[[Sender], object] = lambda _: None,
    homes: Sequence[Path] = (),
) -> Delivery:
    """Send all of it and delete it, or else close it and say why. The other ranks' spools may be in `homes`."""
    if spool.meta.rank:
        return _deliver_parts(spool, transport, timeout)
    if spool.meta.ends_attempt:
        # This is for a process that died. An outcome that it recorded itself comes first, and wins.
        written = (path.stat().st_mtime for path in spool.folder.iterdir() if path.name not in lock.FILES)
        ended = datetime.fromtimestamp(max(written), timezone.utc) if spool.meta.url is None else None
        spool.append(Kind.FINISH, FinishAttempt(outcome="interrupted", cause="process_died", ended=ended))
    client = SpoolClient(spool, transport, Notices(silent=True), takeover)
    client.checkpoints.homes += homes
    try:
        with closing(Sender(client)) as sender:
            done = sender.wait(timeout, tick=lambda: tick(sender))
    except BaseException:
        spool.close()
        raise
    if done or (sender.refusal and spool.holds_only_its_ending):
        spool.remove()
        return Delivery(None, client.failures)
    spool.close()
    error = sender.error or UnreachableError("The server did not answer in time.")
    return Delivery(error, client.failures, is_fenced=sender.refusal is not None)


def _deliver_parts(spool: Spool, transport: Transport, timeout: float) -> Delivery:
    try:
        parts.deliver(spool, transport, timeout)
    except BaseException as error:
        spool.close()
        if isinstance(error, EpochalError):
            return Delivery(error)
        raise
    spool.remove()
    return Delivery(None)


def deliver_earlier(home: Path, own: Spool, transport: Transport, progress: Callable[[], object]) -> None:
    """Before an attempt starts, send what this machine holds of the run's earlier ones, or it would be fenced."""
    earlier = [folder for folder in spools.folders(home, own.meta.run) if folder < own.folder]
    if earlier:
        transport.call("GET", "/auth/me", timeout=5)  # Fail quickly if the server is away.
    is_fenced = False
    for folder in earlier:
        try:
            meta = spools.read_meta(folder)
            same_server = _home.server_key(meta.url or transport.url) == _home.server_key(transport.url)
            spool = Spool.take_over(folder) if same_server and meta.run == own.meta.run else None
        except SpoolError as error:
            warn(str(error))
            continue
        if spool is None:
            continue
        if meta.rank:  # Rank 0's spool came first, so it has taken all that it needs, unless that waits for a fork.
            spool.close() if is_fenced else spool.remove()
            progress()
            continue
        delivery = deliver(spool, transport, _TIMEOUT_SECONDS, takeover=True, tick=lambda s: s.error or progress())
        for loss in delivery.losses:
            warn(loss)
        if is_fenced := delivery.is_fenced:
            warn(f"{folder} holds records that the run no longer takes. `epochal sync` makes a fork of them.")
        elif delivery.error:
            raise delivery.error


def deliver_children(own: Spool, sender: Sender) -> None:
    """Of the processes that were handed the run, send what the dead left, and give the living time to send theirs."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for folder in spools.folders(own.folder.parents[2], own.meta.run):
        with suppress(SpoolError, OSError):
            if folder == own.folder or spools.read_meta(folder).parent != own.meta.writer:
                continue
            while not sender.error and time.monotonic() < deadline:
                if spool := Spool.take_over(folder):
                    for loss in deliver(spool, sender.client.transport, _TIMEOUT_SECONDS).losses:
                        warn(loss)
                    deadline = time.monotonic() + _TIMEOUT_SECONDS
                    break
                has_files = any(spools.staging_of(folder).all()) or any(Staging(folder / "artifacts").declared())
                if not RecordLog(folder).pending_bytes and not has_files:
                    break
                time.sleep(0.05)
            else:
                warn(f"Another process's records of run {own.meta.run} wait in {folder}. Send them with: epochal sync")


def redirect_to_fork(folder: Path, transport: Transport) -> str | None:
    """Point a spool that its run no longer accepts at a new run, and return that run's id.

    Offline attempts that came after it on this machine go along, because they went on from its checkpoints.
    """
    spool = Spool.take_over(folder)
    if spool is None:
        return None
    with closing(spool):
        meta, source = spool.meta, spool.meta.run
        if meta.attempt is None:
            request = meta.start_request()
            assert request is not None
            # The same id on every try, in case this is cut short.
            request.id, request.name, request.resume = meta.writer, request.name or source, "allow"
        elif not (known := _attempts_known(transport, source)):
            request = _start_anew(spool, source if known is None else meta.writer)
        else:
            address = route("runs", source, "attempts", min(meta.attempt, known), "fork")
            key = f"fork-{meta.writer}-{source}"
            unsent = _unsent_rewind(spool) if known >= meta.attempt else None
            fork = transport.call("POST", address, unsent, key=key, patience=10)
            request = StartRun(project=fork["project"], id=fork["id"], resume="must")
        for later in (path for path in spools.folders(folder.parents[2], folder.parent.name) if path > folder):
            if follower := Spool.take_over(later):
                with closing(follower):
                    own = follower.meta.start_request()
                    if own and follower.meta.url is None and own.resume != "never" and own.project == request.project:
                        own.id = request.id
                        _point_at(follower, own)
        _point_at(spool, request)
        return meta.run


def _attempts_known(transport: Transport, run_id: str) -> int | None:
    """A server that went back to a backup may lack the newest attempts, or the whole run."""
    try:
        return int(transport.call("GET", route("runs", run_id), patience=10)["attempt"])
    except NotFoundError as error:
        if error.code != "not_found":
            raise
        return None


def _start_anew(spool: Spool, run_id: str) -> StartRun:
    request = spool.meta.start_request()
    if request is None:
        job = JobFolder(spool.folder.parents[2])
        described = job.run().model_dump(include={"name", "config", "tags", "group"}) if job.run_file.exists() else {}
        request = StartRun(project=spool.meta.project or "default", **described)
    request.id, request.resume = run_id, "allow"
    return request


def _unsent_rewind(spool: Spool) -> Rewind | None:
    """One that comes after a save leads back to that save, which the fork gets anyway."""
    first = next((record for record in spool.log.pending() if record.kind in (Kind.REWIND, Kind.CHECKPOINT)), None)
    return Rewind.model_validate_json(first.payload) if first and first.kind == Kind.REWIND else None


def _point_at(spool: Spool, request: StartRun) -> None:
    assert request.id is not None
    meta = spool.meta
    meta.run, meta.attempt, meta.start = request.id, None, request.model_dump_json(exclude_unset=True)
    meta.ends_attempt = True
    try:
        spool.save_meta()
    except OSError as error:
        raise SpoolError(f"Cannot write to the spool {spool.folder}: {error.strerror}.") from None


class UploadBar:
    """It appears after two seconds. It has no thread of its own, because the interpreter may be exiting."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._next = time.monotonic() + 2
        self._progress: Progress | None = None
        self._start = 0

    def update(self, sender: Sender) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 0.25
            self._progress = progress = self._progress or self._open(sender)
            progress.update(progress.task_ids[0], completed=sender.uploaded_bytes - self._start, refresh=True)

    def _open(self, sender: Sender) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

        console = Console(file=sys.stderr)
        if not console.is_terminal:
            print(f"epochal: {self._title}...", file=sys.stderr)
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn())
        progress = Progress(
            *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
        )
        staged = sender.client.spool.staging.whole()
        progress.add_task(
            self._title, total=sum(file.size for _, manifest in staged for file in manifest.files) or None
        )
        self._start = sender.uploaded_bytes
        progress.start()
        return progress

    def close(self) -> None:
        if self._progress and not self._progress.disable:
            self._progress.stop()
