from epochal.protocol.base import Page
from epochal.protocol.runs import Project
from epochal_server.http.params import Ctx, ProjectSegment, Who, api_router
from epochal_server.projects import service

router = api_router("projects")


@router.get("/projects")
def list_projects(ctx: Ctx, who: Who) -> Page[Project]:
    with ctx.db.read() as session:
        return Page(items=service.describe(session, who))


@router.get("/projects/{project}")
def get_project(ctx: Ctx, who: Who, project: ProjectSegment) -> Project:
    with ctx.db.read() as session:
        return service.describe(session, who, project)[0]
