"""The three ways in which a client gets the blobs of a checkpoint or an artifact."""

from typing import Annotated

from fastapi import Query, Response

from epochal.protocol.files import Blobs, Links
from epochal_server.api.streams import Download
from epochal_server.blobs.reading import Stream
from epochal_server.errors import Invalid
from epochal_server.operations.context import Context

Skip = Annotated[int, Query(ge=0, description="How many bytes of the first blob to leave out.")]


def checked(ctx: Context, fileset_id: str | None, sha256: str) -> Response:
    reader = ctx.downloads.open_blobs(fileset_id, [sha256])
    file = reader.files[0]
    return _bytes(reader.stream(file, 0, file.size), file.size)


def unchecked(ctx: Context, fileset_id: str | None, body: Blobs, skip: int) -> Response:
    reader = ctx.downloads.open_blobs(fileset_id, body.blobs)
    file = reader.files[0]
    if skip >= file.blobs[0].size:
        raise Invalid("skip", f"the first blob has {file.blobs[0].size} bytes. Leave out one that you have whole.")
    return _bytes(reader.unchecked(file, skip), file.size - skip)


def links(ctx: Context, fileset_id: str | None, body: Blobs) -> Links:
    seconds = min(3 * ctx.settings.download_hold_seconds, ctx.settings.link_seconds / 2)
    signer = ctx.store.signer
    # The server will not see these downloads end, so it holds the blobs for longer.
    keys = ctx.downloads.open_blobs(fileset_id, body.blobs, 2 * seconds if signer else 0).keys
    return Links(links=[signer.for_download(keys[blob]) for blob in body.blobs] if signer else [], seconds=seconds)


def _bytes(stream: Stream, size: int) -> Response:
    return Download(stream, "blobs", "application/octet-stream", headers={"Content-Length": str(size)})
