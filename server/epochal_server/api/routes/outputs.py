from typing import Annotated

from fastapi import Query, Request, Response

from epochal.protocol.base import Page
from epochal.protocol.files import CommitOutputs, Declared, DeclareOutputs, LeaveOutputs, RunFile
from epochal_server.api import permits
from epochal_server.api.params import NumberCursor, Segment
from epochal_server.api.routing import (
    Ctx,
    FetchedRun,
    Fetcher,
    Hold,
    ManagedRun,
    Reading,
    Who,
    Writing,
    api_router,
)
from epochal_server.api.streams import BYTES_REPLY, file_reply
from epochal_server.lifecycle import attempts
from epochal_server.media import listing, outputs
from epochal_server.projects import lookup

router = api_router("files")

_PAGE = 1000


@router.get("/runs/{run_id}/files")
def list_files(
    session: Reading,
    run: FetchedRun,
    logged: Annotated[bool, Query(description="With false, give only the outputs.")] = True,
    cursor: NumberCursor = None,
) -> Page[RunFile]:
    """The job's outputs by path, and then the files that the run logged."""
    offset = cursor or 0
    items = listing.page(session, run, logged, offset, _PAGE + 1)
    return Page(items=items[:_PAGE], next_cursor=str(offset + _PAGE) if len(items) > _PAGE else None)


@router.get("/runs/{run_id}/files/{path:path}", response_class=Response, responses=BYTES_REPLY)
def download_run_file(ctx: Ctx, who: Fetcher, run_id: Segment, path: Segment, request: Request) -> Response:
    """One whole file. It honours `Range`, and its `ETag` is its SHA-256."""
    with ctx.db.read() as session:
        fileset_id, stored_path = listing.find(session, lookup.get(session, who, run_id), path)
    return file_reply(request, fileset_id, stored_path)


@router.post("/runs/{run_id}/outputs", status_code=201)
@permits.on_run("write")
def declare_outputs(ctx: Ctx, session: Writing, who: Who, hold: Hold, body: DeclareOutputs) -> Declared:
    """Declare one part of a folder. Upload its missing blobs, and when all parts are there, commit them together."""
    run, _ = hold(session, body.attempt)
    return outputs.declare(session, who, run, body, ctx.settings.declaration_seconds)


@router.put("/runs/{run_id}/outputs", status_code=204)
@permits.on_run("write")
def commit_outputs(session: Writing, hold: Hold, body: CommitOutputs) -> None:
    """Make these parts the run's outputs, in place of those that it had."""
    run, _ = hold(session, body.attempt)
    outputs.commit(session, run, body.node, body.parts)


@router.post("/runs/{run_id}/outputs/left", status_code=204)
@permits.on_run("write")
def leave_outputs(session: Writing, who: Who, run_id: Segment, body: LeaveOutputs) -> None:
    """Have the run say that an attempt's outputs stay on its host. A fenced attempt may do this too."""
    run = lookup.lock(session, who, run_id, "write")
    number = attempts.get(session, run, body.attempt).number
    run.warn(f"outputs {number} {body.node}", [body.message])


@router.delete("/runs/{run_id}/outputs", status_code=204)
def delete_outputs(session: Writing, run: ManagedRun) -> None:
    """Delete the outputs for good. The run, its checkpoints and its logged files stay."""
    outputs.clear(session, run)
