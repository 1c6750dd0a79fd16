"""Code snapshots. Each is a fileset of one archive, which expires unless a job or a sweep takes it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.files import FileSpec, HashedFileInfo
from epochal.protocol.jobs import CodeVersion
from epochal_server.blobs import filesets
from epochal_server.errors import Invalid, NotFound
from epochal_server.models import Attempt, Fileset, Job, Project, Run


def keep(session: Session, project: Project, code_id: str) -> None:
    _archive(session, project, code_id)
    if not filesets.set_expiry(session, code_id, None):
        raise _unknown(project, code_id)
    _require_uploaded(session, code_id)


def _require_uploaded(session: Session, code_id: str) -> None:
    if filesets.missing(session, code_id):
        raise Invalid("code", "some of the snapshot's blobs are missing. Upload them first.")


def copy(session: Session, project: Project, code_id: str) -> str:
    """Another fileset of the same blobs, so that purging the owner of one takes no code from the other."""
    archive = _archive(session, project, code_id)
    _require_uploaded(session, code_id)  # The copy forgets which blobs its author has yet to send.
    copy_id = filesets.declare(session, None, project.pk, [archive], 0)
    keep(session, project, copy_id)
    return copy_id


def of_job(session: Session, job: Job | Attempt) -> HashedFileInfo | None:
    files = filesets.files_of(session, job.code_id)
    return HashedFileInfo.model_validate(files[0].model_dump()) if files else None


def version(session: Session, run: Run, number: int | None) -> CodeVersion:
    """Of that attempt. Without one, it is what a job runs next, or what a script ran last."""
    if number is None and (job := session.get(Job, run.pk)):
        return CodeVersion(snapshot=job.code_id, archive=of_job(session, job), git=job.git)
    attempt = session.get(Attempt, (run.pk, number or run.attempt))
    if attempt is None and number:
        raise NotFound(f"Run {run.id} has no attempt {number}. It has had {run.attempt}.", field="attempt")
    if attempt is None:
        return CodeVersion(snapshot=None, archive=None, git=None)
    git = (attempt.environment or {}).get("git")
    return CodeVersion(snapshot=attempt.code_id, archive=of_job(session, attempt), git=git)


def _archive(session: Session, project: Project, code_id: str) -> FileSpec:
    own = session.scalar(select(Fileset.id).where(Fileset.id == code_id, Fileset.project_pk == project.pk))
    if len(files := filesets.files_of(session, own)) != 1:
        raise _unknown(project, code_id)
    return files[0]


def _unknown(project: Project, code_id: str) -> Invalid:
    return Invalid("code", f"project {project.name!r} has no snapshot {code_id!r}. Upload it first.")
