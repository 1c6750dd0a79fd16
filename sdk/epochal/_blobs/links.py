"""Links for reading a checkpoint from S3. A reader that takes a few blobs at a time gets them signed ahead."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from epochal.protocol import limits
from epochal.protocol.files import FileSpec, Link, Links

_LEAST_AHEAD = 4
# Smaller blobs are asked for many at a time anyway.
_LARGE_BYTES = 256 * limits.KIB


class _Signed(NamedTuple):
    link: Link
    seconds: float
    until: float


class Ahead:
    """The more of its guesses are used the more it signs, so a rank that reads little of each file wastes little."""

    def __init__(self, address: str = "", files: Sequence[FileSpec] = ()) -> None:
        self.address = address
        self._order = list(dict.fromkeys(b.sha256 for file in files for b in file.blobs if b.size >= _LARGE_BYTES))
        self._numbers = {sha256: number for number, sha256 in enumerate(self._order)}
        self._signed: dict[str, _Signed] = {}
        self._used = 0
        self._lock = threading.Lock()

    def links(self, hashes: Sequence[str], sign: Callable[[list[str]], Links]) -> Links:
        with self._lock:
            now = time.monotonic()
            self._signed = {sha256: one for sha256, one in self._signed.items() if one.until - now > one.seconds / 2}
            wanted = dict.fromkeys(hashes)
            lacking = [sha256 for sha256 in wanted if sha256 not in self._signed]
            self._used += len(wanted) - len(lacking)
            if lacking:
                start = self._numbers.get(lacking[-1], len(self._order)) + 1
                guesses = self._order[start : start + _LEAST_AHEAD + 3 * self._used]
                lacking += (sha256 for sha256 in guesses if sha256 not in wanted and sha256 not in self._signed)
                reply, self._used = sign(lacking[: limits.BLOBS_A_BATCH]), 0
                if not reply.links:
                    return reply
                for sha256, link in zip(lacking, reply.links, strict=False):
                    self._signed[sha256] = _Signed(link, reply.seconds, now + reply.seconds)
            found = {sha256: self._signed.pop(sha256) for sha256 in wanted}
        seconds = min(one.until for one in found.values()) - time.monotonic()
        return Links(links=[found[sha256].link for sha256 in hashes], seconds=seconds)
