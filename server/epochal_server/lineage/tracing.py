"""Follows uses back to what an item was made from, and on to the runs that have read it."""

from collections import deque
from collections.abc import Sequence

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol import lineage as wire
from epochal_server.auth.access import Principal, require
from epochal_server.errors import NotFound
from epochal_server.lineage import aliases, uses
from epochal_server.lineage.describing import Describer
from epochal_server.models import (
    SAVE_ORDER,
    Alias,
    AliasMove,
    ArtifactLog,
    ArtifactVersion,
    Checkpoint,
    Project,
    PurgedRun,
    Run,
    Use,
)
from epochal_server.projects import projects

_PAGE = 200


def of_run(session: Session, who: Principal, run: Run, cursor: int | None) -> wire.RunLineage:
    require(who, "read")
    describer = Describer(session, who)
    read = _read_by(session, run.pk)
    shown = list(filter(describer.may_show, read))
    logged = select(ArtifactLog.version_id).where(ArtifactLog.run_pk == run.pk)
    versions = select(ArtifactVersion).where(ArtifactVersion.id.in_(logged)).order_by(ArtifactVersion.created)
    by_others = select(Use.item_id).where(Use.source_pk == run.pk, Use.project_pk.in_(describer.readable_projects()))
    named = select(Alias.checkpoint_id).where(Alias.project_pk == run.project_pk)
    of_note = Checkpoint.id.in_(by_others) | Checkpoint.id.in_(named)
    checkpoints = select(Checkpoint).where(Checkpoint.run_pk == run.pk, of_note).order_by(*SAVE_ORDER)
    made: list[Checkpoint | ArtifactVersion] = [*session.scalars(checkpoints), *session.scalars(versions)]
    used_by, next_cursor = _users(describer, (Use.source_pk == run.pk) & (Use.run_pk != run.pk), cursor)
    return wire.RunLineage(
        inputs=describer.uses(shown),
        hidden_inputs=len(read) - len(shown),
        outputs=describer.items([uses.describe(session, item) for item in made]),
        used_by=used_by,
        next_cursor=next_cursor,
    )


def of_item(session: Session, who: Principal, project_name: str, item_id: str, cursor: int | None) -> wire.ItemLineage:
    require(who, "read", project=project_name)
    describer = Describer(session, who)
    waiting = deque([_find(session, projects.get(session, who, project_name), item_id)])
    seen = {item_id}
    made_from: list[wire.Origin] = []
    listed = 0
    while waiting and listed < limits.LINEAGE_STEPS:
        row = waiting.popleft()
        read = [use for use in _read_by(session, row.source_pk) if _came_before(use, row)]
        shown = list(filter(describer.may_show, read))
        (item,) = describer.items([row])
        inputs, hidden = describer.uses(shown), len(read) - len(shown)
        made_from.append(wire.Origin(item=item, code=_code(session, row), inputs=inputs, hidden_inputs=hidden))
        waiting += [use for use in shown if use.item_id not in seen]
        seen.update(use.item_id for use in shown)
        listed += 1 + len(shown)
    used_by, next_cursor = _users(describer, Use.item_id == item_id, cursor)
    return wire.ItemLineage(made_from=made_from, complete=not waiting, used_by=used_by, next_cursor=next_cursor)


def models(session: Session, who: Principal, project_name: str) -> list[wire.Model]:
    """Every alias that the project has had. The removed ones come last."""
    require(who, "read", project=project_name)
    project = projects.get(session, who, project_name)
    newest = select(func.max(AliasMove.pk)).where(AliasMove.project_pk == project.pk).group_by(AliasMove.name)
    moves = session.scalars(select(AliasMove).where(AliasMove.pk.in_(newest))).all()
    own = Alias.project_pk == project.pk
    checkpoints = session.execute(select(Alias.name, Checkpoint).join(Checkpoint).where(own))
    versions = session.execute(select(Alias.name, ArtifactVersion).join(ArtifactVersion).where(own))
    targets = {name: uses.describe(session, item) for name, item in (*checkpoints, *versions)}
    items = dict(zip(targets, Describer(session, who).items(list(targets.values())), strict=True))
    protected = aliases.protected(session, project)
    return [
        move.as_reply(
            wire.Model, alias=move.name, item=items.get(move.name), protected=move.name in protected, moved=move.time
        )
        for move in sorted(moves, key=lambda move: (move.name not in items, ":" in move.name, move.name))
    ]


def _find(session: Session, project: Project, item_id: str) -> Use:
    """One that is gone is still known by its uses."""
    item = session.get(Checkpoint, item_id) or session.get(ArtifactVersion, item_id)
    row = uses.describe(session, item) if item else None
    if item is None:
        remembered = select(Use).where(Use.item_id == item_id, Use.item_project_pk == project.pk)
        row = session.scalar(remembered.order_by(Use.pk).limit(1))
    if row is None or row.item_project_pk != project.pk:
        raise NotFound(f"Project {project.name!r} has no checkpoint or version {item_id!r}.", field="id")
    return row


def _read_by(session: Session, run_pk: int | None) -> Sequence[Use]:
    return session.scalars(select(Use).where(Use.run_pk == run_pk).order_by(Use.time, Use.pk)).all() if run_pk else []


def _came_before(use: Use, made: Use) -> bool:
    """A test set that a run reads after it has saved a model is no part of that model."""
    if use.item_id == made.item_id:
        return False
    if use.attempt and made.source_attempt and use.attempt != made.source_attempt:
        return use.attempt < made.source_attempt
    return use.how in ("fork", "input") or made.made is None or use.time <= made.made


def _code(session: Session, row: Use) -> wire.Code | None:
    if row.source_pk is None:
        return None
    if gone := session.get(PurgedRun, row.source_pk):
        found = [wire.Code(**code) for code in gone.code if row.source_attempt in (None, code["attempt"])]
    else:
        found = uses.code_of(session, row.source_pk, row.source_attempt)
    return found[-1] if found else None


def _users(describer: Describer, which: ColumnElement[bool], cursor: int | None) -> tuple[list[wire.Use], str | None]:
    query = select(Use).where(which, Use.project_pk.in_(describer.readable_projects()))
    query = query.order_by(Use.pk.desc()).offset(cursor or 0).limit(_PAGE + 1)
    rows = describer.session.scalars(query).all()
    return describer.uses(rows[:_PAGE]), str((cursor or 0) + _PAGE) if len(rows) > _PAGE else None
