"""Writes checkpoints to the staging folder in the background, together with the other ranks."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from epochal._copies import Copies
from epochal._errors import CheckpointError
from epochal._files import free_bytes
from epochal._job import JobFolder, note
from epochal._notices import warn
from epochal._spool.recorder import Recorder
from epochal._spool.records import Kind
from epochal._spool.staging import Manifest, Staged
from epochal._state import health, layouts, snapshot
from epochal._threads import Pool
from epochal._tracking import writing
from epochal._tracking.ranks.collector import Collector
from epochal._tracking.ranks.peers import Offer
from epochal._tracking.waiting import Room
from epochal._tracking.writing import Written
from epochal.protocol.policy import EffectivePolicy

Offers = Mapping[int, Offer]
"""Of the other ranks that have a part."""


class Saver:
    def __init__(self, recorder: Recorder, policy: EffectivePolicy | None) -> None:
        """`policy` holds until the server has told its own."""
        self.saves = 0
        self.buffers = snapshot.Buffers()
        self._recorder = recorder
        self._staging = recorder.spool.staging
        self._pool, self._hashing = Pool("save", 1), writing.hashing_pool()
        self._last: Future[None] | None = None
        self._syncing: Future[None] | None = None
        self._newest: str | None = None
        self._failures: list[str] = []
        self._job, self._first_policy = JobFolder.of_this_process(), policy
        self.room = Room(recorder.spool, self._policy)
        self.collector = Collector(self._staging, self.room, recorder.sender, self._lose, lambda: self.failure)
        self.room.on_drop = self.collector.release
        if recorder.sender:
            recorder.sender.client.checkpoints.ranks = self.collector
        recorder.on_tick.append(self._sync_those_that_wait)

    def _policy(self) -> EffectivePolicy | None:
        told = (sender := self._recorder.sender) and (sender.client.checkpoints.committed or sender.client.started)
        return told.policy if told else self._first_policy

    @contextmanager
    def reserve(self, ranks: Sequence[int]) -> Iterator[Staged]:
        """A place for a checkpoint that these ranks take part in. An error before it is queued leaves no trace."""
        staged = self._staging.reserve()
        self.collector.expect(staged, ranks)
        try:
            yield staged
        except BaseException:
            if self._newest != staged.key:
                self.collector.release(staged.key)
                staged.remove()
                self._staging.writing.discard(staged.key)
            raise

    def save(self, staged: Staged, taken: snapshot.Snapshot, offers: Offers, **fields: Any) -> None:
        spool = self._recorder.spool

        def write() -> dict[str, Any]:
            try:
                sizes = {file.name: file.size for file in taken.files}
                is_whole = all(offer.disk is None for offer in offers.values())
                if is_whole and sum(sizes.values()) <= free_bytes(spool.folder):
                    Copies(spool.folder.parents[2]).recycle(spool.meta.run, staged.files, sizes)
                self._begin(staged, list(sizes), sum(blob.size for blob in taken.blobs), offers)
                own = writing.write_snapshot(taken, staged.files, self._hashing)
            finally:
                taken.release()
            written, spread = self._collect(staged, own, offers)
            files = writing.assemble(written, {file.name: file.weights for file in taken.files})
            if {file.path: file.size for file in files} != sizes:
                raise ValueError("the ranks' parts do not fill its files")
            spread |= {file.name for file in taken.files if file.sharded}
            return {
                "files": files,
                "owes_checksums": [file.path for file in files if not file.sha256 and file.path not in spread],
                "tensors": taken.tensors,
                "nan_tensors": taken.merge_nan([part.health for part in written]),
            }

        self._enqueue(staged, write, kind="state", **fields)

    def save_files(self, staged: Staged, own: Mapping[str, Path], offers: Offers, **fields: Any) -> None:
        """Returns once every rank has copied its files."""
        names = sorted([*own, *(name for offer in offers.values() for name in offer.names or ())])
        self._begin(staged, names, sum(path.stat().st_size for path in own.values()), offers)
        writing.copy_files(own, staged.files, self._hashing)
        self.collector.await_copies(staged)

        def describe() -> dict[str, Any]:
            written, _ = self._collect(staged, writing.describe_files(own, staged.files, self._hashing), offers)
            weights = layouts.weights(names)
            files = writing.assemble(written, {name: name in weights for name in names})
            tensors, nan_tensors = health.merge([part.health for part in written], staged.files)
            owed = [file.path for file in files if not file.sha256]
            return {"files": files, "owes_checksums": owed, "tensors": tensors, "nan_tensors": nan_tensors}

        self._enqueue(staged, describe, kind="files", **fields)

    def _begin(self, staged: Staged, names: Sequence[str], own_bytes: int, offers: Offers) -> None:
        spool = self._recorder.spool
        incoming = own_bytes + sum(offer.size for offer in offers.values() if offer.disk is None)
        Copies(spool.folder.parents[2]).make_room(spool.meta.run, incoming)
        self.room.make(incoming)
        writing.create(staged.files, names)
        self.collector.begin(staged, offers)

    def _collect(self, staged: Staged, own: Written, offers: Offers) -> tuple[list[Written], set[str]]:
        """Every rank's part, and the files of which other hosts have written some."""
        others = self.collector.collect(staged)
        spread = {place.path for part in others if offers[part.peer.rank].disk for place in part.places}
        return [own, *(part.written for part in others if part.written)], spread

    def _enqueue(self, staged: Staged, write: Callable[[], dict[str, Any]], **fields: Any) -> None:
        record = Manifest(key=staged.key, files=[], saved=datetime.now(timezone.utc), **fields)
        step, job = record.step, self._job

        def stage() -> None:
            try:
                staged.seal(record.model_copy(update=write()))
            except Exception as error:
                where = "" if isinstance(error, CheckpointError) else f" to {self._staging.folder}"
                self._fail(staged, f"The checkpoint of step {step} could not be written{where}: {error}")
            else:
                self._staging.unsynced[staged.key] = time.monotonic()
                self.collector.note_sealed(staged)
                if not self._recorder.sender:
                    self._staging.sync()
                if job and self._newest == staged.key and not staged.dropped:
                    job.failed_save.unlink(missing_ok=True)
            finally:
                self._staging.writing.discard(staged.key)
                if sender := self._recorder.sender:
                    sender.wake()
                if job and self._newest == staged.key:
                    job.unsaved.unlink(missing_ok=True)

        try:
            self._newest = staged.key
            if job:
                note(job.unsaved, f"It ended before its checkpoint of step {step} was written.")
            self.room.note_save(step, record.metrics)
            # The record goes first, so that a kill cannot leave a whole checkpoint that has no place in the log.
            self._recorder.record(Kind.CHECKPOINT, record)
        finally:
            self._last = self._pool.submit(stage)
        self.room.note_save(step, record.metrics)  # Recording has brought in what was logged just before.
        self.saves += 1

    def _lose(self, staged: Staged, problem: str) -> None:
        if (manifest := staged.manifest()) and not staged.dropped:
            self._fail(staged, f"The checkpoint of step {manifest.step} is lost: {problem}")
        self.collector.release(staged.key)

    def _fail(self, staged: Staged, problem: str) -> None:
        self._failures.append(message := f"{problem.rstrip('. ')}.")
        staged.drop("failed")
        self.collector.release(staged.key)
        warn(message)
        if self._job:
            note(self._job.failed_save, message)

    def _sync_those_that_wait(self) -> None:
        """Those behind another upload, and all in an outage. A sync would slow the one that is on its way."""
        staging, sender = self._staging, self._recorder.sender
        if staging.unsynced and sender and (not self._syncing or self._syncing.done()):
            ages = {key: time.monotonic() - sealed for key, sealed in staging.unsynced.copy().items()}
            waiting = {key for key, age in ages.items() if sender.error or (key != staging.uploading and age > 2)}
            if due := waiting | staging.overdue():
                self._syncing = self._pool.submit(partial(staging.sync, due))

    def wait(self) -> None:
        """Wait until every save so far is on this machine's disk, or has failed."""
        if self._last:
            wait([self._last])

    @property
    def failure(self) -> str | None:
        """Why a save has failed, if the script has not heard yet."""
        return next(iter(self._failures), None)

    def take_failure(self) -> CheckpointError | None:
        failures, self._failures = self._failures, []
        return CheckpointError(failures[0]) if failures else None

    def close(self) -> None:
        """Afterwards every save is in this spool or on the server, or has failed."""
        self.wait()
        self.collector.settle()
        self._pool.close()
        self._hashing.close()
        self.buffers = snapshot.Buffers()  # This frees their memory.
