"""Moving runs and projects to the trash, back out of it, and purging them."""

import secrets
from typing import Any

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session, aliased

from epochal.protocol import runs as wire
from epochal_server import audit
from epochal_server.accounting import ledger
from epochal_server.auth import tokens
from epochal_server.auth.access import Principal, require, require_run
from epochal_server.blobs import filesets
from epochal_server.checkpoints import enforcement
from epochal_server.db import Database, lock, now
from epochal_server.errors import Conflict, NotFound
from epochal_server.histograms import copies as histograms
from epochal_server.lifecycle import attempts, inputs, predecessors, version_trash
from epochal_server.lineage import uses
from epochal_server.media import outputs
from epochal_server.models import (
    PURGED_PREFIX,
    Alias,
    Attempt,
    Checkpoint,
    Fileset,
    Job,
    Media,
    Project,
    Run,
    StoredSecret,
)
from epochal_server.projects import lookup, projects


def _find_run(session: Session, who: Principal, run_id: str) -> Run:
    run = lookup.find_locked(session, Run.id == run_id)
    if run is None or run.project.name.startswith(PURGED_PREFIX):
        raise NotFound(f"There is no run {run_id!r}, in the trash or outside it.", field="id")
    require_run(who, run, "manage")
    audit.note(session, run, owner=run.owner)
    return run


def delete_run(session: Session, who: Principal, run_id: str, purge: bool, if_trashed: bool = False) -> None:
    run = _find_run(session, who, run_id)
    if if_trashed and run.deleted is None:
        raise Conflict(f"Run {run.id} has been brought back from the trash. Nothing was deleted.")
    if run.status not in wire.ENDED:
        raise Conflict(f"Run {run.id} is {run.status}. Cancel it first.", field="status")
    if alias := session.scalar(select(Alias.name).join(Checkpoint).where(Checkpoint.run_pk == run.pk).limit(1)):
        raise Conflict(f"The alias @{alias} names a checkpoint of run {run.id}. Move or remove it first.")
    if job := inputs.needed_by(session, run):
        raise Conflict(f"The job {job} reads a checkpoint of run {run.id}. Wait for it to end, or cancel it.")
    run.deleted = run.deleted or now(session)
    attempts.retire(session, run)
    if purge:
        if fork := _needed_by(session, run):
            raise Conflict(f"The fork {fork} still starts from a checkpoint of run {run.id}. Purge the fork first.")
        audit.note(session, for_good=True)
        _purge_run(session, run)


def undelete_run(session: Session, who: Principal, run_id: str) -> Run:
    run = _find_run(session, who, run_id)
    if run.project.deleted is not None:
        raise Conflict(f"The project {run.project.name!r} is in the trash. Undelete the project instead.")
    run.deleted = None
    return run


def _find_project(session: Session, who: Principal, name: str) -> Project:
    return projects.lock_with_runs(session, Project.name == name) or projects.get(session, who, name)


def _check_all_ended(session: Session, name: str) -> None:
    unended = select(Run).join(Project).where(Project.name == name, Run.status.not_in(wire.ENDED))
    if live := session.scalar(unended.limit(1)):
        raise Conflict(f"Run {live.id} of project {name!r} is {live.status}. Cancel it first.", field="status")


def delete_project(session: Session, who: Principal, name: str, purge: bool, if_trashed: bool = False) -> None:
    require(who, "admin", project=name)
    _check_all_ended(session, name)  # Runs that keep writing could keep the lock waiting for ever.
    project = _find_project(session, who, name)
    _check_all_ended(session, name)  # Only now can none be made or resumed behind the check.
    if if_trashed and project.deleted is None:
        raise Conflict(f"The project {name!r} has been brought back from the trash. Nothing was deleted.")
    audit.note(session, project, for_good=purge or None)
    own = Run.project_pk == project.pk
    project.deleted = project.deleted or now(session)
    session.execute(update(Run).where(own, Run.deleted.is_(None)).values(deleted=project.deleted))
    if purge:
        _condemn(session, project)


def undelete_project(session: Session, who: Principal, name: str) -> None:
    """The runs that went with it come back. Those deleted before stay in the trash."""
    require(who, "admin", project=name)
    if session.scalar(select(exists().where(Project.name == name, Project.deleted.is_(None)))):
        return
    project = _find_project(session, who, name)
    if project.deleted is not None:
        audit.note(session, project)
        went_with_it = (Run.project_pk == project.pk, Run.deleted == project.deleted)
        session.execute(update(Run).where(*went_with_it).values(deleted=None))
        project.deleted = None


def contents(session: Session, who: Principal, keep_seconds: float, with_versions: bool) -> list[wire.Trashed]:
    """Versions must be asked for: a caller who knows nothing of them would take one for its whole project."""
    require(who, "read")
    found = [
        (project.name, None, project.name, None, project.deleted)
        for project in session.scalars(select(Project).where(Project.deleted.is_not(None)))
    ]
    alone = (Run.deleted.is_not(None), Run.deleted.is_distinct_from(Project.deleted))
    rows = session.execute(select(Project.name, Run.id, Run.name, Run.owner, Run.deleted).join(Run).where(*alone))
    fields = ("project", "run", "name", "owner", "deleted")
    entries: list[dict[str, Any]] = [dict(zip(fields, row, strict=True)) for row in (*found, *rows)]
    items = [
        entry | {"purged_after": entry["deleted"] + keep_seconds}
        for entry in (*entries, *(version_trash.contents(session) if with_versions else ()))
        if who.sees(entry["project"]) and not entry["project"].startswith(PURGED_PREFIX)
    ]
    return sorted(map(wire.Trashed.model_validate, items), key=lambda item: item.deleted, reverse=True)


def purge_expired(db: Database, keep_seconds: float) -> None:
    """One run a transaction, so that purging a large project holds nobody up."""
    version_trash.purge_expired(db, keep_seconds)
    with db.read() as session:
        before = max(now(session) - keep_seconds, 1)  # The runs of a condemned project were deleted at 0.
        is_due = (Project.deleted < before) | Project.name.startswith(PURGED_PREFIX)
        project_pks = session.scalars(select(Project.pk).where(is_due)).all()
    for project_pk in project_pks:
        with db.write() as session:
            if project := projects.lock_with_runs(session, (Project.pk == project_pk) & is_due):
                _condemn(session, project)

    fork = aliased(Run)
    stays = fork.deleted.is_(None) | (fork.deleted >= before)
    is_held = exists().where(Checkpoint.run_pk == Run.pk, fork.needs_checkpoint == Checkpoint.id, stays)

    def purge(session: Session, run: Run) -> None:
        if not _needed_by(session, run):
            _purge_run(session, run)

    lookup.for_each(db, (Run.deleted < before) & ~is_held, purge)


def _condemn(session: Session, project: Project) -> None:
    """Free the name now. Its runs go in the background, and its row once the collector has had its blobs."""
    if not project.name.startswith(PURGED_PREFIX):
        lock(session, f"project {project.name}")
        projects.release_members(session, project)
        project.name = PURGED_PREFIX + secrets.token_hex(8)
        session.execute(update(Run).where(Run.project_pk == project.pk).values(deleted=0))
        session.execute(delete(StoredSecret).filter_by(project_pk=project.pk))
        uses.forget_project(session, project)
    elif not session.scalar(select(exists().where(Run.project_pk == project.pk))):
        session.execute(update(Fileset).where(Fileset.project_pk == project.pk).values(expires=0))
        if not session.scalar(select(exists().where(Fileset.project_pk == project.pk))):
            session.delete(project)


def _needed_by(session: Session, run: Run) -> str | None:
    own = select(Checkpoint.id).where(Checkpoint.run_pk == run.pk)
    return session.scalar(select(Run.id).where(Run.needs_checkpoint.in_(own)).limit(1))


def _purge_run(session: Session, run: Run) -> None:
    used = {
        fileset_id
        for table, column in (
            (Checkpoint, Checkpoint.fileset_id),
            (Media, Media.fileset_id),
            (Job, Job.code_id),
            (Attempt, Attempt.code_id),
        )
        for fileset_id in session.scalars(select(column).where(table.run_pk == run.pk))
    }
    source_id = run.forked_run if run.needs_checkpoint else None
    if not run.booked:
        ledger.book(session, [run.pk])
    uses.before_purge(session, run)
    tokens.revoke_for_job(session, run)
    outputs.clear(session, run)
    predecessors.before_purge(session, run)
    inputs.release(session, run)
    histograms.purge(session, run)
    session.execute(delete(Run).where(Run.pk == run.pk))
    filesets.release(session, run.project_pk, used)
    if source_id and (source := lookup.find_locked(session, Run.id == source_id)):
        enforcement.enforce(session, source)
