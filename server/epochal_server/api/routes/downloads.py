import re
from typing import Annotated

from fastapi import Path, Query, Request, Response
from pydantic_core import to_json

from epochal.protocol.base import Page
from epochal.protocol.files import Blobs, Links, Sha256, Span
from epochal_server.api import blob_replies, permits
from epochal_server.api.params import NumberCursor, Segment
from epochal_server.api.routing import Ctx, api_router
from epochal_server.api.selection import InProject, InRun, Select
from epochal_server.api.streams import BYTES_REPLY, Download, file_reply
from epochal_server.blobs import spans
from epochal_server.errors import NotFound
from epochal_server.models import Run
from epochal_server.operations.context import Context

router = api_router("downloads")

_IN_RUN = "/runs/{run_id}/checkpoints/{selector}"
_IN_PROJECT = "/projects/{project}/checkpoints/{selector}"
_Weights = Annotated[bool, Query(description="Leave out all but the model's weights.")]


def _file(ctx: Context, select: Select, path: str, request: Request) -> Response:
    return file_reply(request, _fileset(ctx, select), path)


def _fileset(ctx: Context, select: Select) -> str | None:
    with ctx.db.read() as session:
        return select(session).checkpoint.fileset_id


def _archive(ctx: Context, select: Select, weights: bool) -> Response:
    with ctx.db.read() as session:
        found = select(session).checkpoint
        name = re.sub(r"[^\w.-]+", "-", session.get_one(Run, found.run_pk).name)[:100]
    reader = ctx.downloads.open(found.fileset_id)
    files = [file for file in reader.files if file.weights or not weights]
    if not files:
        raise NotFound("No file of this checkpoint is marked as weights. Download all of it.", field="weights")
    return Download(reader.archive(files), f"{name}-step-{found.step}.zip", "application/zip")


@router.get(f"{_IN_RUN}/files/{{path:path}}", response_class=Response, responses=BYTES_REPLY)
def download_file(ctx: Ctx, select: InRun, path: Segment, request: Request) -> Response:
    """One whole file. It honours `Range`, and its `ETag` is its SHA-256 if that is known."""
    return _file(ctx, select, path, request)


@router.get(f"{_IN_RUN}/archive", response_class=Response, responses=BYTES_REPLY)
def download_archive(ctx: Ctx, select: InRun, weights: _Weights = False) -> Response:
    """A zip of the checkpoint's files."""
    return _archive(ctx, select, weights)


@router.get(f"{_IN_RUN}/spans", response_model=Page[Span])
def list_spans(ctx: Ctx, select: InRun, cursor: NumberCursor = None) -> Response:
    """The blobs of each file, in order. Name the checkpoint by its id, so that every page is of the same one."""
    with ctx.downloads.holding(_fileset(ctx, select)) as (session, fileset):
        found, has_more = spans.page(session, fileset.id, offset := cursor or 0)
    page = {"items": found, "next_cursor": str(offset + len(found)) if has_more else None}
    return Response(to_json(page), media_type="application/json")


@router.get(f"{_IN_RUN}/blobs/{{sha256}}", response_class=Response, responses=BYTES_REPLY)
def download_blob(ctx: Ctx, select: InRun, sha256: Annotated[Sha256, Path()]) -> Response:
    """One blob, which the server checks first. One that fails is marked, so that the next save repairs it."""
    return blob_replies.checked(ctx, _fileset(ctx, select), sha256)


@router.post(f"{_IN_RUN}/blobs", response_class=Response, responses=BYTES_REPLY)
@permits.needs()
def read_blobs(ctx: Ctx, select: InRun, body: Blobs, skip: blob_replies.Skip = 0) -> Response:
    """These blobs, one after another and unchecked. Hash each, and ask for any that is wrong by itself."""
    return blob_replies.unchecked(ctx, _fileset(ctx, select), body, skip)


@router.post(f"{_IN_RUN}/links")
@permits.needs()
def link_downloads(ctx: Ctx, select: InRun, body: Blobs) -> Links:
    """Signed addresses at which S3 gives these blobs, unchecked."""
    return blob_replies.links(ctx, _fileset(ctx, select), body)


@router.get(f"{_IN_PROJECT}/files/{{path:path}}", response_class=Response, responses=BYTES_REPLY)
def download_project_file(ctx: Ctx, select: InProject, path: Segment, request: Request) -> Response:
    return _file(ctx, select, path, request)


@router.get(f"{_IN_PROJECT}/archive", response_class=Response, responses=BYTES_REPLY)
def download_project_archive(ctx: Ctx, select: InProject, weights: _Weights = False) -> Response:
    return _archive(ctx, select, weights)
