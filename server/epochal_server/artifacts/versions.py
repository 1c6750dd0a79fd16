"""Finding versions, for someone who may read them, and describing them."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import Select, exists, func, select, true
from sqlalchemy.orm import Session

from epochal.protocol import artifacts as wire
from epochal.protocol import limits
from epochal.protocol.base import suggest
from epochal_server.auth.access import Principal, require, require_project
from epochal_server.blobs import filesets
from epochal_server.errors import ApiError, NotFound
from epochal_server.lineage import aliases
from epochal_server.models import Artifact, ArtifactLog, ArtifactVersion, Input, Project, Run
from epochal_server.projects import projects

IS_LIVE = ArtifactVersion.deleted.is_(None)


def find(session: Session, project: Project, name: str) -> Artifact | None:
    return session.scalar(select(Artifact).where(Artifact.project_pk == project.pk, Artifact.name == name))


def get(session: Session, project: Project, name: str) -> Artifact:
    if artifact := find(session, project, name):
        return artifact
    known = session.scalars(select(Artifact.name).where(Artifact.project_pk == project.pk).limit(1000))
    raise NotFound(f"Project {project.name!r} has no artifact {name!r}. {suggest(name, known)}", field="artifact")


def _of(artifact: Artifact) -> Select[ArtifactVersion]:
    return select(ArtifactVersion).where(ArtifactVersion.artifact_pk == artifact.pk)


def latest(session: Session, artifact: Artifact) -> ArtifactVersion | None:
    return session.scalar(_of(artifact).where(IS_LIVE).order_by(ArtifactVersion.number.desc()).limit(1))


def choose(session: Session, artifact: Artifact, selector: str, trashed: bool = False) -> ArtifactVersion:
    """With `trashed`, a number also finds a version in the trash."""
    number, name = wire.number_of(selector), artifact.name
    if selector == "latest":
        if version := latest(session, artifact):
            return version
        raise NotFound(f"Every version of the artifact {name!r} has been deleted.", field="version")
    if number is None:
        return aliases.version_of(session, artifact, selector)
    version = session.scalar(_of(artifact).where(ArtifactVersion.number == number))
    if version is None:
        why = "has been deleted" if number < artifact.next_number else "does not exist"
        raise NotFound(f"{name}:v{number} {why}. `epochal artifact list {name}` lists the versions.", field="version")
    if version.deleted is not None and not trashed:
        message = f"{name}:v{number} is in the trash. `epochal artifact undelete {name}:v{number}` brings it back."
        raise NotFound(message, field="version", code="trashed")
    return version


def hold(session: Session, artifact: Artifact, selector: str) -> ArtifactVersion:
    """Choose one that cannot be deleted until the transaction ends."""
    while True:
        version = choose(session, artifact, selector)
        query = select(ArtifactVersion.id).where(ArtifactVersion.id == version.id, IS_LIVE)
        if session.scalar(query.with_for_update(read=True, key_share=True)):
            return version
        session.expire(version)


def for_reader(session: Session, who: Principal, project: str, name: str, selector: str) -> ArtifactVersion:
    """Without the scope `read`, a token gets only what its user has logged, or what a job has as an input."""
    require_project(who, project)
    try:
        version = choose(session, get(session, projects.get(session, who, project), name), selector)
    except ApiError:
        require(who, "read")
        raise
    require_reader(session, who, version)
    return version


def require_reader(session: Session, who: Principal, version: ArtifactVersion) -> None:
    if not may_read(session, who, version):
        require(who, "read")


def may_read(session: Session, who: Principal, version: ArtifactVersion) -> bool:
    if who.has("read"):
        return True
    logged = exists().where(ArtifactLog.version_id == version.id, ArtifactLog.user == who.user)
    given = exists().where(Input.version_id == version.id, Input.held == true(), Run.pk == Input.run_pk)
    may_own = who.has("log", "submit", project=version.artifact.project.name)
    if may_own and session.scalar(select(logged | given.where(Run.owner == who.user))):
        return True
    return who.has("work") and bool(session.scalar(select(given)))


def label(version: ArtifactVersion) -> str:
    return f"{version.artifact.name}:v{version.number}"


def replies(session: Session, found: Sequence[ArtifactVersion]) -> list[wire.ArtifactVersion]:
    session.flush()
    names = aliases.of_versions(session, [version.id for version in found])
    newest = select(ArtifactVersion.artifact_pk, func.max(ArtifactVersion.number)).group_by(ArtifactVersion.artifact_pk)
    among = ArtifactVersion.artifact_pk.in_({version.artifact_pk for version in found})
    latest_ones = {tuple(row) for row in session.execute(newest.where(among, IS_LIVE))}
    return [
        version.as_reply(
            wire.ArtifactVersion,
            project=version.artifact.project.name,
            name=version.artifact.name,
            type=version.artifact.type,
            version=version.number,
            metadata=version.meta,
            aliases=names[version.id],
            latest=(version.artifact_pk, version.number) in latest_ones,
            run=version.run_id,
        )
        for version in found
    ]


def reply(session: Session, version: ArtifactVersion) -> wire.ArtifactVersion:
    return replies(session, [version])[0]


def of_project(session: Session, project: Project, offset: int, limit: int) -> list[wire.Artifact]:
    """By name, those that have a version outside the trash."""
    own = select(ArtifactVersion.artifact_pk, func.max(ArtifactVersion.number).label("number"), func.count().label("n"))
    counted = own.join(Artifact).where(Artifact.project_pk == project.pk, IS_LIVE).group_by(ArtifactVersion.artifact_pk)
    last = counted.subquery()
    is_last = (last.c.artifact_pk == ArtifactVersion.artifact_pk) & (last.c.number == ArtifactVersion.number)
    query = select(ArtifactVersion, last.c.n).join(last, is_last).join(Artifact, Artifact.pk == last.c.artifact_pk)
    rows = session.execute(query.order_by(Artifact.name).offset(offset).limit(limit)).all()
    return [
        wire.Artifact(project=project.name, name=one.name, type=one.type, versions=count, latest=one)
        for one, (_, count) in zip(replies(session, [row[0] for row in rows]), rows, strict=True)
    ]


def page(session: Session, artifact: Artifact, deleted: bool, before: int | None, limit: int) -> list[ArtifactVersion]:
    """The newest first."""
    query = _of(artifact).where(~IS_LIVE if deleted else IS_LIVE).order_by(ArtifactVersion.number.desc())
    return list(
        session.scalars((query if before is None else query.where(ArtifactVersion.number < before)).limit(limit))
    )


def files(session: Session, version: ArtifactVersion, start: int) -> list[dict[str, Any]]:
    """A page, which has fewer files if they have many blobs."""
    found, blobs = [], 0
    with closing(filesets.specs(session, version.fileset_id, start, limits.FILES_A_PART)) as specs:
        for spec in specs:
            found.append(spec)
            if (blobs := blobs + len(spec["blobs"])) >= 5 * limits.BLOBS_A_PART:
                break
    return found
