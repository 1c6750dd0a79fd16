"""Tells the run of this process what it has loaded or downloaded, wherever in the SDK that happens."""

import os
import threading
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime, timezone
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakSet

from epochal import _home
from epochal._errors import EpochalError
from epochal._job import JobFolder
from epochal._notices import warn
from epochal._settings import Settings
from epochal.protocol import limits
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.uses import Reading, RecordUse

if TYPE_CHECKING:
    from epochal.protocol.artifacts import ArtifactVersion

_JOB_SECONDS = 3


class Noted(NamedTuple):
    use: RecordUse
    url: str | None
    """The server that it was read from."""

    def for_run_at(self, url: str | None) -> RecordUse:
        is_elsewhere = bool(url and self.url and _home.server_key(url) != _home.server_key(self.url))
        return self.use.model_copy(update={"if_known": True}) if is_elsewhere else self.use


class Reader(Protocol):
    """A `Run`."""

    def _claim_on_reads(self) -> tuple[bool, bool, float] | None:
        """Of several open runs, the one with the highest claim is taken to be reading. None is no claim."""

    def _note_use(self, noted: Noted) -> None: ...


_readers: "WeakSet[Reader]" = WeakSet()
_waiting: dict[str, Noted] = {}
"""By item, what was read while no run was open."""
_lock = threading.Lock()


def of_checkpoint(info: Checkpoint, how: Reading, ref: str | None = None) -> RecordUse:
    item = {"id": info.id, "project": info.project, "run": info.run, "step": info.step}
    return RecordUse.model_validate(item | {"kind": "checkpoint", "how": how, "ref": ref, "time": _now()})


def of_version(info: "ArtifactVersion", how: Reading, ref: str | None = None) -> RecordUse:
    item = {"id": info.id, "project": info.project, "run": info.run, "artifact": info.name, "version": info.version}
    return RecordUse.model_validate(item | {"kind": "artifact", "how": how, "ref": ref, "time": _now()})


def _now() -> datetime:
    return datetime.now(timezone.utc)


def note(use: RecordUse, url: str | None) -> None:
    """It goes to the open run, else to the job that this process is part of, else to the next run that it opens."""
    noted = Noted(use, url)
    with _lock:
        readers = list(_readers)
    claims = {reader: claim for reader in readers if (claim := reader._claim_on_reads()) is not None}
    try:
        if claims:
            max(claims, key=claims.__getitem__)._note_use(noted)
        elif job := JobFolder.of_this_process():
            _tell_job(job, noted)
        else:
            with _lock:
                if len(_waiting) < limits.USES_A_RUN:
                    _waiting.setdefault(use.id, noted)
    except (EpochalError, OSError) as error:  # What was read is in place, so the caller can go on.
        warn(f"Could not record that this run has read {use.kind} {use.id}. {error}")


def add_reader(reader: Reader) -> None:
    with _lock:
        _readers.add(reader)


def take_waiting() -> Iterable[Noted]:
    """For a run that has just been opened. Scripts often load a model first."""
    with _lock:
        taken = list(_waiting.values())
        _waiting.clear()
    return taken


def _tell_job(job: JobFolder, noted: Noted) -> None:
    """A spool that cannot be delivered now stays in the job's folder, where the worker finds it."""
    from epochal._spool import sync
    from epochal._spool.records import Kind
    from epochal._spool.spool import Meta, Spool
    from epochal._transport import Transport

    if Settings().mode == "disabled":
        return
    run = job.run()
    if noted.use.kind == "checkpoint" and noted.use.run == run.id:
        return
    if noted.use.id in {given.id for given in run.input_checkpoints.values()}:
        return
    with closing(Transport()) as transport:
        meta = Meta(url=transport.url, run=run.id, project=run.project, attempt=run.attempt, node=job.node() or 0)
        spool = Spool.create(job.path, meta)
        spool.append(Kind.USE, noted.for_run_at(transport.url))
        sync.deliver(spool, transport, _JOB_SECONDS)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
