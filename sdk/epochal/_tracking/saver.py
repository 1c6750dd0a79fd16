"""Writes checkpoints to the staging folder in the background."""

import os
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from epochal import _blobs
from epochal._errors import CheckpointError
from epochal._files import sync_file
from epochal._job import JobFolder, note
from epochal._notices import warn
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._spool.staging import Manifest, Staged
from epochal._state import describing, health, layouts, planning, snapshot
from epochal._threads import Pool
from epochal._tracking.waiting import Room
from epochal.protocol import limits
from epochal.protocol.base import without_controls
from epochal.protocol.files import FileSpec, check_path
from epochal.protocol.policy import EffectivePolicy

Scores = dict[str, float]
_TOO_MANY = "a checkpoint has at most 10,000 files"


class Remote(NamedTuple):
    """A file on another rank's host."""

    size: int
    copy_to: Callable[[Path], None]


Gather = Callable[[dict[str, Path]], tuple[dict[str, Path], dict[str, Remote]]]
"""From this process's files, gives those of them that count, and the other hosts'."""


class Saver:
    def __init__(self, recorder: Recorder, policy: EffectivePolicy | None) -> None:
        """`policy` holds until the server has told its own."""
        self.saves = 0
        self._recorder = recorder
        self._staging = recorder.spool.staging
        self._buffers = snapshot.Buffers()
        self._pool = Pool("save", 1)
        self._last: Future[None] | None = None
        self._newest: str | None = None
        self._failures: list[CheckpointError] = []
        self._job, self._first_policy = JobFolder.of_this_process(), policy
        self.room = Room(recorder.spool, self._policy)

    def _policy(self) -> EffectivePolicy | None:
        told = (sender := self._recorder.sender) and (sender.client.committed or sender.client.started)
        return told.policy if told else self._first_policy

    def save(
        self, state: Mapping[str, Any], config: dict[str, Any], others: Mapping[int, Any], step: int, metrics: Scores
    ) -> None:
        described = describing.describe(state)
        values = [described.values, *(others.get(rank) for rank in range(1, 1 + max(others, default=0)))]
        taken = snapshot.capture(described, planning.plan([described.structure])[0], self._buffers, config, values)

        def write(staged: Staged) -> list[FileSpec]:
            try:
                self.room.make(sum(file.size for file in taken.files))
                staged.files.mkdir(parents=True)
                for blob in taken.blobs:
                    with (staged.files / blob.file).open("ab") as out:
                        out.writelines(blob.pieces)
            finally:
                taken.release()
            cuts = {f.name: [blob.offset for blob in taken.blobs if blob.file == f.name] for f in taken.files}
            return [_blobs.describe(staged.files / f.name, f.name, cuts[f.name], f.weights) for f in taken.files]

        parts = [without_controls(name)[:200] for name in state][: limits.CHECKPOINT_FILES]
        self._enqueue(self._staging.reserve(), write, kind="state", step=step, metrics=metrics, parts=parts)

    def save_files(
        self, source: Path, gather: Gather, step: int, metrics: Scores, export: bool | None, stage: int
    ) -> None:
        staged = self._staging.reserve()
        try:
            files, remote = gather(list_files(source))
            names = sorted([*files, *remote])
            if not names:
                raise ValueError("the folder has no files")
            if len(names) > limits.CHECKPOINT_FILES:
                raise ValueError(_TOO_MANY)
            self.room.make(sum(path.stat().st_size for path in files.values()) + sum(f.size for f in remote.values()))
            for name in names:
                (target := staged.files / name).parent.mkdir(parents=True, exist_ok=True)
                if name in files:
                    shutil.copyfile(files[name], target)
                else:
                    remote[name].copy_to(target)
        except BaseException as error:
            staged.remove()
            self._staging.writing.discard(staged.key)
            if isinstance(error, OSError | ValueError):
                raise CheckpointError(f"Cannot save {source}: {error}.") from None
            raise
        if self._job:
            self._job.note_checkpointed(files.values())

        def describe(staged: Staged) -> list[FileSpec]:
            weights = layouts.weights(names)
            return [_blobs.describe(staged.files / name, name, weights=name in weights) for name in names]

        self._enqueue(staged, describe, kind="files", step=step, metrics=metrics, export=export, stage=stage)

    def _enqueue(self, staged: Staged, write: Callable[[Staged], list[FileSpec]], **fields: Any) -> None:
        record = Manifest(key=staged.key, files=[], saved=datetime.now(timezone.utc), **fields)
        step, is_state = record.step, record.kind == "state"

        job, self._newest = self._job, staged.key
        if job:
            note(job.unsaved, f"It ended before its checkpoint of step {step} was written.")

        def stage() -> None:
            try:
                files = write(staged)
                for file in files:
                    sync_file(staged.files / file.path)
                weights = [f.path for f in files if (f.weights if is_state else health.may_hold_weights(f.path))]
                tensors, nan_tensors = health.merge([health.scan(staged.files, weights)], staged.files)
                staged.seal(record.model_copy(update={"files": files, "tensors": tensors, "nan_tensors": nan_tensors}))
            except Exception as error:
                staged.drop("failed")
                message = f"The checkpoint of step {step} could not be written to {self._staging.folder}: {error}."
                self._failures.append(CheckpointError(message))
                warn(message)
                if job:
                    note(job.unsaved, message)
            else:
                if job and self._newest == staged.key:
                    job.unsaved.unlink(missing_ok=True)
            finally:
                self._staging.writing.discard(staged.key)
                if sender := self._recorder.sender:
                    sender.wake()

        self.room.note_save(step, record.metrics)
        try:
            # The record goes first, so that a kill cannot leave a whole checkpoint that has no place in the log.
            self._recorder.record(Kind.CHECKPOINT, record)
        finally:
            self._last = self._pool.submit(stage)
        self.room.note_save(step, record.metrics)  # Recording has brought in what was logged just before.
        self.saves += 1

    def wait(self) -> None:
        """Wait until every save so far is on this machine's disk, or has failed."""
        if self._last:
            wait([self._last])

    def take_failure(self) -> CheckpointError | None:
        failures, self._failures = self._failures, []
        return failures[0] if failures else None

    def close(self) -> None:
        self.wait()
        self._pool.close()
        self._buffers = snapshot.Buffers()  # This frees their memory.


def list_files(source: Path) -> dict[str, Path]:
    if not source.is_dir():
        if not source.is_file():
            raise ValueError("there is no such file or folder")
        return {check_path(source.name): source}

    def fail(error: OSError) -> None:
        raise error

    files = {}
    for folder, _, names in os.walk(source, onerror=fail, followlinks=True):
        for path in (Path(folder, name) for name in names):
            files[check_path(path.relative_to(source).as_posix())] = path
        if len(files) > limits.CHECKPOINT_FILES:
            raise ValueError(_TOO_MANY)
    return dict(sorted(files.items()))
