"""Runs as MLflow's client sees them, whoever made them. The attempts that it starts hold no lease."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Text, case, cast, func, select
from sqlalchemy.orm import Session

from epochal.protocol.base import spell
from epochal.protocol.mlflow import NAME_TAG, NOTES_TAG
from epochal.protocol.runs import Environment, FinishAttempt, Outcome, ReportAttempt, Settings, Source, Status
from epochal_server import audit
from epochal_server.api.mlflow import experiments, filters, labels, messages, paths
from epochal_server.api.mlflow.messages import Reply, Unsupported, as_dict, as_pairs, milliseconds
from epochal_server.auth.access import Principal, require, require_run, require_scope
from epochal_server.db import Database, batches, unless_disk_is_full
from epochal_server.db.functions import json_text, json_texts, position
from epochal_server.errors import NotFound
from epochal_server.lifecycle import attempts, expiry, runs, trash
from epochal_server.models import PURGED_PREFIX, Fact, Run, RunExtras
from epochal_server.projects import lookup
from epochal_server.scalars import reads, summaries
from epochal_server.scalars.points import Summary
from epochal_server.search import facts

_OUTCOMES: dict[str, Outcome] = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "cancelled"}
_STATUSES: dict[Status, str] = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "lost": "FAILED",
    "cancelled": "KILLED",
}


def find(session: Session, who: Principal, run_id: str) -> Run:
    """For reading. In MLflow, a deleted run can still be read."""
    run = session.scalar(select(Run).where(Run.id == run_id))
    if run is None or run.project.name.startswith(PURGED_PREFIX):
        raise NotFound(f"There is no run {run_id!r}. `search_runs` lists them.")
    require_run(who, run, "read")
    return run


def get(session: Session, who: Principal, request: messages.OfRun) -> Reply:
    return {"run": _views(session, [find(session, who, request.run_id).pk])[0]}


def create(session: Session, who: Principal, request: messages.CreateRun) -> Reply:
    require_scope(who, "log")
    project = experiments.find(session, who, request.experiment_id).project
    run_id = uuid.uuid4().hex
    run = runs.create(session, who, project.name, Settings(name=run_id[:12]), run_id)
    run.created = request.start_time / 1000 or run.created
    attempt = attempts.start(session, run, None, run.created)
    tags = as_dict(request.tags) | ({NAME_TAG: request.run_name} if request.run_name else {})
    labels.extras_of(session, run).user = request.user_id or None
    labels.set_tags(session, run, tags)
    audit.note(session, run)
    runs.report(session, run, attempt, ReportAttempt(environment=_environment(tags)))
    return {"run": _views(session, [run.pk])[0]}


def _environment(tags: Mapping[str, str]) -> Environment | None:
    """The script and the version of its code, for the run's page. They stay among the tags either way."""
    script, commit = tags.get("mlflow.source.name"), tags.get("mlflow.source.git.commit")
    try:
        git = Source(commit=commit, branch=tags.get("mlflow.source.git.branch")) if commit else None
        return Environment(command=[script] if script else [], git=git)
    except ValidationError:
        return None


def update(session: Session, who: Principal, request: messages.UpdateRun) -> Reply:
    run = lookup.lock(session, who, request.run_id, "annotate")
    audit.note(session, run)
    name, status, cancelled = run.name, run.status, run.cancel_requested
    if request.run_name and request.run_name != run.name:
        require_run(who, run, "write")
        labels.set_tags(session, run, {NAME_TAG: request.run_name})
    if request.status and not _is_epochals(session, run):
        require_run(who, run, "write")
        _set_status(session, run, request.status, request.end_time)
    elif request.status == "KILLED":
        require_run(who, run, "manage")
        runs.cancel(session, run)
    audit.note(session, name=audit.Change(name, run.name), status=audit.Change(status, run.status))
    audit.note(session, told_to_stop=audit.Change(cancelled, run.cancel_requested))
    return {"run_info": _info(run, session.get(RunExtras, run.pk))}


def _is_epochals(session: Session, run: Run) -> bool:
    """Whether a worker or the SDK says how the run stands. Opening it with MLflow's client must not fence them."""
    attempt = attempts.current(session, run)
    return run.is_job or attempt is None or (attempt.leased and attempt.state != "ended")


def _set_status(session: Session, run: Run, status: str, end_time: int) -> None:
    if status == "SCHEDULED":
        raise Unsupported("Epochal does not support the status SCHEDULED for a run that has begun. Submit a job.")
    expiry.revive_silent(session, run)
    attempt = attempts.current(session, run)
    if status == _STATUSES[run.status]:
        if attempt and attempt.ended is not None and end_time:  # Lightning ends its run after `fit` and after `test`.
            run.ended = attempt.ended = end_time / 1000
        return
    if attempt is None or attempt.state != "running":
        attempt = attempts.start(session, run, None)
    if outcome := _OUTCOMES.get(status):
        ended = datetime.fromtimestamp(end_time / 1000, timezone.utc) if end_time else None
        attempts.end(session, run, attempt, FinishAttempt(outcome=outcome, ended=ended))


def delete(session: Session, who: Principal, request: messages.OfRun) -> None:
    if find(session, who, request.run_id).deleted is None:
        run = lookup.lock(session, who, request.run_id, "manage")
        if not _is_epochals(session, run):
            runs.cancel(session, run)
        trash.delete_run(session, who, run.id, purge=False)


def restore(session: Session, who: Principal, request: messages.OfRun) -> None:
    trash.undelete_run(session, who, request.run_id)


def _param(key: str) -> Any:
    own = (Fact.key.in_([facts.config_key(key), facts.nan_key(key)]), Fact.run_pk == Run.pk)
    return select(func.coalesce(Fact.spelling, Fact.text)).where(*own).limit(1).scalar_subquery()


def _tag(key: str) -> Any:
    """As `labels.tags_of` finds it."""
    if key in (NAME_TAG, NOTES_TAG):
        return Run.name if key == NAME_TAG else func.nullif(Run.notes, "", type_=Text)
    tag = json_texts(Run.tags).table_valued("value").c.value
    own = select(func.max(func.substr(tag, len(key) + 2))).where((tag == key) | (position(tag, f"{key}=") == 1))
    return func.coalesce(json_text(RunExtras.tags, key), own.scalar_subquery())


_VOCABULARY = filters.Vocabulary(
    {
        "run_id": Run.id,
        "run_name": Run.name,
        "status": cast(case(_STATUSES, value=Run.status), Text),
        "user_id": func.coalesce(RunExtras.user, Run.owner),
        "start_time": filters.milliseconds(Run.created),
        "end_time": filters.milliseconds(Run.ended),
    },
    {"params": _param, "tags": _tag},
    has_metrics=True,
)


def search(db: Database, who: Principal, request: messages.SearchRuns) -> Reply:
    require(who, "read")
    with db.read() as session:
        in_projects = Run.project_pk.in_(experiments.searchable(session, who, request.experiment_ids))
    query = select(Run.pk).outerjoin(RunExtras)
    query = query.where(in_projects, experiments.is_in_view(Run.deleted, request.run_view_type))
    query = filters.apply(query, request.filter, [*request.order_by, "start_time DESC", "run_id"], _VOCABULARY)
    if any("metric" in text.lower() for text in (request.filter, *request.order_by)):
        with unless_disk_is_full():  # MLflow's replies cannot say that summaries trail.
            summaries.catch_up(db, in_projects)
    with db.read() as session:
        pks, more = filters.page(session.scalars(query).all(), request)
        return {"runs": _views(session, pks), **more}


def _info(run: Run, extras: RunExtras | None) -> Reply:
    experiment_id = experiments.id_of(run.project)
    return {
        "run_id": run.id,
        "run_uuid": run.id,
        "run_name": run.name,
        "experiment_id": experiment_id,
        "user_id": (extras and extras.user) or run.owner,
        "status": _STATUSES[run.status],
        "start_time": milliseconds(run.created),
        **({"end_time": milliseconds(run.ended)} if run.ended else {}),
        "artifact_uri": paths.artifact_uri(experiment_id, run.id),
        "lifecycle_stage": experiments.stage_of(run.deleted),
    }


def _views(session: Session, pks: Sequence[int]) -> list[Reply]:
    session.flush()
    exact = reads.exact_summaries(session, pks)
    views = {
        run.pk: _view(run, extras, exact[run.pk])
        for some in batches(pks)
        for run, extras in session.execute(select(Run, RunExtras).outerjoin(RunExtras).where(Run.pk.in_(some)))
    }
    return [views[pk] for pk in pks]


def _view(run: Run, extras: RunExtras | None, latest: dict[str, Summary]) -> Reply:
    links = extras.links if extras else {}
    return {
        "info": _info(run, extras),
        "data": {
            "metrics": [
                {"key": name, "value": spell(s.last), "step": s.last_step, "timestamp": s.last_time // 1000}
                for name, s in latest.items()
            ],
            "params": as_pairs(labels.params_of(run.config)),
            "tags": as_pairs(labels.tags_of(run, extras)),
        },
        "inputs": {kind: links.get(kind, []) for kind in ("dataset_inputs", "model_inputs")},
        "outputs": {"model_outputs": links.get("model_outputs", [])},
    }
