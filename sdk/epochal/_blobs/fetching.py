"""Listing a checkpoint's blobs, and reading them into memory. Each is checked here, whichever way it came."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from epochal._blobs import direct
from epochal._blobs.contents import batches
from epochal._blobs.links import Ahead
from epochal._errors import ApiError, DamagedError, UnreachableError
from epochal._retrying import retrying
from epochal._threads import Pool
from epochal._transport import Transport, large_pieces, route
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.files import BlobRef, Blobs, FileSpec, Link, Links, Span

Wanted = tuple[BlobRef, memoryview]
_TIMEOUT_SECONDS = 30


def list_files(transport: Transport, run_id: str, checkpoint_id: str) -> list[FileSpec]:
    address = route("runs", run_id, "checkpoints", checkpoint_id)
    blobs: dict[str, list[BlobRef]] = {}
    for span in map(Span.model_validate, transport.items(f"{address}/spans")):
        blobs.setdefault(span.path, []).extend(span.blobs)
    known = Checkpoint.model_validate(transport.call("GET", address)).files
    files = [FileSpec(**dict(file), blobs=blobs[file.path]) for file in known]
    expect(transport, address, files)
    return files


def expect(transport: Transport, address: str, files: Sequence[FileSpec]) -> None:
    """Say which files `fetch` will read, so that their links can be signed ahead."""
    direct.store_of(transport).ahead = Ahead(address, files)


def fetch(
    transport: Transport,
    pool: Pool | None,
    address: str,
    wanted: Sequence[Wanted],
    advance: Callable[[int], object] = lambda _: None,
) -> None:
    """Fill each buffer with its blob, of the checkpoint or the artifact's version at `address`.

    After an error they may hold anything. Raises DamagedError for a damaged one.
    """
    if any(len(buffer) != blob.size for blob, buffer in wanted):
        raise ValueError("Each buffer must be flat bytes, of its blob's size.")
    store, timeout = direct.store_of(transport), max(_TIMEOUT_SECONDS, transport.patience)

    def size(number: int) -> int:
        return wanted[number][0].size

    def ask(hashes: list[str]) -> Links:
        return Links.model_validate(transport.call("POST", f"{address}/links", Blobs(blobs=hashes), patience=timeout))

    def sign(numbers: list[int]) -> Links:
        hashes, ahead = [wanted[number][0].sha256 for number in numbers], store.ahead
        return ahead.links(hashes, ask) if ahead.address == address else ask(hashes)

    def get(number: int, link: Link) -> bool:
        if is_right := store.get(link, partial(_is_filled, wanted[number])):
            advance(size(number))
        return is_right

    work = partial(_through_server, transport, f"{address}/blobs", advance)
    for left in direct.rounds(range(len(wanted)), size):
        moved = direct.transfer(pool, left, sign, get) if store.is_open(transport, timeout) else ()
        done = {number for some in moved for number, _ in some}
        others = batches((number for number in left if number not in done), size)
        direct.run(pool, [partial(work, [wanted[number] for number in some]) for some in others])


class _Filling:
    """Pours replies into the buffers. A piece is hashed while it is still in the processor's cache."""

    def __init__(self, wanted: Sequence[Wanted], advance: Callable[[int], object] = lambda _: None) -> None:
        self.left, self._advance = deque(wanted), advance
        self.wrong: list[Wanted] = []
        self.filled = 0
        """How much the first of those that are left has got."""
        self._hash = hashlib.sha256()

    def take(self, pieces: Iterator[bytes]) -> None:
        data = memoryview(b"")
        while self.left:
            blob, buffer = self.left[0]
            if not (data := data or memoryview(next(pieces, b""))):
                raise UnreachableError(f"The reply ended in the middle of blob {blob.sha256}.")
            own, data = data[: blob.size - self.filled], data[blob.size - self.filled :]
            self._hash.update(own)
            buffer[self.filled : self.filled + len(own)] = own
            self.filled += len(own)
            if self.filled == blob.size:
                is_right = self._hash.hexdigest() == blob.sha256
                self.filled, self._hash = 0, hashlib.sha256()
                self.left.popleft()
                self._advance(blob.size) if is_right else self.wrong.append((blob, buffer))
        next(pieces, None)  # A reply that is read to its end leaves its connection for the next.


def _is_filled(wanted: Wanted, pieces: Iterator[bytes]) -> bool:
    filling = _Filling([wanted])
    filling.take(pieces)
    return not filling.wrong


def _through_server(
    transport: Transport, address: str, advance: Callable[[int], object], wanted: Sequence[Wanted]
) -> None:
    filling, timeout = _Filling(wanted, advance), max(_TIMEOUT_SECONDS, transport.patience)

    def receive() -> None:
        """A reply that is cut after some bytes starts the timeout anew."""
        before = len(filling.left), filling.filled
        body = {"blobs": [blob.sha256 for blob, _ in filling.left]}
        try:
            with transport.stream("POST", address, params={"skip": filling.filled or None}, json=body) as reply:
                filling.take(large_pieces(reply))
        except UnreachableError:
            if (len(filling.left), filling.filled) == before:
                raise

    while filling.left:
        retrying(receive, timeout)
    for blob, buffer in filling.wrong:
        retrying(partial(_checked, transport, address, blob, buffer), timeout)
        advance(blob.size)


def _checked(transport: Transport, address: str, blob: BlobRef, buffer: memoryview) -> None:
    """The server hashes the blob before it sends it, and so learns whether the damage is in its store."""
    try:
        with transport.stream("GET", address + route(blob.sha256)) as reply:
            is_right = _is_filled((blob, buffer), large_pieces(reply))
    except ApiError as error:
        if error.code != "damaged":
            raise
        raise DamagedError(str(error)) from None
    if not is_right:
        raise DamagedError(f"Blob {blob.sha256} arrives damaged from {transport.url}. Check any proxy before it.")
