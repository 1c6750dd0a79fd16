"""Listing a checkpoint's blobs, and reading them into memory. Each is checked here, whichever way it came."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from epochal._blobs import direct
from epochal._blobs.contents import batches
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
    files = Checkpoint.model_validate(transport.call("GET", address)).files
    return [FileSpec(**dict(file), blobs=blobs[file.path]) for file in files]


def fetch(
    transport: Transport,
    pool: Pool | None,
    run_id: str,
    checkpoint_id: str,
    wanted: Sequence[Wanted],
    advance: Callable[[int], object] = lambda _: None,
) -> None:
    """Fill each buffer with its blob. After an error they may hold anything. Raises DamagedError for a damaged one."""
    if any(len(buffer) != blob.size for blob, buffer in wanted):
        raise ValueError("Each buffer must be flat bytes, of its blob's size.")
    address = route("runs", run_id, "checkpoints", checkpoint_id)
    store, timeout = direct.store_of(transport), max(_TIMEOUT_SECONDS, transport.patience)

    def size(number: int) -> int:
        return wanted[number][0].size

    def sign(numbers: list[int]) -> Links:
        request = Blobs(blobs=[wanted[number][0].sha256 for number in numbers])
        return Links.model_validate(transport.call("POST", f"{address}/links", request, patience=timeout))

    def get(number: int, link: Link) -> bool:
        if is_right := store.get(link, lambda pieces: all(_fill(pieces, [wanted[number]]))):
            advance(size(number))
        return is_right

    work = partial(_through_server, transport, f"{address}/blobs", advance)
    for left in direct.rounds(range(len(wanted)), size):
        moved = direct.transfer(pool, left, sign, get) if store.is_open(transport, timeout) else ()
        done = {number for some in moved for number, _ in some}
        others = batches((number for number in left if number not in done), size)
        direct.run(pool, [partial(work, [wanted[number] for number in some]) for some in others])


def _through_server(transport: Transport, address: str, advance: Callable[[int], object], left: list[Wanted]) -> None:
    timeout = max(_TIMEOUT_SECONDS, transport.patience)
    wrong = []

    def receive() -> None:
        """A reply that is cut after some blobs starts the timeout anew."""
        count = len(left)
        try:
            with transport.stream("POST", address, json={"blobs": [blob.sha256 for blob, _ in left]}) as reply:
                for is_right in _fill(large_pieces(reply), left.copy()):
                    item = left.pop(0)
                    advance(item[0].size) if is_right else wrong.append(item)
        except UnreachableError:
            if len(left) == count:
                raise

    while left:
        retrying(receive, timeout)
    for blob, buffer in wrong:
        retrying(partial(_checked, transport, address, blob, buffer), timeout)
        advance(blob.size)


def _checked(transport: Transport, address: str, blob: BlobRef, buffer: memoryview) -> None:
    """The server hashes the blob before it sends it, and so learns whether the damage is in its store."""
    try:
        with transport.stream("GET", address + route(blob.sha256)) as reply:
            (is_right,) = _fill(large_pieces(reply), [(blob, buffer)])
    except ApiError as error:
        if error.code != "damaged":
            raise
        raise DamagedError(str(error)) from None
    if not is_right:
        raise DamagedError(f"Blob {blob.sha256} arrives damaged from {transport.url}. Check any proxy before it.")


def _fill(pieces: Iterator[bytes], wanted: Sequence[Wanted]) -> Iterator[bool]:
    """Whether each is right, as soon as it is whole. A piece is hashed while it is still in the CPU's cache."""
    data = memoryview(b"")
    for blob, buffer in wanted:
        hashed, filled = hashlib.sha256(), 0
        while filled < blob.size:
            data = data or memoryview(next(pieces, b""))
            if not data:
                raise UnreachableError(f"The reply ended in the middle of blob {blob.sha256}.")
            own, data = data[: blob.size - filled], data[blob.size - filled :]
            hashed.update(own)
            buffer[filled : filled + len(own)] = own
            filled += len(own)
        yield hashed.hexdigest() == blob.sha256
    next(pieces, None)  # A reply that is read to its end leaves its connection for the next.
