from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from functools import partial
from typing import Annotated

from fastapi import Path, Request

from epochal.protocol import limits
from epochal.protocol.files import (
    Blobs,
    ConfirmedUploads,
    ConfirmUploads,
    Declared,
    HashedFileSpec,
    Links,
    Sha256,
    StoreAccess,
)
from epochal_server.api import bodies, permits
from epochal_server.api.params import ProjectSegment
from epochal_server.api.routing import Ctx, Who, Writing, api_router
from epochal_server.api.thread_pool import in_receiving_thread, in_storing_thread
from epochal_server.auth.access import Principal, require_to_store
from epochal_server.blobs import direct, filesets, receiving
from epochal_server.operations.context import Context

router = api_router("blobs")

_RAW_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


@router.put("/projects/{project}/blobs/several", status_code=204, openapi_extra=_RAW_BODY)
@permits.needs()
async def upload_blobs(ctx: Ctx, who: Who, project: ProjectSegment, request: Request) -> None:
    """Upload up to 256 blobs, of 16 MiB together. The body is a line `{"blobs": [SHA256, ...]}`, then their bytes."""
    require_to_store(who, project)
    refusal = "Blobs that are sent together are at most 16 MiB. Send fewer at a time."
    pieces = bodies.pieces(request, limits.BLOB_BYTES + permits.BRIEF_BYTES, refusal)
    head = b""
    async for some in pieces:
        head += b"".join(some)
        if b"\n" in head or len(head) > permits.BRIEF_BYTES:
            break
    line, _, head = head.partition(b"\n")
    hashes = bodies.validated(Blobs, bodies.parse_json(line[: permits.BRIEF_BYTES])).blobs
    first = [head]
    del head  # It would stay in memory for as long as the upload takes.
    await _receive(ctx, who, project, hashes, first, pieces)


@router.put("/projects/{project}/blobs/{sha256}", status_code=204, openapi_extra=_RAW_BODY)
@permits.needs()
async def upload_blob(
    ctx: Ctx, who: Who, project: ProjectSegment, sha256: Annotated[Sha256, Path()], request: Request
) -> None:
    """Upload a blob that a declaration named as missing. It is stored only if its hash is right."""
    pieces = bodies.pieces(request, limits.BLOB_BYTES, "A blob is at most 16 MiB. Cut the file into more blobs.")
    await _receive(ctx, who, project, [sha256], [], pieces)


async def _receive(
    ctx: Context,
    who: Principal,
    project: str,
    hashes: list[str],
    first: list[bytes],
    pieces: AsyncGenerator[list[bytes], None],
) -> None:
    def find() -> list[receiving.Expected]:
        with ctx.db.read() as session:
            return receiving.expected(session, who, project, hashes)

    async with aclosing(pieces):
        with closing(receiving.Upload(ctx.store, await in_receiving_thread(find))) as upload:
            if first:
                await in_receiving_thread(partial(upload.write, [first.pop()]))
            async for some in pieces:
                await in_receiving_thread(partial(upload.write, some))
            await in_storing_thread(partial(upload.finish, ctx.db, who))


@router.get("/store")
def get_store(ctx: Ctx) -> StoreAccess:
    """How a client finds out whether it can reach an S3 store itself."""
    return StoreAccess(probe=ctx.store.signer.probe() if ctx.store.signer else None)


@router.post("/projects/{project}/uploads")
@permits.needs()
async def link_uploads(ctx: Ctx, who: Who, project: ProjectSegment, body: Blobs) -> Links:
    """Signed addresses at which S3 takes exactly these declared blobs. `PUT` each there, then confirm them."""
    links = await in_storing_thread(partial(direct.link, ctx.db, ctx.store.signer, who, project, body.blobs))
    return Links(links=links, seconds=ctx.settings.link_seconds / 2)


@router.post("/projects/{project}/uploads/confirm")
@permits.needs()
async def confirm_uploads(ctx: Ctx, who: Who, project: ProjectSegment, body: ConfirmUploads) -> ConfirmedUploads:
    """Have the server ask S3 what has arrived at these addresses, and mark that as stored."""
    confirm = partial(direct.confirm, ctx.db, ctx.store.signer, who, project, body.keys)
    return ConfirmedUploads(stored=await in_storing_thread(confirm))


@router.post("/projects/{project}/code", status_code=201)
@permits.enters("submit")
def declare_code(ctx: Ctx, session: Writing, who: Who, project: ProjectSegment, archive: HashedFileSpec) -> Declared:
    """Declare a code snapshot, a gzipped tar file. Upload its missing blobs, then pass its id as a job's `code`."""
    return filesets.declare_code(session, who, project, archive, ctx.settings.declaration_seconds)
