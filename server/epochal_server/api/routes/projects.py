from epochal.protocol.base import Page
from epochal.protocol.runs import Project
from epochal.protocol.views import ChooseDefaultView, SaveView, View
from epochal_server.api import permits
from epochal_server.api.params import ProjectSegment
from epochal_server.api.routing import Reading, Who, Writing, api_router
from epochal_server.projects import projects, saved_views

router = api_router("projects")


@router.get("/projects")
def list_projects(session: Reading, who: Who) -> Page[Project]:
    return Page(items=projects.describe(session, who))


@router.get("/projects/{project}")
def get_project(session: Reading, who: Who, project: ProjectSegment) -> Project:
    return projects.describe(session, who, project)[0]


@router.get("/projects/{project}/views")
def list_views(session: Reading, who: Who, project: ProjectSegment) -> Page[View]:
    views = saved_views.of_project(session, who, project)
    return Page(items=[saved_views.reply(view) for view in views])


@router.post("/projects/{project}/views")
@permits.needs("read")
def save_view(session: Writing, who: Who, project: ProjectSegment, body: SaveView) -> View:
    """Save a view, in place of any of that name."""
    return saved_views.reply(saved_views.save(session, who, project, body))


@router.put("/projects/{project}/default-view", status_code=204)
@permits.needs("log", "submit")
def choose_default_view(session: Writing, who: Who, project: ProjectSegment, body: ChooseDefaultView) -> None:
    """The project's page opens in this view, and its runs' pages take its charts."""
    saved_views.choose_default(session, who, project, body.id)


@router.delete("/projects/{project}/views/{view_id}", status_code=204)
def delete_view(session: Writing, who: Who, project: ProjectSegment, view_id: int) -> None:
    saved_views.delete(session, who, project, view_id)
