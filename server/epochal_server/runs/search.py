"""Listing runs."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.runs import Status
from epochal_server.auth.access import Principal, require
from epochal_server.projects.tables import Project
from epochal_server.runs.tables import Run


def search(
    session: Session, who: Principal, project: str | None, statuses: list[Status], cursor: int | None, limit: int
) -> tuple[list[Run], str | None]:
    """A page of runs, the newest first."""
    require(who, "read", project=project)
    query = select(Run).order_by(Run.pk.desc()).limit(limit + 1)
    if project is not None:
        query = query.where(Run.project_pk == select(Project.pk).where(Project.name == project).scalar_subquery())
    elif who.projects is not None:
        query = query.where(Run.project_pk.in_(select(Project.pk).where(Project.name.in_(who.projects))))
    if statuses:
        query = query.where(Run.status.in_(statuses))
    if cursor is not None:
        query = query.where(Run.pk < cursor)
    runs = list(session.scalars(query))
    return runs[:limit], str(runs[limit - 1].pk) if len(runs) > limit else None
