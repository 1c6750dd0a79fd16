"""Delivers a spool in the background, for as long as it takes, and lets callers wait while that makes progress."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from epochal import _blobs
from epochal._errors import ApiError, UnreachableError
from epochal._retrying import retrying
from epochal._spool.client import SpoolClient
from epochal._threads import Pool, start_thread

_MEND_THEMSELVES = ("undeclared", "blobs_missing")


class Sender:
    """Records, uploads and heartbeats each have a thread, so that none delays another."""

    def __init__(
        self,
        client: SpoolClient,
        *,
        before_start: Callable[[Callable[[], None]], None] = lambda _: None,
        beats: bool = False,
    ) -> None:
        self.client = client
        self.refusal: ApiError | None = None
        """Why the server will never take the rest of this spool."""
        self.errors: dict[str, Exception] = {}
        """What each thread's last try ran into."""
        self.uploaded_bytes = 0
        self.upload_progress = -math.inf
        """When an upload last got further."""
        self.holds_lease = True
        """Whether the last heartbeat got through."""
        self.is_locked_out = False
        """Whether the last heartbeat found the token revoked."""
        self._notices = client.notices
        self._before_start = before_start
        self._changed = threading.Condition()
        self._version = 0
        self._progress = time.monotonic()
        self._failing_since: dict[str, float] = {}
        self._closed = threading.Event()
        self._pool = Pool("upload", _blobs.PARALLEL)
        self._hashing = Pool("checksum", 2)
        upload = partial(client.upload_next, self._pool, self._hashing, self._advance)
        self._threads = [
            start_thread("records", lambda: self._repeat("records", self._send)),
            start_thread("uploads", lambda: self._repeat("uploads", upload)),
        ]
        if beats:
            start_thread("heartbeat", self._beat)

    def wake(self) -> None:
        with self._changed:
            self._version += 1
            self._changed.notify_all()

    def note_progress(self) -> None:
        self._progress = time.monotonic()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    @property
    def stop_reason(self) -> str | None:
        return self.refusal.code if self.refusal else self.client.stop_reason

    @property
    def error(self) -> Exception | None:
        return self.refusal or next(iter(self.errors.copy().values()), None)

    def wait(self, timeout: float, *, fresh: bool = True, tick: Callable[[], object] = lambda: None) -> bool:
        """Wait until all is delivered, or `timeout` seconds have passed without progress.

        Unless `fresh`, the time that an outage has lasted already counts. An error that waiting will not mend, such
        as a revoked token or a full store, ends the wait at once.
        """
        since = time.monotonic() if fresh else min([time.monotonic(), *self._failing_since.copy().values()])
        self.wake()
        while self.client.needs_start or not self.client.spool.is_empty:
            tick()
            if self.client.spool.staging.writing:
                self.note_progress()
            is_lasting = any(time.monotonic() - start > 1 for start in self._failing_since.copy().values())
            refused = isinstance(self.error, ApiError) and is_lasting
            if self.refusal or refused or time.monotonic() - max(since, self._progress) >= timeout:
                return False
            with self._changed:
                self._changed.wait(0.05)
        return True

    def close(self) -> None:
        """A request that is under way is abandoned. It is safe to repeat."""
        self._closed.set()
        self.wake()
        for thread in self._threads:
            thread.join(1)
        self._pool.close()
        self._hashing.close()

    def _send(self) -> bool:
        if not self.client.needs_start:
            return self.client.send_next()
        self._before_start(self.note_progress)
        self.client.start()
        return True

    def _advance(self, size: int) -> None:
        if self._closed.is_set():
            raise UnreachableError("The upload was abandoned.")
        self.uploaded_bytes += size
        # Bytes of an upload that keeps failing are no progress. Fewer blobs missing is.
        if self.client.is_gaining:
            self.upload_progress = time.monotonic()
            self.note_progress()

    def _repeat(self, name: str, step: Callable[[], bool]) -> None:
        while not self._is_over:
            retrying(lambda: self._try(name, step), math.inf, on=Exception, sleep=self._closed.wait)

    @property
    def _is_over(self) -> bool:
        return self._closed.is_set() or self.refusal is not None

    def _try(self, name: str, step: Callable[[], bool]) -> None:
        """Take one step. If there was nothing to do, wait for a wake-up."""
        version = self._version
        if self._is_over:
            return
        try:
            worked = step()
        except Exception as error:
            if not self._closed.is_set():
                self._report(name, error)
            raise
        self._failing_since.pop(name, None)
        if self.errors.pop(name, None) and not self.errors:
            self._notices.forget("outage")
        if worked:
            if name != "records" or not self.client.sent_only_samples:
                self.note_progress()
            self.wake()
        else:
            with self._changed:
                self._changed.wait_for(lambda: version != self._version)

    def _report(self, name: str, error: Exception) -> None:
        if isinstance(error, ApiError) and error.code in _MEND_THEMSELVES:
            error = UnreachableError(str(error))
        elif isinstance(error, ApiError) and self._is_final(error):
            self.refusal = error
            self._notices.warn(f"{error} What this process records stays in its spool, for `epochal sync`.")
        self.errors[name] = error
        lasted = time.monotonic() - self._failing_since.setdefault(name, time.monotonic())
        if not isinstance(error, UnreachableError) and not self.refusal:
            self._notices.warn(f"Cannot deliver to the server, and will keep trying: {error}", type(error).__name__)
        elif lasted > 1 and not self.refusal:
            self.warn_of_outage(error)
        self.wake()

    def _is_final(self, error: Exception) -> bool:
        """Whether the attempt has been replaced, can never start, or began after the backup that is served now."""
        if not isinstance(error, ApiError):
            return False
        if (error.code, error.field) == ("not_found", "id"):  # A side writer's run may simply be yet to come.
            return self.client.spool.meta.start is not None or self.client.spool.meta.attempt is not None
        return error.code in ("fenced", "run_exists", "unknown_attempt")

    def warn_of_outage(self, error: Exception) -> None:
        self._notices.warn(f"{error} Training goes on; all is kept on disk and sent when the server is back.", "outage")

    def _beat(self) -> None:
        lease = self.client.started.lease_seconds if self.client.started else 4.0
        since = time.monotonic()
        while not self._closed.wait(since + self._beat_seconds(lease) - time.monotonic()) and not self.refusal:
            if self.client.renewed > since and self.holds_lease:  # A write has done as well as a heartbeat.
                since = self.client.renewed
                continue
            since = time.monotonic()
            if self.client.spool.meta.attempt is None:
                continue
            try:
                reply = self.client.heartbeat(timeout=max(1.0, lease / 4))
            except Exception as error:
                self.holds_lease = False
                self.is_locked_out = isinstance(error, ApiError) and error.code == "unauthorized"
                if self._is_final(error) and not self._closed.is_set():
                    self._report("heartbeat", error)
            else:
                self.holds_lease, self.is_locked_out = True, False
                lease = reply.lease_seconds
            since = time.monotonic()

    def _beat_seconds(self, lease: float) -> float:
        return min(lease / 4, max(2.0, 2 * self.client.send_seconds))
