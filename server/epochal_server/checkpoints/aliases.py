"""What moving an alias does to checkpoints: it keeps the one that it names, and lets the other go."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.auth.access import Principal, may_manage
from epochal_server.checkpoints import enforcement, saving, selectors
from epochal_server.errors import NotFound
from epochal_server.lineage import aliases
from epochal_server.models import Alias, Checkpoint, Project, Run
from epochal_server.projects import lookup


def move(session: Session, who: Principal, project_name: str, name: str, checkpoint_id: str | None) -> Checkpoint:
    """Point the alias at a checkpoint, or with None remove it. Returns the one it names, or named."""
    project = aliases.lock_to_move(session, who, project_name, name)
    alias = session.get(Alias, (project.pk, name))
    in_project = select(Checkpoint.run_pk).join(Run).where(Run.project_pk == project.pk)
    ids = [checkpoint_id, alias and alias.checkpoint_id]
    run_pks = sorted(set(session.scalars(in_project.where(Checkpoint.id.in_(ids)))), reverse=True)
    runs = {pk: run for pk in run_pks if (run := lookup.find_locked(session, Run.pk == pk))}

    is_own_move = alias is not None and aliases.moves(session, project, name)[-1].user == who.user
    old = session.get_one(Checkpoint, alias.checkpoint_id) if alias else None
    if checkpoint_id is None:
        checkpoint = selectors.by_alias(session, project, name)
    else:
        run = runs.get(session.scalar(in_project.where(Checkpoint.id == checkpoint_id)) or 0)
        if run is None or run.deleted is not None:
            raise NotFound(f"Project {project.name!r} has no checkpoint {checkpoint_id!r}.", field="checkpoint")
        checkpoint = saving.hold(session, who, run, checkpoint_id)
        # Setting it again changes nothing, unless the owner confirms what a colleague set.
        if old is checkpoint and (is_own_move or not may_manage(who, run)):
            return checkpoint
    if old and not may_manage(who, runs[old.run_pk]) and not is_own_move:
        old.pinned = True  # A colleague may move the name, but only the owner lets the checkpoint go.
    aliases.point(session, who, project, name, checkpoint if checkpoint_id else None)
    for run in runs.values():
        enforcement.enforce(session, run, by_person=True)
    return checkpoint


def of_project(session: Session, project: Project) -> list[tuple[str, Checkpoint]]:
    query = select(Alias.name, Checkpoint).join(Checkpoint).where(Alias.project_pk == project.pk).order_by(Alias.name)
    return [(name, checkpoint) for name, checkpoint in session.execute(query)]
