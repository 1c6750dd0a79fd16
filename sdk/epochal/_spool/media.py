"""Texts, images and files on their way to the server. Each waits in `media/KEY/`, as a staged checkpoint does."""

import re
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from epochal import _blobs
from epochal._errors import ApiError
from epochal._files import sync_file, write_atomically
from epochal._spool.spool import Spool
from epochal._spool.staging import Staged
from epochal._transport import Transport, route
from epochal.protocol.checkpoints import DeclaredCheckpoint
from epochal.protocol.files import FileSpec, check_path
from epochal.protocol.media import CommitMedia, DeclareMedia

Upload = Callable[[Staged, Sequence[FileSpec], Sequence[str]], None]
"""Sends the missing blobs of staged files."""

_UNPRINTABLE = "\x00-\x1f\x7f-\x9f\ud800-\udfff"


def stage(spool: Spool, filename: str, content: bytes | Path, caption: object, **fields: Any) -> DeclareMedia:
    """Take a copy, and return the record for the log. Raises OSError or ValueError."""
    if isinstance(content, Path) and not content.is_file():
        raise ValueError(f"{str(content)!r} is not a file")
    filename = re.sub(rf"[{_UNPRINTABLE}\\]|(?<=^[A-Za-z]):", "_", filename)
    if caption is not None:
        fields["caption"] = " ".join(re.sub(f"[{_UNPRINTABLE}]", " ", str(caption)).split())[:256] or None
    staged = spool.media.reserve()
    try:
        path = staged.files / check_path(filename)
        staged.files.mkdir(parents=True)
        path.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, path)
        sync_file(path)
        return DeclareMedia(key=staged.key, file=_blobs.describe(path, filename), **fields)
    except BaseException:
        staged.remove()
        raise
    finally:
        spool.media.writing.discard(staged.key)


class MediaSender:
    def __init__(self, spool: Spool, transport: Transport, fail: Callable[[str], None]) -> None:
        self._spool = spool
        self._transport = transport
        self._fail = fail
        self._declared = deque(spool.media.declared())

    def _address(self, *rest: str) -> str:
        return route("runs", self._spool.meta.run, *rest)

    def _declare(self, record: bytes) -> DeclaredCheckpoint:
        request = DeclareMedia.model_validate_json(record)
        request.attempt = self._spool.meta.attempt
        return DeclaredCheckpoint.model_validate(self._transport.call("POST", self._address("media"), request))

    def place(self, record: bytes) -> None:
        """Declare it in order with the scalars, and leave the rest to `upload_next`."""
        staged = self._spool.media.get(DeclareMedia.model_validate_json(record).key)
        if not staged.is_declared and self._declare(record).state == "pending":
            staged.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(staged.folder / "declared", record)
            self._declared.append(staged)

    def inherit(self, staged: Staged) -> None:
        """Declare what was declared to the run that fenced this spool."""
        with suppress(FileNotFoundError, ValueError):  # The upload reports the damage.
            self._declare((staged.folder / "declared").read_bytes())

    def upload_next(self, upload: Upload) -> bool:
        if not self._declared:
            return False
        staged = self._declared[0]
        try:
            self._upload(staged, upload)
        except (ApiError, FileNotFoundError, ValueError) as error:
            if isinstance(error, ApiError) and error.code != "invalid":
                raise
            self._fail(f"The logged file in {staged.folder} was damaged on this machine's disk: {error}")
        staged.remove()
        self._declared.popleft()
        return True

    def _upload(self, staged: Staged, upload: Upload) -> None:
        meta, call = self._spool.meta, self._transport.call
        record = (staged.folder / "declared").read_bytes()
        declared = self._declare(record)
        meta.project = meta.project or str(call("GET", self._address())["project"])
        upload(staged, [DeclareMedia.model_validate_json(record).file], declared.missing)
        call("POST", self._address("media", declared.id, "commit"), CommitMedia(attempt=meta.attempt))
