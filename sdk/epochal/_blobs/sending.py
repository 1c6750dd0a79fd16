"""Declaring a checkpoint's blobs, and uploading those that the server lacks."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from epochal._blobs import direct
from epochal._blobs.contents import Content, FileRange, batches, read, size_of
from epochal._errors import ApiError
from epochal._retrying import retrying
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol import limits
from epochal.protocol.checkpoints import DeclareBlobs, DeclareCheckpoint, DeclaredCheckpoint
from epochal.protocol.files import Blobs, ConfirmUploads, FileSpec, Link, Links, Span


def declare(transport: Transport, run_id: str, request: DeclareCheckpoint) -> DeclaredCheckpoint:
    """Long lists of blobs go in parts, so that no request holds the server up."""
    address = route("runs", run_id, "checkpoints")
    files = [file for file in request.files if len(file.blobs) > 1]
    if sum(len(file.blobs) for file in files) <= limits.BLOBS_A_PART:
        return DeclaredCheckpoint.model_validate(transport.call("POST", address, request))
    heads = [file.model_copy(update={"blobs": []}) if len(file.blobs) > 1 else file for file in request.files]
    head = request.model_copy(update={"files": heads, "blobs_follow": True})
    declared = DeclaredCheckpoint.model_validate(transport.call("POST", address, head))
    if declared.state == "pending":
        for spans in batches(_spans(files), lambda span: len(span.blobs), limits.BLOBS_A_PART, 200):
            part = DeclareBlobs(attempt=request.attempt, spans=spans)
            declared.missing += transport.call("POST", address + route(declared.id, "spans"), part)["missing"]
        declared.missing = list(dict.fromkeys(declared.missing))
    return declared


def _spans(files: Sequence[FileSpec]) -> Iterator[Span]:
    for file in files:
        offset = 0
        for start in range(0, len(file.blobs), limits.BLOBS_A_PART):
            blobs = file.blobs[start : start + limits.BLOBS_A_PART]
            yield Span(path=file.path, offset=offset, blobs=blobs)
            offset += sum(blob.size for blob in blobs)


def upload(
    transport: Transport,
    pool: Pool,
    project: str,
    folder: Path,
    files: Sequence[FileSpec],
    missing: Collection[str],
    advance: Callable[[int], None] = lambda _: None,
    stored: Callable[[], None] = lambda: None,
) -> None:
    """`send` the missing blobs of files that are whole in `folder`."""
    blobs = {}
    wanted = set(missing)
    for file in files:
        path, start = folder / file.path, 0
        for blob in file.blobs:
            if blob.sha256 in wanted:
                blobs[blob.sha256] = FileRange(path, start, blob.size)
            start += blob.size
    send(transport, pool, project, blobs, advance, stored)


def send(
    transport: Transport,
    pool: Pool,
    project: str,
    blobs: Mapping[str, Content],
    advance: Callable[[int], None] = lambda _: None,
    stored: Callable[[], None] = lambda: None,
) -> None:
    """`advance` hears of each piece that is sent, and `stored` of each blob that the server has taken."""
    sizes = {sha256: size_of(content) for sha256, content in blobs.items()}

    def pieces(sha256: str) -> Iterator[memoryview | bytes]:
        left = sizes[sha256]
        for data in read(blobs[sha256]):
            yield data
            advance(len(data))
            left -= len(data)
        if left:
            raise ApiError(f"The file that holds blob {sha256} has lost {left} bytes of it.", 422, "invalid", "sha256")

    def through_server(hashes: Sequence[str]) -> None:
        address = route("projects", project, "blobs", hashes[0] if len(hashes) == 1 else "several")
        head = b"" if len(hashes) == 1 else json.dumps({"blobs": hashes}).encode() + b"\n"
        size = len(head) + sum(sizes[sha256] for sha256 in hashes)

        def body() -> Iterator[memoryview | bytes]:
            yield head
            for sha256 in hashes:
                yield from pieces(sha256)

        retrying(lambda: transport.call("PUT", address, content=body(), size=size, patience=0), transport.patience)
        for _ in hashes:
            stored()

    def sign(hashes: list[str]) -> Links:
        return Links.model_validate(transport.call("POST", uploads, Blobs(blobs=hashes)))

    def put(sha256: str, link: Link) -> bool:
        return store.put(link, partial(pieces, sha256))

    store, uploads = direct.store_of(transport), route("projects", project, "uploads")
    for left in direct.rounds(sizes, sizes.__getitem__):
        confirmed = set()
        for moved in direct.transfer(pool, left, sign, put) if store.is_open(transport, transport.patience) else ():
            request = ConfirmUploads(keys=[link.key for _, link in moved])
            arrived = transport.call("POST", f"{uploads}/confirm", request)["stored"]
            for sha256 in arrived:
                confirmed.add(sha256)
                stored()
            if len(arrived) < len(moved):
                store.close_for_now()
        others = (sha256 for sha256 in left if sha256 not in confirmed)
        pool.run_all(partial(through_server, some) for some in batches(others, sizes.__getitem__))
