"""An experiment is a project. Its id is the project's key, except that the default project's is "0"."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, literal, select, true, union
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.auth import Scope
from epochal.protocol.mlflow import DEFAULT_EXPERIMENT, project_name
from epochal_server import audit
from epochal_server.api.mlflow import filters, messages
from epochal_server.api.mlflow.messages import Reply, Unsupported, as_dict, as_pairs, bounded, milliseconds
from epochal_server.auth.access import Principal, require, require_in_limit, require_project, require_scope
from epochal_server.db import lock
from epochal_server.db.functions import json_text
from epochal_server.errors import Conflict, Forbidden, NotFound
from epochal_server.lifecycle import runs, trash
from epochal_server.models import PURGED_PREFIX, Attempt, ExperimentExtras, Project, Run
from epochal_server.projects import projects

_DEFAULT_ID = "0"
_DEFAULT_PROJECT = project_name(DEFAULT_EXPERIMENT)
_IS_DEFAULT = func.coalesce(Project.name, _DEFAULT_PROJECT) == _DEFAULT_PROJECT
_VOCABULARY = filters.Vocabulary(
    {
        "name": func.coalesce(ExperimentExtras.name, case((_IS_DEFAULT, DEFAULT_EXPERIMENT), else_=Project.name)),
        "experiment_id": case((_IS_DEFAULT, 0), else_=Project.pk),
        "creation_time": filters.milliseconds(func.coalesce(Project.created, 0.0)),
        "last_update_time": filters.milliseconds(func.coalesce(Project.deleted, Project.created, 0.0)),
    },
    {"tags": partial(json_text, ExperimentExtras.tags)},
)


def id_of(project: Project) -> str:
    return _DEFAULT_ID if project.name == _DEFAULT_PROJECT else str(project.pk)


def stage_of(deleted: float | None) -> str:
    return "active" if deleted is None else "deleted"


def is_in_view(deleted: Any, view: messages.ViewType) -> Any:
    return true() if view == "ALL" else deleted.is_(None) if view == "ACTIVE_ONLY" else deleted.is_not(None)


class Experiment(NamedTuple):
    project: Project
    extras: ExperimentExtras | None

    @property
    def name(self) -> str:
        if self.extras:
            return self.extras.name
        return DEFAULT_EXPERIMENT if self.project.name == _DEFAULT_PROJECT else self.project.name

    def view(self) -> Reply:
        return {
            "experiment_id": id_of(self.project),
            "name": self.name,
            "artifact_location": f"mlflow-artifacts:/{id_of(self.project)}",
            "lifecycle_stage": stage_of(self.project.deleted),
            "creation_time": milliseconds(self.project.created),
            "last_update_time": milliseconds(self.project.deleted or self.project.created),
            "tags": as_pairs(self.extras.tags if self.extras else {}),
            "epochal_project": self.project.name,
        }


def _load(session: Session, *which: ColumnElement[bool]) -> list[Experiment]:
    query = select(Project, ExperimentExtras).outerjoin(ExperimentExtras)
    return [Experiment(*row) for row in session.execute(query.where(~Project.name.startswith(PURGED_PREFIX), *which))]


def _default(session: Session) -> Experiment:
    """MLflow always has it. Its project is made by its first run, like any other."""
    found = _load(session, Project.name == _DEFAULT_PROJECT)
    return found[0] if found else Experiment(Project(name=_DEFAULT_PROJECT, created=0), None)


def _named(session: Session, name: str) -> Experiment | None:
    is_plain_project = (Project.name == project_name(name)) & ExperimentExtras.name.is_(None)
    found = _load(session, ExperimentExtras.name == name) or _load(session, is_plain_project)
    if not found and name == DEFAULT_EXPERIMENT and (default := _default(session)).extras is None:
        return default
    return found[0] if found else None


def require_reader(who: Principal) -> None:
    """Whoever may log has to find the experiment to log to."""
    if who.run_id is None:
        require_scope(who, "read", "log")


def find(session: Session, who: Principal, experiment_id: str) -> Experiment:
    require_reader(who)
    found = []
    if experiment_id == _DEFAULT_ID:
        found = [_default(session)]
    elif experiment_id.isascii() and experiment_id.isdecimal() and len(experiment_id) < 19:
        found = _load(session, Project.pk == int(experiment_id))
    if not found:
        raise NotFound(f"There is no experiment with the id {experiment_id!r}. `search_experiments` lists them.")
    project = found[0].project
    require_in_limit(who, project.name)
    if experiment_id == _DEFAULT_ID and project.pk is not None and not who.sees(project.name):
        raise _taken(who, DEFAULT_EXPERIMENT)
    if project.pk is not None and who.run_id is None:  # A job needs its experiment for as long as it runs.
        require_project(who, project.name)
    return found[0]


def _taken(who: Principal, name: str) -> Forbidden:
    return Forbidden(
        f"The experiment {name!r} is a project of which {who.user} is not a member. Give another name to"
        " `mlflow.set_experiment`, or ask one of its admins to add you with `epochal member add`.",
        code="not_member",
    )


def searchable(session: Session, who: Principal, experiment_ids: Sequence[str]) -> list[int]:
    """The keys of those of these projects that exist and that `who` may see."""
    wanted = set(experiment_ids)
    return [p.pk for p, _ in _load(session) if id_of(p) in wanted and who.sees(p.name)]


def get(session: Session, who: Principal, request: messages.OfExperiment) -> Reply:
    return {"experiment": find(session, who, request.experiment_id).view()}


def get_by_name(session: Session, who: Principal, request: messages.NamedExperiment) -> Reply:
    require_reader(who)
    found = _named(session, request.experiment_name)
    if found is None or not who.sees(found.project.name):
        raise NotFound(f"There is no experiment named {request.experiment_name!r}. `search_experiments` lists them.")
    return {"experiment": found.view()}


def search(session: Session, who: Principal, request: messages.SearchExperiments) -> Reply:
    require_reader(who)
    order_by = [*(request.order_by or ["creation_time DESC"]), "experiment_id DESC"]
    # The default experiment has a row of NULLs until its project is made.
    names = union(select(Project.name), select(literal(_DEFAULT_PROJECT))).subquery()
    rows = select(Project, ExperimentExtras).select_from(names).outerjoin(Project, Project.name == names.c.name)
    rows = rows.outerjoin(ExperimentExtras, ExperimentExtras.project_pk == Project.pk)
    rows = rows.where(~names.c.name.startswith(PURGED_PREFIX), is_in_view(Project.deleted, request.view_type))
    matching = session.execute(filters.apply(rows, request.filter, order_by, _VOCABULARY))
    experiments = [Experiment(project, extras) if project else _default(session) for project, extras in matching]
    found, more = filters.page([e.view() for e in experiments if who.sees(e.project.name)], request)
    return {"experiments": found, **more}


def _claim_name(session: Session, who: Principal, name: str, own: Project | None = None) -> None:
    lock(session, "mlflow experiment names")
    if (holder := _named(session, name)) and holder.project is not own:
        if holder.project.pk is not None and not who.sees(holder.project.name):
            raise _taken(who, name)
        remedy = "Use it" if holder.project.deleted is None else "It is in the trash. Restore it"
        message = f"An experiment named {name!r} already exists. {remedy}, or choose another name."
        raise Conflict(message, code="name_taken")


def create(session: Session, who: Principal, request: messages.CreateExperiment) -> Reply:
    name = project_name(request.name)
    require_scope(who, "log")
    require_in_limit(who, name)
    if request.artifact_location:
        raise Unsupported("Epochal does not support artifact_location. Leave it out: files go to the server's store.")
    _claim_name(session, who, request.name)
    numbered = (f"{name[: limits.PROJECT_NAME_CHARS - 12]} ({number})" for number in count(2))
    while projects.find(session, name):
        name = next(numbered)
    _, project = projects.enter(session, who, name, "log")
    session.add(ExperimentExtras(project_pk=project.pk, name=request.name, tags=bounded(as_dict(request.tags), "tags")))
    return {"experiment_id": id_of(project)}


def _to_edit(
    session: Session, who: Principal, experiment_id: str, scope: Scope = "log"
) -> tuple[Project, ExperimentExtras]:
    require_scope(who, scope)
    lock(session, "mlflow experiment names")
    found = find(session, who, experiment_id)
    _, project = projects.enter(session, who, found.project.name, scope)
    extras = found.extras or ExperimentExtras(project_pk=project.pk, name=found.name, tags={})
    audit.note(session, project)
    session.add(extras)
    return project, extras


def rename(session: Session, who: Principal, request: messages.RenameExperiment) -> None:
    """The project keeps its name, which tokens, webhooks and scripts refer to."""
    project, extras = _to_edit(session, who, request.experiment_id, "admin")
    _claim_name(session, who, request.new_name, project)
    audit.note(session, name=audit.Change(extras.name, request.new_name))
    extras.name = request.new_name


def set_tag(session: Session, who: Principal, request: messages.ExperimentTag) -> None:
    _, extras = _to_edit(session, who, request.experiment_id)
    audit.note(session, tag=request.key)
    extras.tags = bounded(extras.tags | {request.key: request.value}, "tags")


def delete_tag(session: Session, who: Principal, request: messages.ExperimentTag) -> None:
    _, extras = _to_edit(session, who, request.experiment_id)
    if request.key not in extras.tags:
        raise NotFound(f"The experiment {extras.name!r} has no tag {request.key!r}.")
    audit.note(session, tag=request.key)
    extras.tags = {key: value for key, value in extras.tags.items() if key != request.key}


def delete(session: Session, who: Principal, request: messages.OfExperiment) -> None:
    require_scope(who, "admin")
    project = find(session, who, request.experiment_id).project
    require(who, "admin", project=project.name)
    unleased = (Attempt.state == "running", ~Attempt.leased)
    query = select(Run).join(Attempt).where(Run.project_pk == project.pk, *unleased).with_for_update(of=Run)
    for run in session.scalars(query).all():
        runs.cancel(session, run)
    trash.delete_project(session, who, project.name, purge=False)


def restore(session: Session, who: Principal, request: messages.OfExperiment) -> None:
    trash.undelete_project(session, who, find(session, who, request.experiment_id).project.name)
