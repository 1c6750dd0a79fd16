"""Writes files from their blobs. Each appears once it is whole, and one that is cut continues."""

import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from epochal._client.download import Advance
from epochal._client.reading import Get, in_parallel, new_buffer, read_blob
from epochal._copies import Place, places
from epochal._errors import ApiError, CheckpointError, DamagedError, UsageError
from epochal.protocol.files import FileSpec


def write(files: Sequence[FileSpec], get: Get, folder: Path, advance: Advance = lambda _: None) -> None:
    assemblies = {file.path: _Assembly(file, folder) for file in files}

    def check(batch: list[Place]) -> None:
        for place in batch:
            assemblies[place.path].check(place)

    def add(batch: list[Place]) -> None:
        wanted = [(place, new_buffer(place.size)) for place in batch]
        if new := {place: blob for place, blob in wanted if not assemblies[place.path].has_inherited(place, blob)}:
            get(list(new.items()))
        for place in batch:
            assemblies[place.path].add(place, new.get(place))
            advance(place.size)

    try:
        in_parallel(check, (place for one in assemblies.values() if one.may_be_there() for place in one.places))
        advance(sum(one.size for one in assemblies.values() if one.is_there))
        lacking = [one for one in assemblies.values() if not one.is_there]
        in_parallel(add, (place for one in lacking for place in one.places))
        for one in lacking:
            if not one.places:
                one.target.parent.mkdir(parents=True, exist_ok=True)
                os.close(_creating(str(one.partial), os.O_WRONLY))
                with suppress(FileNotFoundError):  # Another process has put it in place.
                    one.partial.replace(one.target)
    except (DamagedError, ApiError) as error:
        if not isinstance(error, ApiError) or error.code == "pruned":  # There is nothing to continue.
            for one in assemblies.values():
                with suppress(OSError):
                    one.partial.unlink()
        raise
    except (OSError, ValueError) as error:
        if isinstance(error, ConnectionError | UsageError):
            raise
        raise CheckpointError(f"Cannot write the files to {folder}: {error}.") from None
    finally:
        for one in assemblies.values():
            one.close()


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)


class _Assembly:
    """Several processes may write one file at once, since all put the same bytes at the same offsets."""

    def __init__(self, file: FileSpec, folder: Path) -> None:
        self.places, self.size, self.target = list(places([file])), file.size, folder / file.path
        content = hashlib.sha256(" ".join([file.path, *(blob.sha256 for blob in file.blobs)]).encode()).hexdigest()
        self.partial = self.target.with_name(f".{self.target.name[:50]}.{content[:16]}.part")
        self.is_there = False
        self._left = len(self.places)
        self._out: BinaryIO | None = None
        self._inherited = 0
        """How far an earlier try had written."""
        self._lock = threading.Lock()

    def may_be_there(self) -> bool:
        self.is_there = self.target.is_file() and self.target.stat().st_size == self.size
        return self.is_there

    def check(self, place: Place) -> None:
        if self.is_there and not read_blob(self.target, place.offset, place.sha256, new_buffer(place.size)):
            self.is_there = False

    def has_inherited(self, place: Place, buffer: memoryview) -> bool:
        """Whether an earlier try has written the blob. A new file takes no descriptor until its bytes are here."""
        with self._lock:
            if not self._out and self.partial.exists():
                self._inherited = os.fstat(self._open().fileno()).st_size
        return place.offset < self._inherited and read_blob(self.partial, place.offset, place.sha256, buffer)

    def _open(self) -> BinaryIO:
        if not self._out:
            self.target.parent.mkdir(parents=True, exist_ok=True)
            self._out = open(self.partial, "r+b", opener=_creating)  # noqa: SIM115
        return self._out

    def add(self, place: Place, blob: memoryview | None) -> None:
        with self._lock:
            out = self._open()
            if blob is not None:
                out.seek(place.offset)
                out.write(blob)
            self._left -= 1
            if not self._left:
                self._finish(out)

    def _finish(self, out: BinaryIO) -> None:
        out.truncate(self.size)
        written = os.fstat(out.fileno())
        out.close()
        with suppress(FileNotFoundError):
            if os.path.samestat(written, self.partial.stat()):
                self.partial.replace(self.target)
        # Another process may have put it in place, or given it up.
        if not os.path.samestat(written, self.target.stat()) and not self._is_right():
            raise OSError(f"another process is writing {self.target}")

    def _is_right(self) -> bool:
        return all(read_blob(self.target, place.offset, place.sha256, new_buffer(place.size)) for place in self.places)

    def close(self) -> None:
        if self._out:
            with suppress(OSError):
                self._out.close()
