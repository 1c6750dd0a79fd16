"""Aliases: names within a project, such as `production`, that keep a checkpoint or a version of an artifact.

Every move is recorded. A version's alias is stored as `ARTIFACT:ALIAS`, so each artifact has names of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import checkpoints as wire
from epochal.protocol.base import suggest
from epochal_server import audit, db
from epochal_server.auth.access import Principal, may_give_aliases, require, require_for_alias
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import Alias, AliasMove, AliasProtection, Artifact, ArtifactVersion, Checkpoint, Project, Run
from epochal_server.projects import projects


def lock(session: Session, project_pk: int, name: str) -> None:
    """An alias is locked before the runs and the versions that it names."""
    db.lock(session, f"alias {project_pk} {name}")


def lock_to_move(session: Session, who: Principal, project_name: str, name: str) -> Project:
    require(who, "log", "submit", project=project_name)
    project = projects.get(session, who, project_name)
    lock(session, project.pk, name)
    require_for_alias(who, project_name, name, is_protected(session, project.pk, name))
    return project


def get(session: Session, project: Project, name: str) -> Alias:
    if alias := session.get(Alias, (project.pk, name)):
        return alias
    known = session.scalars(select(Alias.name).where(Alias.project_pk == project.pk))
    raise NotFound(f"Project {project.name!r} has no alias {name!r}. {suggest(name, known)}", field="alias")


def point(
    session: Session, who: Principal, project: Project, name: str, target: Checkpoint | ArtifactVersion | None
) -> None:
    """Move an alias that is locked, or with None remove it."""
    record = AliasMove(project_pk=project.pk, name=name, user=who.user, time=db.now(session))
    own = select(AliasMove).where(AliasMove.project_pk == project.pk, AliasMove.name == name)
    before = _named_by(session.scalar(own.order_by(AliasMove.pk.desc()).limit(1)))
    if target is None:
        session.delete(get(session, project, name))
    elif isinstance(target, Checkpoint):
        session.merge(Alias(project_pk=project.pk, name=name, checkpoint_id=target.id))
        record.checkpoint, record.run, record.step = target.id, session.get_one(Run, target.run_pk).id, target.step
    else:
        session.merge(Alias(project_pk=project.pk, name=name, version_id=target.id))
        record.version_id, record.run, record.version = target.id, target.run_id, target.number
    session.add(record)
    action = "remove_alias" if target is None else "set_alias" if record.checkpoint else "set_version_alias"
    audit.record(session, action, audit.Target("alias", name), project, names=audit.Change(before, _named_by(record)))


def _named_by(move: AliasMove | None) -> str | None:
    if move and move.checkpoint:
        return f"step {move.step} of run {move.run} ({move.checkpoint})"
    return f"v{move.version}" if move and move.version_id else None


def moves(session: Session, project: Project, name: str) -> Sequence[AliasMove]:
    query = select(AliasMove).where(AliasMove.project_pk == project.pk, AliasMove.name == name)
    return session.scalars(query.order_by(AliasMove.pk)).all()


def history(session: Session, project: Project, name: str) -> list[wire.AliasMove]:
    found = moves(session, project, name)
    items = [move.checkpoint or move.version_id for move in found]
    names: dict[str | None, str] = {}
    # By the item and not by the run's id, which may be another run's after a purge.
    for table in (Checkpoint, ArtifactVersion):
        for some in db.batches(list(set(items))):
            made = select(table.id, Run.name).join(Run, Run.pk == table.run_pk).where(table.id.in_(some))
            names |= {row.id: row.name for row in session.execute(made)}
    return [
        move.as_reply(wire.AliasMove, item=item, run_name=names.get(item))
        for move, item in zip(found, items, strict=True)
    ]


def is_protected(session: Session, project_pk: int, name: str) -> bool:
    return session.get(AliasProtection, (project_pk, name)) is not None


def protected(session: Session, project: Project) -> set[str]:
    return set(session.scalars(select(AliasProtection.name).where(AliasProtection.project_pk == project.pk)))


def protect(session: Session, who: Principal, project_name: str, name: str, is_wanted: bool) -> None:
    require(who, "admin", project=project_name)
    project = projects.get(session, who, project_name)
    lock(session, project.pk, name)
    if not moves(session, project, name):
        get(session, project, name)  # A misspelt name would protect nothing, and say that it had.
    protection = session.get(AliasProtection, (project.pk, name))
    audit.note(session, audit.Target("alias", name), protected=audit.Change(protection is not None, is_wanted))
    if is_wanted and not protection:
        session.add(AliasProtection(project_pk=project.pk, name=name))
    elif protection and not is_wanted:
        session.delete(protection)


def set_on_version(
    session: Session, who: Principal, project_name: str, artifact: str, alias: str, number: int
) -> ArtifactVersion:
    project = lock_to_move(session, who, project_name, name := f"{artifact}:{alias}")
    named = select(ArtifactVersion).join(Artifact).where(Artifact.project_pk == project.pk, Artifact.name == artifact)
    version = session.scalar(named.where(ArtifactVersion.number == number))
    if version is None or not _lock_version(session, version):
        raise NotFound(f"Project {project.name!r} has no artifact {artifact}:v{number}.", field="version")
    if not _names(session, project, name, version):
        point(session, who, project, name, version)
    return version


def give(session: Session, who: Principal, version: ArtifactVersion, names: Iterable[str]) -> list[str]:
    """For a version that has been logged. Returns a warning for each protected alias, which it leaves where it is.

    That holds for an admin's token too, since scripts often run with one.
    """
    project, warnings = version.artifact.project, []
    if names and not may_give_aliases(who, project.name):
        return [f"{who.user} is no longer a member of the project, so v{version.number} was stored without aliases."]
    qualified = sorted({f"{version.artifact.name}:{alias}" for alias in names})
    for name in qualified:
        lock(session, project.pk, name)
    for name in qualified if qualified and _lock_version(session, version) else ():
        if _names(session, project, name, version):
            continue
        if is_protected(session, project.pk, name):
            remedy = f"An admin can move it with: epochal alias {name} v{version.number}"
            warnings.append(f"The alias {name} is protected, so v{version.number} was stored without it. {remedy}")
        else:
            point(session, who, project, name, version)
    return warnings


def version_of(session: Session, artifact: Artifact, alias: str) -> ArtifactVersion:
    return session.get_one(ArtifactVersion, get(session, artifact.project, f"{artifact.name}:{alias}").version_id)


def of_versions(session: Session, ids: Sequence[str]) -> dict[str, list[str]]:
    """By version, its aliases without the artifact's name. One that has none gives an empty list."""
    found: dict[str, list[str]] = defaultdict(list)
    for some in db.batches(ids):
        query = select(Alias.version_id, Alias.name).where(Alias.version_id.in_(some)).order_by(Alias.name)
        for version_id, name in session.execute(query):
            found[version_id or ""].append(name.partition(":")[2])
    return found


def refuse_if_named(session: Session, version: ArtifactVersion) -> None:
    """For a version that is about to be deleted. No alias can come to it until the transaction ends."""
    _lock_version(session, version)
    if names := of_versions(session, [version.id])[version.id]:
        name = version.artifact.name
        raise Conflict(f"The alias {name}:{names[0]} names {name}:v{version.number}. Move or remove it first.")


def _names(session: Session, project: Project, name: str, version: ArtifactVersion) -> bool:
    alias = session.get(Alias, (project.pk, name), populate_existing=True)
    return alias is not None and alias.version_id == version.id


def _lock_version(session: Session, version: ArtifactVersion) -> bool:
    """Whether it is still there, and outside the trash."""
    query = select(ArtifactVersion.deleted).where(ArtifactVersion.id == version.id).with_for_update(key_share=True)
    row = session.execute(query).first()
    return row is not None and row.deleted is None
