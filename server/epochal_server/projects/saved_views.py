"""Saving, listing and deleting views. Whoever can read a project can save one, and all who read it see it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.views import VERSION, SaveView, View, too_new
from epochal_server import audit
from epochal_server.auth.access import Principal, require, require_view
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import SavedView
from epochal_server.projects import projects

MOST_VIEWS = 200


def of_project(session: Session, who: Principal, project: str) -> list[SavedView]:
    require(who, "read", project=project)
    return _all(session, who, project)


def _all(session: Session, who: Principal, project: str) -> list[SavedView]:
    query = select(SavedView).where(SavedView.project_pk == projects.get(session, who, project).pk)
    return sorted(session.scalars(query), key=lambda view: view.name.casefold())


def save(session: Session, who: Principal, project: str, request: SaveView) -> SavedView:
    lock(session, f"views {project}")
    views = of_project(session, who, project)
    if view := next((view for view in views if view.name == request.name), None):
        require_view(who, project, view.name, view.owner)
        if view.version > VERSION:
            raise Conflict(f"{too_new(view.name, view.version)}, or delete the view.", field="name")
    elif len(views) >= MOST_VIEWS:
        raise Conflict(f"A project has at most {MOST_VIEWS} saved views. Delete one first.")
    else:
        view = SavedView(project_pk=projects.get(session, who, project).pk, name=request.name, owner=who.user)
    was = (view.query, view.layout, view.is_default)
    view.query, view.saved = request.query, now(session)
    view.version, view.layout = VERSION, request.layout.model_dump() if request.layout else None
    session.add(view)
    session.flush()
    if request.is_default is not None and request.is_default != view.is_default:
        choose_default(session, who, project, view.id if request.is_default else None)
    audit.note(session, audit.Target("view", view.id, view.name))
    if was == (view.query, view.layout, view.is_default):
        audit.skip(session)
    return view


def reply(view: SavedView) -> View:
    """One that is too new is listed, so that the others still open and its owner can delete it."""
    if view.version > VERSION:
        return view.as_reply(View, query="", layout=None, problem=f"{too_new(view.name, view.version)}.")
    return view.as_reply(View, problem=None)


def choose_default(session: Session, who: Principal, project: str, view_id: int | None) -> None:
    """It changes what everyone sees first, so reading the project is not enough."""
    require(who, "log", "submit", project=project)
    lock(session, f"views {project}")
    views = _all(session, who, project)
    chosen = None if view_id is None else _find(views, project, view_id)
    default = next((view.name for view in views if view.is_default), None)
    audit.note(session, **audit.differences({"default": default}, {"default": chosen and chosen.name}))
    for view in views:
        view.is_default = view is chosen


def delete(session: Session, who: Principal, project: str, view_id: int) -> None:
    view = _find(of_project(session, who, project), project, view_id)
    require_view(who, project, view.name, view.owner)
    audit.note(session, audit.Target("view", view.id, view.name), owner=view.owner)
    session.delete(view)


def _find(views: list[SavedView], project: str, view_id: int) -> SavedView:
    if view := next((view for view in views if view.id == view_id), None):
        return view
    raise NotFound(f"The project {project!r} has no view {view_id}.", field="id")
