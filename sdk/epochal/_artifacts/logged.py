"""Takes an artifact into a run's spool, and waits for what becomes of it."""

import math
import time
from collections.abc import Callable
from contextlib import closing

from epochal import _blobs
from epochal._artifacts import gathering, staging
from epochal._artifacts.artifact import Artifact
from epochal._artifacts.declaring import Declaration
from epochal._copies import places
from epochal._errors import ApiError, EpochalError, UnreachableError, UsageError
from epochal._files import format_size, free_bytes
from epochal._job import JobFolder
from epochal._notices import warn
from epochal._spool.sender import Sender
from epochal._spool.spool import Spool
from epochal._spool.staging import Staged
from epochal._stalls.downloads import downloading
from epochal._threads import Pool
from epochal._tracking import restoring
from epochal._transport import route
from epochal.protocol import artifacts as wire
from epochal.protocol import limits

_ASKING_SECONDS = 10
_QUIET_SECONDS = 60
_FEW_BYTES = 4 * limits.MIB
"""Copying this much takes less time than asking whether the server has it."""


class LoggedArtifact:
    """What `log_artifact` returns at once, while the files are uploaded in the background."""

    def __init__(self, name: str, wait: Callable[[float], Artifact]) -> None:
        self.name: str = name
        """The artifact's."""
        self._wait = wait

    def __repr__(self) -> str:
        return f"<LoggedArtifact {self.name}>"

    def wait(self, timeout: float | None = None) -> Artifact:
        """Wait until the server has it. Offline or disabled this returns at once, and the version has no number.

        Args:
            timeout: The seconds without progress after which it gives up. By default, `EPOCHAL_RESTORE_TIMEOUT`.

        Returns:
            The version that it made, or the latest if nothing had changed.

        Raises:
            SpoolError: Its files were damaged on this machine.
            UnreachableError: The server does not have it yet. It stays in the spool.
            UsageError: It was dropped as a bad value.
        """
        with downloading():
            return self._wait(restoring.default_timeout() if timeout is None else timeout)


class Intake:
    def __init__(self, spool: Spool, sender: Sender | None) -> None:
        self.spool, self.sender = spool, sender
        self._failed = -math.inf
        """When the server last left a question unanswered."""

    def add(self, details: wire.ArtifactDetails, path: object) -> Staged:
        """Afterwards the script may do as it likes with the files. Raises OSError or ValueError."""
        with closing(Pool("artifact", _blobs.PARALLEL)) as pool:
            contents = gathering.gather(path, pool)
            staged, declaration = self.spool.artifacts.reserve(), None
            self.spool.artifacts.writing.discard(staged.key)
            request = contents.request(details, staged.key)
            try:
                lacking = {place.sha256: place for place in places(contents.files)}
                if declaration := self._declaration(request):
                    for sha256 in self._held(declaration, staged, contents):
                        del lacking[sha256]
                    if self.sender and staged.key in self.sender.client.logged:
                        return self._note(staged, contents)
                index = staging.borrow(staged, self.spool.folder.parents[2], lacking)
                blobs = [place for sha256, place in lacking.items() if sha256 not in index]
                size = sum(place.size for place in blobs)
                has_room = size <= max(_FEW_BYTES, free_bytes(staged.files))
                if not has_room and not self.sender:
                    raise UsageError(f"The disk of {self.spool.folder} has no room for its {format_size(size)}")
                index |= staging.pack(staged, contents, blobs, pool) if has_room else {}
                staging.seal(staged, request, contents, index)
            except BaseException:
                staged.remove()
                if declaration:
                    declaration.abandon()
                raise
        if self.sender:
            self.sender.wake()
        if not has_room:
            self._send_in_place(staged, details.name)
        return self._note(staged, contents)

    def _note(self, staged: Staged, contents: gathering.Contents) -> Staged:
        if job := JobFolder.of_this_process():
            job.note_checkpointed(contents.paths)
        return staged

    def _declaration(self, request: wire.DeclareArtifact) -> Declaration | None:
        """None if the server is not to be asked now."""
        sender, meta = self.sender, self.spool.meta
        if not sender or sender.client.needs_start or sender.error or time.monotonic() < self._failed + _QUIET_SECONDS:
            return None
        transport = sender.client.transport
        try:
            meta.project = (
                meta.project or transport.call("GET", route("runs", meta.run), timeout=_ASKING_SECONDS)["project"]
            )
        except EpochalError:
            self._failed = time.monotonic()
            return None
        # While an earlier one waits, the server cannot tell whether this is the same as the latest.
        digest = None if any(self.spool.artifacts.declared()) else request.digest
        asked = request.model_copy(update={"run": meta.run, "attempt": meta.attempt, "digest": digest})
        return Declaration(transport, str(meta.project), asked, _ASKING_SECONDS)

    def _held(self, declaration: Declaration, staged: Staged, contents: gathering.Contents) -> set[str]:
        """The blobs that the server has, and now keeps for it. From here on, the run's other ranks wait for it."""
        assert self.sender is not None
        held: set[str] = set()
        try:
            if (declared := declaration.begin()).version:
                self.sender.client.logged[staged.key] = declared.version
                for warning in declared.warnings:
                    self.sender.client.notices.warn(warning)
            elif contents.size > _FEW_BYTES:
                for part, missing in declaration.list_files(contents.files):
                    held.update(blob.sha256 for file in part for blob in file.blobs if blob.sha256 not in missing)
        except EpochalError:  # The sender will meet it too, and say so.
            self._failed = time.monotonic()
        return held

    def _send_in_place(self, staged: Staged, name: str) -> None:
        warn(f"The spool has no room for a copy of the artifact {name!r}, so this waits until it is uploaded.")
        try:
            self.wait(staged, restoring.default_timeout())
        except (UnreachableError, ApiError) as error:
            warn(f"{error} Leave the files of the artifact {name!r} as they are until it is sent.")

    def wait(self, staged: Staged, timeout: float) -> wire.ArtifactVersion:
        sender, since = self.sender, time.monotonic()
        assert sender is not None
        sender.wake()
        while (outcome := sender.client.logged.get(staged.key)) is None:
            if sender.refusal:
                raise sender.refusal
            if sender.is_closed or time.monotonic() - max(since, sender.upload_progress) >= timeout:
                if isinstance(error := sender.error, ApiError):
                    raise error
                raise UnreachableError(f"The server does not have the artifact yet. {error or ''}".strip())
            time.sleep(0.01)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
