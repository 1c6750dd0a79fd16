"""Records what each run has read, once for each item, and keeps that true when runs and projects are purged."""

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session, undefer

from epochal.protocol import limits
from epochal.protocol.lineage import Code, How
from epochal.protocol.uses import RecordUse
from epochal_server.db import now
from epochal_server.errors import TooLarge
from epochal_server.models import (
    PURGED_PREFIX,
    Alias,
    AliasMove,
    AliasProtection,
    ArtifactVersion,
    Attempt,
    Checkpoint,
    Input,
    Job,
    Project,
    PurgedRun,
    Run,
    Use,
)
from epochal_server.projects import projects

_OF_THE_USER = ("pk", "run_pk", "project_pk", "attempt")


def describe(session: Session, item: Checkpoint | ArtifactVersion) -> Use:
    """A row with the item's half filled in, which belongs to no run yet."""
    if isinstance(item, Checkpoint):
        source = session.get_one(Run, item.run_pk)
        row = Use(kind="checkpoint", item_project_pk=source.project_pk, source_id=source.id, step=item.step)
        row.made = item.taken or item.created
    else:
        row = Use(kind="artifact", item_project_pk=item.artifact.project_pk, source_id=item.run_id, made=item.taken)
        row.artifact, row.version = item.artifact.name, item.number
    row.item_id, row.source_pk, row.source_attempt = item.id, item.run_pk, item.attempt
    return row


def record(
    session: Session,
    run: Run,
    item: Checkpoint | ArtifactVersion,
    how: How,
    ref: str | None = None,
    attempt: int | None = None,
    at: float | None = None,
) -> None:
    """The run must be locked. `at` is when it read the item, if that was before now."""
    _add(session, run, describe(session, item), how, ref, attempt, at)


def record_reported(session: Session, run: Run, told: RecordUse, at: float) -> None:
    """Knowing an item's id is proof enough, since the token that read it may not be the one that writes the run."""
    item = session.get(Checkpoint, told.id) if told.kind == "checkpoint" else session.get(ArtifactVersion, told.id)
    project = projects.find(session, told.project)
    row = describe(session, item) if item else None
    if row is None or project is None or row.item_project_pk != project.pk:
        if told.if_known:
            return
        row = Use(kind=told.kind, item_id=told.id, item_project_pk=project.pk if project else None)
        row.source_id, row.step, row.artifact, row.version = told.run, told.step, told.artifact, told.version
        if item:  # It was named with the wrong project, which must not be a way to learn about it.
            row.item_id = f"{told.id}?"
    beyond = select(Use.pk).where(Use.run_pk == run.pk).offset(limits.USES_A_RUN - 1).limit(1)
    if not _has(session, run, row) and session.scalar(beyond):
        raise TooLarge(f"Run {run.id} has read {limits.USES_A_RUN:,} checkpoints and versions. No more are recorded.")
    _add(session, run, row, told.how, told.ref, told.attempt, at)


def record_inputs(session: Session, run: Run) -> None:
    """For a job whose inputs have just been resolved."""
    for given in session.scalars(select(Input).where(Input.run_pk == run.pk).order_by(Input.number)).all():
        item: Checkpoint | ArtifactVersion | None = None
        if given.checkpoint_id:
            item = session.get(Checkpoint, given.checkpoint_id)
        elif given.version_id:
            item = session.get(ArtifactVersion, given.version_id)
        if item:
            record(session, run, item, "input", given.ref, given.attempt)


def inherit(session: Session, source: Run, fork: Run, attempt: int) -> None:
    """For a fork that goes on with an attempt of its source, and so has read all that that had."""
    query = select(Use).where(Use.run_pk == source.pk, Use.attempt.is_(None) | (Use.attempt <= attempt))
    for row in session.scalars(query.order_by(Use.pk)).all():
        copied = {column.key: getattr(row, column.key) for column in Use.__table__.c if column.key not in _OF_THE_USER}
        session.add(Use(run_pk=fork.pk, project_pk=fork.project_pk, **copied))


def _add(
    session: Session, run: Run, row: Use, how: How, ref: str | None, attempt: int | None, at: float | None
) -> None:
    is_own_checkpoint = row.kind == "checkpoint" and row.source_pk == run.pk
    if not is_own_checkpoint and not _has(session, run, row):
        row.run_pk, row.project_pk, row.attempt = run.pk, run.project_pk, attempt
        row.how, row.ref, row.time = how, ref, now(session) if at is None else at
        session.add(row)


def _has(session: Session, run: Run, row: Use) -> bool:
    return bool(session.scalar(select(exists().where(Use.run_pk == run.pk, Use.item_id == row.item_id))))


def code_of(session: Session, run_pk: int, number: int | None = None) -> list[Code]:
    """What that attempt ran, or each."""
    query = select(Attempt).where(Attempt.run_pk == run_pk).order_by(Attempt.number)
    query = query.options(undefer(Attempt.environment))
    recipe = session.scalar(select(Job.recipe).where(Job.run_pk == run_pk))
    found = []
    for attempt in session.scalars(query.where(Attempt.number == number) if number else query):
        environment = attempt.environment or {}
        found.append(
            Code(
                attempt=attempt.number,
                snapshot=attempt.code_id,
                recipe=recipe,
                commit=attempt.commit,
                has_diff=bool((environment.get("git") or {}).get("diff")),
                python=environment.get("python"),
                packages=len(environment.get("packages") or ()),
            )
        )
    return found


def before_purge(session: Session, run: Run) -> None:
    """Keep the name and the commit of a run that others' lineage leads through. Of any other, nothing stays."""
    if run.project.name.startswith(PURGED_PREFIX):
        return
    remembered = (
        exists().where(Use.run_pk == run.pk)
        | exists().where(Use.source_pk == run.pk)
        | exists().where(ArtifactVersion.run_pk == run.pk)
    )
    if session.scalar(select(remembered)):
        code = [one.model_dump() | {"snapshot": None} for one in code_of(session, run.pk)]
        session.add(
            PurgedRun(pk=run.pk, id=run.id, project_pk=run.project_pk, name=run.name, owner=run.owner, code=code)
        )


def forget_project(session: Session, project: Project) -> None:
    """What other projects' runs have read of it stays on their record."""
    for table in (Alias, AliasMove, AliasProtection, Use, PurgedRun):
        session.execute(delete(table).where(table.project_pk == project.pk))
