"""The short way: requests that the server has signed, sent straight to its S3 store.

Nothing depends on it. Whatever fails here goes through the server, which then gives the error if there is one.
"""

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TypeVar

from socksio import SOCKSError

from epochal._blobs.contents import batches
from epochal._blobs.links import Ahead
from epochal._errors import ApiError, UnreachableError, UsageError
from epochal._httpx import httpx
from epochal._retrying import retrying
from epochal._settings import Settings
from epochal._threads import Pool, start_thread
from epochal._transport import Transport, http_client, large_pieces, send_quietly
from epochal.protocol import limits
from epochal.protocol.files import Link, Links, StoreAccess

T = TypeVar("T")
_FAILURES = (httpx.HTTPError, httpx.InvalidURL, SOCKSError, UnreachableError)
_WAIT_SECONDS = 1
_PROBE_SECONDS = 5
_MEMORY_SECONDS = 600
_PAUSE_SECONDS = 30
_RETRY_SECONDS = 1
_REPORT_SECONDS = 5
_TIMEOUTS = httpx.Timeout(20, connect=5)


class Store:
    """Whether this host reaches one server's store, as last seen."""

    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing
        self.verdict = "The server's store has not answered this host yet."
        self.ahead = Ahead()
        """For the checkpoint that was listed last."""
        self._http: httpx.Client | None = None
        self._is_open = False
        self._lock = threading.Lock()
        self._looked: threading.Event | None = None
        self._until = 0.0

    def is_open(self, transport: Transport, patience: float, wait: float = _WAIT_SECONDS) -> bool:
        """Only the first look is waited for, and only briefly: a firewall may never answer."""
        with self._lock:
            if time.monotonic() >= self._until:
                address = self._address(transport, patience)
                is_first, self._looked = self._looked is None, threading.Event()
                self._until = time.monotonic() + _MEMORY_SECONDS
                self._is_open &= address is not None
                if address:
                    with suppress(RuntimeError):  # Python is exiting, and starts no more threads.
                        start_thread("store", partial(self._look, address, self._looked))
                        self._looked.wait(wait if is_first else 0.1)
            return self._is_open

    def _address(self, transport: Transport, patience: float) -> str | None:
        if not Settings().direct_transfers:
            self.verdict = "EPOCHAL_DIRECT_TRANSFERS is off on this host."
            return None
        try:
            address = StoreAccess.model_validate(transport.call("GET", "/store", patience=patience)).probe
        except ApiError:
            address = None
        if address is None:
            self.verdict = "It offers no direct transfers."
        elif transport.url.startswith("https:") and not address.startswith("https:"):
            self.verdict = "It has TLS, and its store has none."
            return None
        return address

    def _look(self, address: str, looked: threading.Event) -> None:
        """No blob goes to whatever else may answer at the store's address, as on this host's own loopback."""
        origin = "/".join(address.split("/", 3)[:3])
        is_open, outcome = False, "is something else from this host"
        try:
            if self._http is None or self._http.base_url != httpx.URL(origin):
                self._http = http_client(origin, timeout=_TIMEOUTS)
                self._closing.callback(self._http.close)
            request = self._http.build_request("GET", address, timeout=_PROBE_SECONDS)
            with closing(send_quietly(self._http, request)) as reply:
                if reply.status_code == httpx.codes.NOT_FOUND:
                    is_open = b"<Code>NoSuchKey</Code>" in next(reply.iter_bytes(4096), b"")
        except (*_FAILURES, UsageError) as error:
            outcome = f"cannot be reached from this host ({str(error).rstrip('.') or type(error).__name__})"
        self.verdict = f"Its store, {origin}, {'answers this host' if is_open else outcome}."
        self._is_open = is_open
        looked.set()

    def close_for_now(self) -> None:
        self._is_open, self._until = False, time.monotonic() + _PAUSE_SECONDS

    def put(self, link: Link, content: Callable[[], Iterable[bytes | memoryview]]) -> bool:
        def read_out(pieces: Iterator[bytes]) -> bool:
            next(pieces, None)
            return True

        if not (is_taken := self._ask("PUT", link, content, read_out)) and self._is_open:
            self.close_for_now()
        return is_taken

    def get(self, link: Link, take: Callable[[Iterator[bytes]], bool]) -> bool:
        return self._ask("GET", link, lambda: None, take)

    def _ask(
        self,
        method: str,
        link: Link,
        content: Callable[[], Iterable[bytes | memoryview] | None],
        take: Callable[[Iterator[bytes]], bool],
    ) -> bool:
        def once() -> bool:
            assert self._http
            request = self._http.build_request(method, link.url, headers=link.headers, content=content())  # type: ignore[arg-type]
            with closing(send_quietly(self._http, request)) as reply:
                if reply.is_server_error:
                    raise UnreachableError
                # An upload whose reply was lost has filled its key, which cannot be written twice.
                is_there = method == "PUT" and reply.status_code == httpx.codes.PRECONDITION_FAILED
                return (reply.is_success or is_there) and take(large_pieces(reply))

        try:
            return self._is_open and retrying(once, _RETRY_SECONDS, on=_FAILURES)
        except _FAILURES:
            self.close_for_now()
            return False


_stores: weakref.WeakKeyDictionary[Transport, Store] = weakref.WeakKeyDictionary()


def store_of(transport: Transport) -> Store:
    return _stores.get(transport) or _stores.setdefault(transport, Store(transport.closing))


def rounds(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """As many as are signed at once. Each round takes the way that is open when it begins."""
    return batches(items, size, limits.GIB, limits.BLOBS_A_BATCH)


def run(pool: Pool | None, tasks: Sequence[Callable[[], object]]) -> None:
    if pool and len(tasks) > 1:
        pool.run_all(tasks)
    else:
        for task in tasks:
            task()


def transfer(
    pool: Pool | None, items: list[T], sign: Callable[[list[T]], Links], move: Callable[[T, Link], bool]
) -> Iterator[list[tuple[T, Link]]]:
    """Yields those that were moved, every few seconds. When the links grow old, the items left get new ones."""

    def attempt(number: int) -> None:
        if not number or time.monotonic() < pause:
            outcomes[number] = move(*left[number])

    while items and (signed := sign(items)).links:
        end, left = time.monotonic() + signed.seconds, list(zip(items, signed.links, strict=True))
        while left:
            pause = min(end, time.monotonic() + _REPORT_SECONDS)
            outcomes: dict[int, bool] = {}
            run(pool, [partial(attempt, number) for number in range(len(left))])
            if moved := [left[number] for number, is_moved in outcomes.items() if is_moved]:
                yield moved
            left = [pair for number, pair in enumerate(left) if number not in outcomes]
            if time.monotonic() >= end:
                break
        items = [item for item, _ in left]
