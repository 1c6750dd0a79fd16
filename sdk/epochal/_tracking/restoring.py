"""Finds the checkpoint that a resuming script should load, and rewinds the run to it."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import NamedTuple

from epochal._client.checkpoint import Checkpoint
from epochal._client.reading import Wanted
from epochal._errors import ApiError, DamagedError, MissingPartError, NotFoundError, UnreachableError
from epochal._notices import warn
from epochal._settings import Settings
from epochal._spool import spool as spools
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._tracking import waiting
from epochal._transport import Transport, route
from epochal.protocol import checkpoints as wire
from epochal.protocol import contents
from epochal.protocol.files import FileInfo, FileSpec

Load = Callable[[Checkpoint, list[str] | None], None]
"""Takes a checkpoint, and the only parts to load."""


class Choices(NamedTuple):
    checkpoints: list[Checkpoint]
    """The newest first."""
    parts: list[str] | None = None
    """A fork loads only these parts of its source's checkpoint."""
    diverged: Sequence[int] = ()
    """The steps of those that are left out for their NaN weights."""


def default_timeout() -> float:
    settings = Settings()
    return (86400 if settings.job else 60) if settings.restore_timeout is None else settings.restore_timeout


def on_server(sender: Sender, timeout: float) -> Choices:
    """An unreachable server is never taken for one that has no checkpoint."""
    if not sender.wait(timeout):
        error = sender.error
        if isinstance(error, ApiError):
            raise error
        raise UnreachableError(f"Cannot tell whether there is a checkpoint to restore. {error or 'No answer came.'}")
    run_id = sender.client.spool.meta.run
    transport = Transport(sender.client.transport.url, sender.client.transport.token, timeout)
    points = wire.RestorePoints.model_validate(transport.call("GET", route("runs", run_id, "restore-points")))
    return Choices([Checkpoint(transport, info, run_id) for info in points.items], points.parts, points.diverged)


def by_selector(sender: Sender, selector: str, is_flushed: bool) -> Checkpoint:
    run_id = sender.client.spool.meta.run
    transport = Transport(sender.client.transport.url, sender.client.transport.token, patience=1)
    if not is_flushed:
        with suppress(NotFoundError):  # A flush fails alike for an outage and for a revoked token, which this raises.
            transport.call("GET", route("runs", run_id), patience=0)
        raise UnreachableError(f"The server does not have all checkpoints of run {run_id} yet. {sender.error or ''}")
    info = wire.Checkpoint.model_validate(transport.call("GET", route("runs", run_id, "checkpoints", selector)))
    if selector == "latest" and info.kind != "state":
        points = wire.RestorePoints.model_validate(transport.call("GET", route("runs", run_id, "restore-points")))
        info = next((point for point in points.items if point.kind == "state"), info)
    return Checkpoint(transport, info, run_id)


def on_this_machine(spool: Spool) -> Choices:
    folders = spools.folders(spool.folder.parents[2], spool.meta.run)
    judged = waiting.judge(spools.staging_of(folder).whole() for folder in folders)
    usable: list[Checkpoint] = [StagedCheckpoint(spool, one) for one in contents.in_restoring_order(judged)]
    return Choices(usable, diverged=[one.step for one in judged if one.diverged])


def restore(recorder: Recorder, choices: Choices, kind: wire.Kind, stage: int, load: Load) -> Checkpoint | None:
    run_id = recorder.spool.meta.run
    of_stage = [checkpoint for checkpoint in choices.checkpoints if checkpoint.stage == stage]
    usable = [checkpoint for checkpoint in of_stage if checkpoint._info.kind == kind]
    if not usable and any(not checkpoint.export for checkpoint in of_stage):
        other = "save_files, which restore_files loads" if kind == "state" else "save, which restore loads"
        recorder.notices.warn(f"Nothing was restored: the checkpoints of run {run_id} were made by {other}.")
        return None
    restored = _load_newest(usable, lambda c: load(c, None if c.run == run_id else choices.parts)) if usable else None
    if passed := [step for step in choices.diverged if restored is None or step > restored.step]:
        outcome = f"Restored step {restored.step}." if restored else "No healthy one is left, so training starts over."
        recorder.notices.warn(f"Passed over the checkpoint of step {max(passed)}, whose weights are NaN. {outcome}")
    if restored or not stage:
        moment = datetime.now(timezone.utc)
        rewind = wire.Rewind(checkpoint=restored.id if restored else None, key=secrets.token_hex(8), time=moment)
        recorder.record(Kind.REWIND, rewind)
        if recorder.sender:
            recorder.sender.wait(10)
    return restored


def _load_newest(checkpoints: list[Checkpoint], load: Callable[[Checkpoint], object]) -> Checkpoint:
    """Only damage, or an export's lack of parts, moves on to an older one. Any other misfit is the script's to mend."""
    damage = []
    for checkpoint in checkpoints:
        try:
            load(checkpoint)
        except DamagedError as error:
            damage.append(f"The checkpoint of step {checkpoint.step} is damaged. {error}")
            warn(damage[-1])
        except MissingPartError:
            if not checkpoint.export or checkpoint is checkpoints[-1]:
                raise
        else:
            return checkpoint
    raise DamagedError(f"None of the run's {len(checkpoints)} checkpoints loads, so nothing was rewound. {damage[0]}")


class StagedCheckpoint(Checkpoint):
    """One that was saved offline. Its id is its key."""

    def __init__(self, spool: Spool, one: waiting.Waiting) -> None:
        manifest = one.manifest
        info = wire.Checkpoint.model_construct(
            id=manifest.key,
            run=spool.meta.run,
            project=spool.meta.project or "",
            **manifest.model_dump(include={"step", "kind", "stage", "metrics"}),
            export=bool(one.export),
            kept_by=[],
            size=one.size,
            files=[FileInfo.model_validate(file, from_attributes=True) for file in manifest.files],
            attempt=0,
            state="pending",
            pinned=False,
            aliases=[],
            superseded=False,
            created=datetime.now(timezone.utc),
            pruned_at=None,
            pruned_why=None,
        )
        super().__init__(None, info)
        self._staged, self._files = one.staged.files, manifest.files

    def _list(self) -> list[FileSpec]:
        return self._files

    def _fetch(self, wanted: Wanted) -> None:
        raise DamagedError(f"{wanted[0][0].path} in {self._staged} fails its checksum.")
