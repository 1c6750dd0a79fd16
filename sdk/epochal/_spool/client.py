"""Turns a spool's records into requests, one step at a time. Every step is safe to repeat."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from epochal import _blobs
from epochal._copies import Copies, places
from epochal._errors import ApiError, SpoolError
from epochal._files import write_atomically
from epochal._notices import Notices
from epochal._spool import parts
from epochal._spool.committing import Committer, Upload
from epochal._spool.records import Kind, Record
from epochal._spool.spool import Spool, is_system_sample
from epochal._spool.staging import Manifest, Staged
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol import batch, limits
from epochal.protocol.checkpoints import DeclaredCheckpoint, Rewind
from epochal.protocol.describing import DescribeRun, RaiseAlert
from epochal.protocol.files import CommitMedia, DeclareMedia
from epochal.protocol.orders import Ask, ReportEvent
from epochal.protocol.runs import FinishAttempt, Lease, Paced, ReportAttempt, StartedRun
from epochal.protocol.scalars import WriteConsole
from epochal.protocol.uses import RecordUse

if TYPE_CHECKING:
    from epochal.protocol.artifacts import ArtifactVersion

_CONSOLE_CHARS = limits.MIB // 4


class SpoolClient:
    def __init__(self, spool: Spool, transport: Transport, notices: Notices, takeover: bool = True) -> None:
        self.spool = spool
        self.transport = transport
        self.started: StartedRun | None = None
        self.checkpoints = Committer(spool, transport, notices, self._fail)
        self.failures: list[str] = []
        """What could not be delivered and never will be."""
        self.is_gaining = True
        """Whether the upload under way lacks fewer blobs than its last try did."""
        self.sent_only_samples = False
        """Whether the last records sent were all `system/` points, which keep coming whatever else is stuck."""
        self.send_seconds = 0.0
        """How long a busy server asks to be left alone between requests that can wait."""
        self.renewed = -math.inf
        """When a heartbeat or a write last renewed the lease."""
        self.stop_reason: str | None = None
        self._asked: dict[str, int] = {}
        self._answered: dict[str, int] = {}
        self._lacking = ("", 0)
        self.notices = notices
        self._takeover = takeover
        self._media = deque(spool.media.declared())
        declared = [*spool.staging.declared(), *self._media] if self.needs_start else []
        self.logged: dict[str, ArtifactVersion | SpoolError] = {}
        """By key, what has become of each artifact."""
        self._delivering: Iterator[None] | None = None
        self._inherited = sorted(declared, key=lambda staged: staged.key)
        """Declared to the run that fenced this spool. They go before all that the log still holds."""

    @property
    def needs_start(self) -> bool:
        return self.spool.meta.start is not None and self.spool.meta.attempt is None

    @property
    def _node(self) -> dict[str, int]:
        return {"node": self.spool.meta.node} if self.spool.meta.node else {}

    def _run(self, *rest: object) -> str:
        return route("runs", self.spool.meta.run, *rest)

    def _attempt(self, *rest: object) -> str:
        return self._run("attempts", self.spool.meta.attempt, *rest)

    def start(self, timeout: float = 60) -> None:
        meta = self.spool.meta
        request = meta.start_request()
        assert request is not None
        request.takeover = self._takeover
        reply = self.transport.call("POST", "/runs", request, key=f"{meta.writer}-{meta.run}", timeout=timeout)
        self.started = StartedRun.model_validate(reply)
        meta.url, meta.attempt = self.transport.url, self.started.attempt
        with suppress(OSError):  # Asking again would give the same attempt.
            self.spool.save_meta()

    def heartbeat(self, timeout: float) -> Lease:
        reply = self.transport.call("POST", self._attempt("heartbeat"), params=self._node, timeout=timeout)
        self._heed(reply)
        return Lease.model_validate(reply)

    def _heed(self, reply: dict[str, Any]) -> None:
        paced = Paced.model_validate(reply)
        self.send_seconds = paced.send_seconds
        for what, number in paced.asked or ():
            self._asked[what] = max(number, self._asked.get(what, 0))
        if "stop" in reply:
            self.renewed, self.stop_reason = time.monotonic(), self.stop_reason or reply["stop"]

    def take_request(self, what: Ask) -> int | None:
        """The number of the server's newest request of this kind, once."""
        if (number := self._asked.get(what, 0)) <= self._answered.get(what, 0):
            return None
        self._answered[what] = number
        return number

    def send_next(self) -> bool:
        """Deliver the next records. False if there are none, or they have to wait for a checkpoint."""
        if self._inherited:
            staged = self._inherited[0]
            if staged.folder.parent == self.spool.media.folder:
                with suppress(FileNotFoundError, ValueError):  # The upload reports the damage.
                    self._declare_media((staged.folder / "declared").read_bytes())
            elif manifest := staged.manifest():
                self.checkpoints.declare(manifest, staged.dropped)
            del self._inherited[0]
            return True
        log = self.spool.log
        records = log.peek()
        while log.damage:
            self._fail(log.damage.pop(0))
        if records is None or (records and self._must_wait(records[0])):
            return False
        # Histograms go last, or one of a later step would part a checkpoint from the points that belong with it.
        for kind in sorted(dict.fromkeys(record.kind for record in records), key=Kind.HISTOGRAMS.__eq__):
            same = [record for record in records if record.kind == kind]
            try:
                self._send(kind, [record.payload for record in same])
            except ApiError as error:
                if not _is_final(kind, error, is_side_writer=self.spool.meta.attempt is None):
                    raise
                for record in same:
                    self.spool.set_aside(record)
                self._fail(f"The server refused a record ({kind.name.lower()}): {error}")
        self.sent_only_samples = bool(records) and all(map(is_system_sample, records))
        log.advance()
        return True

    def _must_wait(self, record: Record) -> bool:
        if record.kind == Kind.CHECKPOINT:
            return Manifest.model_validate_json(record.payload).key in self.spool.staging.writing
        return record.kind == Kind.FINISH and self.spool.is_uploading

    def _send(self, kind: Kind, payloads: Sequence[bytes]) -> None:
        meta, call = self.spool.meta, self.transport.call
        match kind:
            case Kind.SCALARS:
                merged = batch.encode(batch.combine(group for data in payloads for group in batch.decode(data)))
                params = {"writer": meta.writer, "attempt": meta.attempt, **self._node}
                self._heed(call("POST", self._run("scalars", "batch"), content=merged, params=params))
            case Kind.HISTOGRAMS:
                params = {"writer": meta.writer, "attempt": meta.attempt}
                call("POST", self._run("histograms"), content=b"".join(payloads), params=params)
            case Kind.CONSOLE:
                self._send_console([json.loads(payload) for payload in payloads])
            case Kind.REPORT:
                call("PATCH", self._attempt(), ReportAttempt.model_validate_json(payloads[0]))
            case Kind.EVENT:
                call("POST", self._attempt("events"), ReportEvent.model_validate_json(payloads[0]))
            case Kind.DESCRIPTION:
                described = DescribeRun.model_validate_json(payloads[0])
                described.attempt = meta.attempt
                call("PATCH", self._run("description"), described)
            case Kind.ALERT:
                alert = RaiseAlert.model_validate_json(payloads[0])
                alert.attempt = meta.attempt
                call("POST", self._run("alerts"), alert)
            case Kind.USE:
                self._send_use(RecordUse.model_validate_json(payloads[0]))
            case Kind.REWIND:
                call("POST", self._attempt("rewind"), Rewind.model_validate_json(payloads[0]))
            case Kind.CHECKPOINT:
                self.checkpoints.place(Manifest.model_validate_json(payloads[0]))
            case Kind.MEDIA:
                self._place_media(payloads[0])
            case Kind.FINISH:
                reply = call("POST", self._attempt("finish"), FinishAttempt.model_validate_json(payloads[0]))
                if reply["status"] == "finished":
                    Copies(self.spool.folder.parents[2]).remove(meta.run)
                for warning in reply["warnings"]:
                    self.notices.warn(warning)

    def _send_use(self, use: RecordUse) -> None:
        use.attempt = self.spool.meta.attempt
        try:
            self.transport.call("POST", self._run("uses"), use)
        except ApiError as error:
            if error.code != "too_large":
                raise
            self.notices.warn(str(error), "uses")

    def _send_console(self, pieces: Sequence[tuple[int, str]]) -> None:
        meta, text = self.spool.meta, ""
        for index, (seq, piece) in enumerate(pieces, 1):
            text += piece
            if len(text) >= _CONSOLE_CHARS or index == len(pieces):
                request = WriteConsole(attempt=meta.attempt, writer=meta.writer, seq=seq, text=text, **self._node)
                self._heed(self.transport.call("POST", self._run("console"), request))
                text = ""

    def _place_media(self, record: bytes) -> None:
        staged = self.spool.media.get(DeclareMedia.model_validate_json(record).key)
        if not staged.is_declared and self._declare_media(record).state == "pending":
            staged.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(staged.folder / "declared", record)
            self._media.append(staged)

    def _declare_media(self, record: bytes) -> DeclaredCheckpoint:
        request = DeclareMedia.model_validate_json(record)
        request.attempt = self.spool.meta.attempt
        return DeclaredCheckpoint.model_validate(self.transport.call("POST", self._run("media"), request))

    def upload_next(self, pool: Pool, hashing: Pool, advance: Callable[[int], None]) -> bool:
        """Upload and commit the oldest declared checkpoint, or else logged file or artifact. False if there is none."""

        def upload(staged: Staged, blobs: dict[str, _blobs.FileRange], missing: int) -> None:
            project = self.spool.meta.project
            assert project is not None
            self.is_gaining = self._lacking != (staged.key, missing)
            self._lacking = (staged.key, missing)
            _blobs.send(self.transport, pool, project, blobs, advance, stored)

        def stored() -> None:
            self.is_gaining = True

        def gain(size: int) -> None:
            stored()
            advance(size)

        staged = next(self.spool.staging.declared(), None)
        if self.needs_start or self._inherited:
            return False
        if not (staged or self._media):
            return self._upload_artifact(upload, advance)
        if staged:
            self.checkpoints.store(staged, upload, hashing, advance, gain)
        else:
            self._upload_media(self._media[0], upload)
            self._media[0].remove()
            self._media.popleft()
        return True

    def _upload_artifact(self, upload: Upload, advance: Callable[[int], None]) -> bool:
        """Take one step. After an error the generator has ended, so the next call begins anew."""
        steps, self._delivering = self._delivering, None
        if steps is None:
            if not (staged := next(self.spool.artifacts.declared(), None)):
                return False
            from epochal._artifacts.delivering import deliver

            steps = deliver(self, staged, upload, self._fail)
        for _ in steps:
            self._delivering = steps
            advance(0)
            break
        return True

    def _upload_media(self, staged: Staged, upload: Upload) -> None:
        meta, call = self.spool.meta, self.transport.call
        try:
            record = (staged.folder / "declared").read_bytes()
            declared = self._declare_media(record)
            meta.project = meta.project or str(call("GET", self._run())["project"])
            item = DeclareMedia.model_validate_json(record)
            held = places([item.file, *item.further_files])
            upload(staged, parts.ranges(staged.files, held, set(declared.missing)), len(declared.missing))
            call("POST", self._run("media", declared.id, "commit"), CommitMedia(attempt=meta.attempt))
        except (ApiError, FileNotFoundError, ValueError) as error:
            if isinstance(error, ApiError) and error.code != "invalid":
                raise
            self._fail(f"The logged file in {staged.folder} was damaged on this machine's disk: {error}")

    def _fail(self, message: str) -> None:
        self.failures.append(message)
        self.notices.warn(message)


def _is_final(kind: Kind, error: ApiError, is_side_writer: bool) -> bool:
    """Whether the server will never take this record, though it may take those after it."""
    if is_side_writer and kind in (Kind.DESCRIPTION, Kind.ALERT) and error.code == "forbidden":
        return True  # A colleague may add points to a run, but not speak for it.
    return error.code in ("invalid", "too_large") or (kind, error.field) == (Kind.REWIND, "checkpoint")
