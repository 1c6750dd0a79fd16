"""A blob that several ranks of a host need is fetched by the first, which leaves it on disk for the others."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from epochal._client.reading import Get, Wanted, read_blob
from epochal._copies import Place
from epochal._files import free_bytes

_LOCK_SECONDS = 60


class Neighbours:
    """Whatever goes wrong with the folder or with another rank, this one only has to fetch the blob itself."""

    def __init__(self, fetch: Get, folder: Path, count: int) -> None:
        self._fetch, self._folder, self._count = fetch, folder, count
        self.readers: Mapping[str, int] | None = None
        """How many ranks need each blob that several do. Until that is known, all are taken to need each."""

    def get(self, wanted: Wanted) -> None:
        shared = {place.sha256 for place, _ in wanted if self._readers_of(place) > 1}
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                for sha256 in sorted(shared):  # In one order, so that no two ranks wait for each other.
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    lock = FileLock(self._folder / f"{sha256}.lock")
                    stack.enter_context(lock.acquire(_LOCK_SECONDS, poll_interval=0.003))
            there = {sha256 for sha256 in shared if os.access(self._folder / sha256, os.R_OK)}
            if first := [one for one in wanted if one[0].sha256 not in there]:
                self._fetch(first)
            for place, blob in first:
                if place.sha256 in shared:
                    self._leave(self._folder / place.sha256, blob)
        if lacking := [one for one in wanted if one[0].sha256 in there and not self._take(*one)]:
            self._fetch(lacking)

    def _readers_of(self, place: Place) -> int:
        return self._count if self.readers is None else self.readers.get(place.sha256, 1)

    def _take(self, place: Place, buffer: memoryview) -> bool:
        path = self._folder / place.sha256
        if not read_blob(path, 0, place.sha256, buffer):
            return False
        with suppress(OSError):
            with path.open("ab") as file:  # A byte for each reader, so that the last can delete it.
                file.write(b".")
            if path.stat().st_size >= place.size + self._readers_of(place) - 1:
                path.unlink()
        return True

    def _leave(self, path: Path, blob: memoryview) -> None:
        try:
            if free_bytes(self._folder) > 0:
                path.write_bytes(blob)
        except OSError:
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        """Call it once all ranks have done."""
        if self._count > 1:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):
                self._folder.parent.rmdir()
