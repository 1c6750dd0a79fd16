from typing import Annotated

from fastapi import Query, Request, Response

from epochal.protocol import limits
from epochal.protocol.base import MetricName, Page, Text
from epochal.protocol.checkpoints import DeclaredCheckpoint
from epochal.protocol.files import CommitMedia, DeclareMedia, Media, MediaName, MediaSteps
from epochal_server.api import permits
from epochal_server.api.params import NumberCursor, Segment
from epochal_server.api.routing import Ctx, FetchedRun, Fetcher, Reading, Who, Writing, api_router
from epochal_server.api.streams import BYTES_REPLY, file_reply
from epochal_server.lifecycle import attempts
from epochal_server.media import media
from epochal_server.projects import lookup

router = api_router("media")

_PAGE = 1000


@router.post("/runs/{run_id}/media", status_code=201)
@permits.on_run("add")
def declare_media(ctx: Ctx, session: Writing, who: Who, run_id: Segment, body: DeclareMedia) -> DeclaredCheckpoint:
    """Log an item: declare it in order with the scalars, upload the missing blobs, then commit."""
    run, attempt = attempts.admit(session, who, run_id, body.attempt, ctx.settings.lease_seconds)
    return media.declare(session, who, run, attempt, body, ctx.settings.declaration_seconds)


@router.post("/runs/{run_id}/media/{media_id}/commit")
@permits.on_run("add")
def commit_media(ctx: Ctx, session: Writing, who: Who, run_id: Segment, media_id: Segment, body: CommitMedia) -> Media:
    run, _ = attempts.admit(session, who, run_id, body.attempt, ctx.settings.lease_seconds)
    return media.reply(run, media.commit(session, run, media_id))


@router.get("/runs/{run_id}/media")
def list_media(
    session: Reading,
    run: FetchedRun,
    name: Annotated[MetricName | None, Query()] = None,
    step: Annotated[int | None, Query(gt=-limits.STEP_MAGNITUDE, lt=limits.STEP_MAGNITUDE)] = None,
    superseded: Annotated[bool, Query(description="Give those that a resume replaced instead.")] = False,
    cursor: NumberCursor = None,
) -> Page[Media]:
    """By name, then by step."""
    offset = cursor or 0
    items = [media.reply(run, item) for item in media.page(session, run, name, step, superseded, offset, _PAGE + 1)]
    return Page(items=items[:_PAGE], next_cursor=str(offset + _PAGE) if len(items) > _PAGE else None)


@router.get("/runs/{run_id}/media-names")
def list_media_names(session: Reading, run: FetchedRun) -> Page[MediaName]:
    return Page(items=media.names(session, run))


@router.get("/runs/{run_id}/media-steps")
def list_media_steps(session: Reading, run: FetchedRun, name: Annotated[MetricName, Query()]) -> MediaSteps:
    """Every step at which the name has an item."""
    return MediaSteps(steps=media.steps(session, run, name))


@router.get("/runs/{run_id}/media/{media_id}/content", response_class=Response, responses=BYTES_REPLY)
def download_media(
    ctx: Ctx,
    who: Fetcher,
    run_id: Segment,
    media_id: Segment,
    request: Request,
    path: Annotated[Text | None, Query(description="One of its further files.")] = None,
) -> Response:
    """Always as an attachment, and never with a type that a browser would run."""
    with ctx.db.read() as session:
        item = media.get(session, lookup.get(session, who, run_id), media_id)
    path = item.file["path"] if path is None else path
    return file_reply(request, item.fileset_id, path, media.content_type(item, path))
