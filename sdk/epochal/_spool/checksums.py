"""The SHA-256 of whole staged files. It cannot be shared among threads, so it is worked out beside the upload."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

from epochal._copies import places
from epochal._spool.staging import Manifest
from epochal._threads import Pool
from epochal.protocol import limits
from epochal.protocol.files import FileSpec

_READ_BYTES = 4 * limits.MIB


class _Sum:
    task: Future[None]
    value: str | None = None


class Checksums:
    """It remembers the last checkpoint's, so that a file that has not changed is not read again."""

    def __init__(self) -> None:
        self._by_blobs: dict[tuple[str, ...], _Sum] = {}
        self._by_path: dict[str, _Sum] = {}

    def start(
        self, pool: Pool, folder: Path, manifest: Manifest, missing: Collection[str], advance: Callable[[int], None]
    ) -> None:
        counts = Counter(place.sha256 for place in places(manifest.files))
        verified = {sha256 for sha256 in missing if counts[sha256] == 1}  # The store checks these as they arrive.
        known, self._by_blobs, self._by_path = self._by_blobs, {}, {}
        owed = set(manifest.owes_checksums)
        for file in sorted((file for file in manifest.files if file.path in owed), key=lambda file: -file.size):
            blobs = tuple(blob.sha256 for blob in file.blobs)
            one = self._by_blobs.get(blobs) or known.get(blobs)
            if not one or (one.task.done() and not one.value):
                one = _Sum()
                one.task = pool.submit(partial(_work_out, one, folder, file, verified, advance))
            self._by_blobs[blobs] = self._by_path[file.path] = one

    def finish(self) -> dict[str, str]:
        """A file that is damaged here, but whole on the server, gets none."""
        for one in self._by_path.values():
            one.task.result()
        return {path: one.value for path, one in self._by_path.items() if one.value}

    def forget(self) -> None:
        self._by_blobs = {}


def _work_out(one: _Sum, folder: Path, file: FileSpec, verified: set[str], advance: Callable[[int], None]) -> None:
    whole, buffer = hashlib.sha256(), memoryview(bytearray(min(file.size, _READ_BYTES)))
    with suppress(FileNotFoundError), (folder / file.path).open("rb") as source:
        for blob in file.blobs:
            own = None if blob.sha256 in verified else hashlib.sha256()
            for start in range(0, blob.size, _READ_BYTES):
                data = buffer[: source.readinto(buffer[: blob.size - start])]
                whole.update(data)
                if own:
                    own.update(data)
            if own and own.hexdigest() != blob.sha256:
                return
            advance(0)
        one.value = whole.hexdigest()
