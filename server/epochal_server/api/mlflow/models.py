"""The records that `log_model` and `load_model` need. A model's files are a folder among its run's artifacts."""

import uuid
from contextlib import suppress
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.secrets import mask_config
from epochal_server import audit
from epochal_server.api.mlflow import experiments, filters, messages, paths
from epochal_server.api.mlflow.messages import Reply, Unsupported, as_dict, as_pairs, bounded, milliseconds
from epochal_server.auth.access import Principal, require_run
from epochal_server.db import now
from epochal_server.db.functions import json_text
from epochal_server.errors import Forbidden, NotFound
from epochal_server.models import LoggedModel, Run
from epochal_server.projects import lookup

_VOCABULARY = filters.Vocabulary(
    {"name": LoggedModel.name, "model_id": LoggedModel.id, "model_type": LoggedModel.kind, "source_run_id": Run.id},
    {"params": partial(json_text, LoggedModel.params), "tags": partial(json_text, LoggedModel.tags)},
)


def _view(model: LoggedModel, run: Run) -> Reply:
    experiment_id = experiments.id_of(run.project)
    info = {
        "model_id": model.id,
        "experiment_id": experiment_id,
        "source_run_id": run.id,
        "name": model.name,
        **({"model_type": model.kind} if model.kind else {}),
        "status": model.status,
        "creation_timestamp_ms": milliseconds(model.created),
        "last_updated_timestamp_ms": milliseconds(model.updated),
        "artifact_uri": f"{paths.artifact_uri(experiment_id, run.id)}/{paths.of_model(model.name, model.id)}",
        "tags": as_pairs(model.tags),
    }
    return {"info": info, "data": {"params": as_pairs(model.params)}}


def _find(session: Session, model_id: str) -> tuple[LoggedModel, Run]:
    found = session.execute(select(LoggedModel, Run).join(Run).where(LoggedModel.id == model_id)).first()
    if found is None:
        raise NotFound(f"There is no model {model_id!r}. `search_logged_models` lists them.")
    return found[0], found[1]


def create(session: Session, who: Principal, request: messages.CreateModel) -> Reply:
    if request.source_run_id is None:
        raise Unsupported("Epochal does not support a model without a run. Log it inside `mlflow.start_run()`.")
    run = lookup.lock(session, who, request.source_run_id, "write")
    model = LoggedModel(
        id=f"m-{uuid.uuid4().hex}",
        run_pk=run.pk,
        name=request.name,
        kind=request.model_type,
        status="LOGGED_MODEL_PENDING",
        created=now(session),
        updated=now(session),
        params=bounded(mask_config(as_dict(request.params)), "params"),
        tags=bounded(as_dict(request.tags), "tags"),
    )
    session.add(model)
    return {"model": _view(model, run)}


def get(session: Session, who: Principal, request: messages.OfModel) -> Reply:
    model, run = _find(session, request.model_id)
    require_run(who, run, "read")
    return {"model": _view(model, run)}


def edit(session: Session, who: Principal, request: messages.EditModel) -> Reply:
    model, run = _find(session, request.model_id)
    lookup.lock(session, who, run.id, "write")
    session.refresh(model)
    audit.note(session, run, model=model.name, tags=sorted(as_dict(request.tags)))
    if as_dict(request.tags).items() <= model.tags.items():
        audit.skip(session)
    model.status, model.updated = request.status or model.status, now(session)
    model.params = bounded(model.params | mask_config(as_dict(request.params)), "params")
    model.tags = bounded(model.tags | as_dict(request.tags), "tags")
    return {"model": _view(model, run)}


def search(session: Session, who: Principal, request: messages.SearchModels) -> Reply:
    """The newest first. Every download by `runs:/` asks this, so who may read only their own runs gets only those."""
    experiments.require_reader(who)
    if request.order_by or request.datasets:
        raise Unsupported("Epochal does not support order_by or datasets in a search of models. Search the runs.")
    rows = select(LoggedModel, Run).join(Run).order_by(LoggedModel.created.desc(), LoggedModel.id)
    rows = rows.where(Run.project_pk.in_(experiments.searchable(session, who, request.experiment_ids)))
    rows = filters.apply(rows.where(Run.deleted.is_(None)), request.filter, (), _VOCABULARY)
    candidates = []
    for model, run in session.execute(rows):
        with suppress(Forbidden):
            require_run(who, run, "read")
            candidates.append(_view(model, run))
    found, more = filters.page(candidates, request)
    return {"models": found, **more}
