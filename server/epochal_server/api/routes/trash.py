from typing import Annotated

from fastapi import Query

from epochal.protocol.base import Page
from epochal.protocol.runs import Run, Trashed
from epochal_server.api.params import IfTrashed, ProjectSegment, Segment
from epochal_server.api.routing import Ctx, Reading, Who, Writing, api_router
from epochal_server.lifecycle import run_replies, trash

router = api_router("trash")

_Purge = Annotated[bool, Query(description="Delete it for good now, with its blobs.")]
_Versions = Annotated[bool, Query(description="Also list the deleted versions of artifacts.")]


@router.get("/trash")
def list_trash(ctx: Ctx, session: Reading, who: Who, versions: _Versions = False) -> Page[Trashed]:
    return Page(items=trash.contents(session, who, ctx.settings.trash_seconds, versions))


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(
    session: Writing, who: Who, run_id: Segment, purge: _Purge = False, if_trashed: IfTrashed = False
) -> None:
    """Move an ended run to the trash."""
    trash.delete_run(session, who, run_id, purge, if_trashed)


@router.post("/runs/{run_id}/undelete")
def undelete_run(session: Writing, who: Who, run_id: Segment) -> Run:
    return run_replies.one(session, trash.undelete_run(session, who, run_id))


@router.delete("/projects/{project}", status_code=204)
def delete_project(
    session: Writing, who: Who, project: ProjectSegment, purge: _Purge = False, if_trashed: IfTrashed = False
) -> None:
    """Move a project, all of whose runs have ended, to the trash."""
    trash.delete_project(session, who, project, purge, if_trashed)


@router.post("/projects/{project}/undelete", status_code=204)
def undelete_project(session: Writing, who: Who, project: ProjectSegment) -> None:
    trash.undelete_project(session, who, project)
