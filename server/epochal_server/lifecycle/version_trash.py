"""Moving the versions of artifacts to the trash, back out of it, and purging them."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.runs import ENDED
from epochal_server import audit
from epochal_server.artifacts import saving, versions
from epochal_server.auth.access import Principal, require, require_author
from epochal_server.db import Database, now
from epochal_server.errors import Conflict
from epochal_server.lifecycle import inputs
from epochal_server.lineage import aliases
from epochal_server.models import Artifact, ArtifactChoice, ArtifactVersion, Project, Run
from epochal_server.projects import projects


def _lock(session: Session, who: Principal, project_name: str, name: str, number: int) -> ArtifactVersion:
    require(who, "log", "submit", project=project_name)
    project = projects.get(session, who, project_name)
    saving.lock_name(session, project.pk, name)
    version = versions.choose(session, versions.get(session, project, name), f"v{number}", trashed=True)
    require_author(who, project_name, version.user, versions.label(version))
    # This waits for whoever is taking it as an input, so that the next statement sees that.
    session.execute(select(ArtifactVersion.id).where(ArtifactVersion.id == version.id).with_for_update())
    audit.note(session, audit.Target("version", versions.label(version)))
    return version


def delete(
    session: Session, who: Principal, project: str, name: str, number: int, purge: bool, if_trashed: bool
) -> None:
    version = _lock(session, who, project, name, number)
    if version.deleted is None:
        if if_trashed:
            raise Conflict(f"{versions.label(version)} has been brought back from the trash. Nothing was deleted.")
        aliases.refuse_if_named(session, version)
        if run_id := inputs.needing(session, version) or _using(session, version):
            raise Conflict(f"Run {run_id} needs {versions.label(version)}. Wait for it to end, or cancel it.")
        version.deleted = now(session)
    if purge:
        audit.note(session, for_good=True)
        saving.forget(session, version)


def _using(session: Session, version: ArtifactVersion) -> str | None:
    same = (ArtifactChoice.artifact_pk == version.artifact_pk, ArtifactChoice.number == version.number)
    return session.scalar(select(Run.id).join(ArtifactChoice).where(*same, Run.status.not_in(ENDED)).limit(1))


def undelete(session: Session, who: Principal, project: str, name: str, number: int) -> ArtifactVersion:
    version = _lock(session, who, project, name, number)
    version.deleted = None
    return version


def contents(session: Session) -> list[dict[str, Any]]:
    """Those of a project that is in the trash itself are left out, since they cannot be reached."""
    columns = (Project.name, Artifact.name, ArtifactVersion.number, ArtifactVersion.user, ArtifactVersion.deleted)
    query = select(*columns).select_from(ArtifactVersion).join(Artifact).join(Project)
    rows = session.execute(query.where(~versions.IS_LIVE, Project.deleted.is_(None)))
    return [
        {"project": project, "run": None, "name": f"{name}:v{number}", "owner": user, "deleted": deleted}
        | {"artifact": name, "version": number}
        for project, name, number, user, deleted in rows
    ]


def purge_expired(db: Database, keep_seconds: float) -> None:
    with db.read() as session:
        is_due = ArtifactVersion.deleted < now(session) - keep_seconds
        found = session.scalars(select(ArtifactVersion).where(is_due).limit(100)).all()
    for seen in found:
        with db.write() as session:
            saving.lock_name(session, seen.artifact.project_pk, seen.artifact.name)
            if version := session.scalar(select(ArtifactVersion).where(ArtifactVersion.id == seen.id, is_due)):
                saving.forget(session, version)
