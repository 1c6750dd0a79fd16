"""Logging an artifact: declare it, list its files in parts, upload the missing blobs, and commit.

A run is locked before the artifact's name. Only the commit takes a number, so none is lost to an upload that fails.
"""

import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from epochal.protocol import artifacts as wire
from epochal.protocol import limits
from epochal.protocol.files import Declared
from epochal_server import audit
from epochal_server.artifacts import versions
from epochal_server.auth.access import Principal, as_fetcher, may_go_on, require_to_store
from epochal_server.blobs import filesets
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, Forbidden, Invalid
from epochal_server.lineage import aliases
from epochal_server.models import Artifact, ArtifactLog, ArtifactVersion, Fileset, Job, Project, Run
from epochal_server.projects import projects


class Contents(NamedTuple):
    fileset_id: str | None
    digest: str
    size: int


def lock_name(session: Session, project_pk: int, name: str) -> None:
    lock(session, f"artifact {project_pk} {name}")


def declare(
    session: Session,
    who: Principal,
    project: Project,
    run: Run | None,
    request: wire.DeclareArtifact,
    taken: float,
    seconds: float,
) -> wire.DeclaredArtifact:
    lock_name(session, project.pk, request.name)
    asked = request.model_dump(exclude={"run", "attempt", "digest", "saved"})
    if log := session.get(ArtifactLog, (project.pk, request.key)):
        if not _is_theirs(session, who, log) or log.name != request.name or log.request not in (None, asked):
            raise Conflict("This key was declared by another user, or for other files. Make a new key.", field="key")
        if log.version_id:
            return reply(session, log)
    else:
        user = run.owner if run and request.attempt else who.user
        log = ArtifactLog(project_pk=project.pk, key=request.key, name=request.name, user=user, taken=taken)
        session.add(log)
    # What a fenced attempt has left goes to a fork.
    log.run_id, log.run_pk = (run.id, run.pk) if run else (None, None)
    log.request, log.attempt = asked, request.attempt

    artifact = versions.find(session, project, request.name)
    same = _unchanged(session, artifact, request, request.digest)
    # Knowing a digest must not be enough to get the files. And logging them again repairs those that are damaged.
    if same and _may_skip_files(session, who, log, same):
        return _conclude(session, who, log, request, same)
    if log.fileset_id and filesets.set_expiry(session, log.fileset_id, now(session) + seconds):
        session.execute(update(Fileset).where(Fileset.id == log.fileset_id).values(user=who.user))
    else:
        log.fileset_id = filesets.declare(session, who, project.pk, [], seconds)
    return wire.DeclaredArtifact(id=log.key, version=None)


def _may_skip_files(session: Session, who: Principal, log: ArtifactLog, same: ArtifactVersion) -> bool:
    is_allowed = who.user == log.user and versions.may_read(session, as_fetcher(who), same)
    return is_allowed and same.fileset_id is not None and not filesets.missing(session, same.fileset_id)


def get(session: Session, who: Principal, project_name: str, key: str) -> ArtifactLog:
    require_to_store(who, project_name)
    if (log := session.get(ArtifactLog, (projects.get(session, who, project_name).pk, key))) is None:
        raise filesets.expired()
    if not _is_theirs(session, who, log):
        raise Forbidden("Another user, or another job's token, has declared this key. Make a new key.", field="key")
    return log


def _is_theirs(session: Session, who: Principal, log: ArtifactLog) -> bool:
    of_job = log.run_pk is not None and session.get(Job, log.run_pk) is not None
    return may_go_on(who, session.get_one(Project, log.project_pk).name, log.user, of_job)


def _locked(session: Session, log: ArtifactLog) -> ArtifactLog:
    lock_name(session, log.project_pk, log.name)
    if (fresh := session.get(ArtifactLog, (log.project_pk, log.key), populate_existing=True)) is None:
        raise filesets.expired()
    return fresh


def add_files(session: Session, who: Principal, log: ArtifactLog, part: wire.DeclareArtifactFiles) -> Declared:
    if (log := _locked(session, log)).request is None:
        return Declared(id=log.key, missing=[])
    if part.start + len(part.files) > log.request["file_count"]:
        raise Invalid("start", f"the artifact was declared with {log.request['file_count']} files. Check `start`.")
    fileset = filesets.for_more(session, log.project_pk, log.fileset_id)
    known = list(filesets.specs(session, fileset.id, part.start, len(part.files)))
    if not known:
        filesets.add_files(session, as_fetcher(who), fileset, part.files, part.start)
    elif known != [file.model_dump() for file in part.files]:
        raise Conflict(f"Other files were declared from number {part.start} on. Make a new key.", field="files")
    hashes = (blob.sha256 for file in part.files for blob in file.blobs)
    return Declared(id=log.key, missing=filesets.missing_among(session, fileset, hashes))


def survey(session: Session, log: ArtifactLog) -> Contents:
    """It reads every file's row, and so belongs in a transaction that holds nobody up. A full list cannot change."""
    expected, count, size = (log.request or {}).get("file_count", 0), 0, 0

    def checked() -> Iterator[tuple[str, bool, Iterator[str]]]:
        nonlocal count, size
        earlier: list[str] = []  # The paths with which the last one begins. Only those can be a later one's folder.
        with closing(filesets.specs(session, log.fileset_id, 0, expected)) as specs:
            for spec in specs:
                path: str = spec["path"]
                if earlier and path <= earlier[-1]:
                    raise Invalid("files", f"{path!r} is listed twice, or out of order. Sort the files by path.")
                earlier = [other for other in earlier if path.startswith(other)]
                if folder := next((other for other in earlier if path.startswith(f"{other}/")), None):
                    raise Invalid("files", f"{folder!r} is both a file and a folder.")
                earlier.append(path)
                count, size = count + 1, size + spec["size"]
                yield path, spec["executable"], (blob["sha256"] for blob in spec["blobs"])

    digest = wire.digest(checked())
    if count < expected:
        message = f"Only {count} of its {expected} files are listed. List the others, then commit."
        raise Conflict(message, field="files", code="undeclared")
    if size > limits.ARTIFACT_BYTES:
        raise Invalid("files", "a version of an artifact is at most 1 TiB.")
    return Contents(log.fileset_id, digest, size)


def commit(session: Session, who: Principal, log: ArtifactLog, contents: Contents) -> wire.DeclaredArtifact:
    if (log := _locked(session, log)).version_id:
        return reply(session, log)
    if log.fileset_id != contents.fileset_id:
        raise filesets.expired()
    filesets.keep(session, log.fileset_id)
    request, project = wire.DeclareArtifact.model_validate(log.request), session.get_one(Project, log.project_pk)
    artifact = versions.find(session, project, log.name) or Artifact(project=project, name=log.name, next_number=0)
    version = _unchanged(session, artifact, request, contents.digest) if artifact.next_number else None
    if version is None:
        version = ArtifactVersion(
            id=secrets.token_hex(10),
            artifact=artifact,
            number=artifact.next_number,
            file_count=request.file_count,
            description=request.description,
            meta=request.metadata,
            created=now(session),
            **contents._asdict(),
            **{name: getattr(log, name) for name in ("run_id", "run_pk", "attempt", "user", "taken")},
        )
        artifact.next_number += 1
        session.add(version)
        session.flush()
    return _conclude(session, who, log, request, version)


def _unchanged(
    session: Session, artifact: Artifact | None, request: wire.DeclareArtifact, digest: str | None
) -> ArtifactVersion | None:
    """The latest version, if it has these files, and whatever description and metadata are given."""
    latest = versions.latest(session, artifact) if artifact and digest else None
    if latest is None or latest.digest != digest:
        return None
    return (
        latest if request.description in (None, latest.description) and request.metadata in ({}, latest.meta) else None
    )


def _conclude(
    session: Session, who: Principal, log: ArtifactLog, request: wire.DeclareArtifact, version: ArtifactVersion
) -> wire.DeclaredArtifact:
    if log.fileset_id not in (None, version.fileset_id):
        filesets.set_expiry(session, log.fileset_id, now(session))
    log.version_id, log.is_new = version.id, log.fileset_id == version.fileset_id
    log.request = log.fileset_id = None
    if log.is_new and not log.run_id:  # What a run logs is part of its stream.
        audit.record(session, "commit_artifact", audit.Target("version", versions.label(version)), log.project_pk)
    artifact, warnings = version.artifact, aliases.give(session, who, version, request.aliases)
    artifact.type = artifact.type or request.type
    if request.type not in (None, artifact.type):
        warnings.append(f"The artifact {artifact.name} keeps its type {artifact.type!r}, and is no {request.type!r}.")
    return reply(session, log).model_copy(update={"warnings": warnings})


def reply(session: Session, log: ArtifactLog) -> wire.DeclaredArtifact:
    version = versions.reply(session, session.get_one(ArtifactVersion, log.version_id))
    return wire.DeclaredArtifact(id=log.key, version=version, is_new=log.is_new)


def abandon(session: Session, log: ArtifactLog) -> None:
    """One that has been committed stays."""
    if (log := _locked(session, log)).version_id is None:
        filesets.set_expiry(session, log.fileset_id, now(session))
        session.delete(log)


def forget(session: Session, version: ArtifactVersion) -> None:
    """Delete a version for good, and let the collector have the blobs that no other uses."""
    session.execute(delete(ArtifactLog).where(ArtifactLog.version_id == version.id))
    filesets.set_expiry(session, version.fileset_id, now(session))
    session.delete(version)


def of_attempt(session: Session, run: Run, attempt: int, name: str) -> list[int | None]:
    """For each time that the attempt has logged this artifact, the version's number, or None until it is committed."""
    own = (ArtifactLog.run_pk == run.pk, ArtifactLog.attempt == attempt, ArtifactLog.name == name)
    query = select(ArtifactVersion.number).select_from(ArtifactLog).where(*own)
    return list(session.scalars(query.outerjoin(ArtifactVersion, ArtifactVersion.id == ArtifactLog.version_id)))
