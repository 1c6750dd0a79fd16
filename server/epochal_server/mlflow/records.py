"""What is logged to a run: metrics, params, tags, and the data sets and models that it used."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import bindparam, update
from sqlalchemy.orm import Session

from epochal.protocol.base import spell
from epochal.protocol.batch import Group
from epochal_server.auth.access import Principal
from epochal_server.database import Clock
from epochal_server.errors import NotFound
from epochal_server.mlflow import labels, messages, runs
from epochal_server.mlflow.limits import bounded
from epochal_server.mlflow.messages import Metric, Reply, as_dict
from epochal_server.runs import lookup
from epochal_server.runs.tables import Attempt, Run
from epochal_server.scalars import reads
from epochal_server.scalars import service as scalars

_HISTORY_PAGE = 100_000
_SEEN = (
    update(Attempt)
    .where(Attempt.run_pk == bindparam("run"), Attempt.ended.is_(None), Attempt.lease_expires.is_(None))
    .values(last_seen=Clock())
)


def log_metric(session: Session, who: Principal, request: messages.LogMetric) -> None:
    _add_metrics(session, lookup.lock(session, who, request.run_id, "annotate"), [request])


def log_param(session: Session, who: Principal, request: messages.RunPair) -> None:
    labels.add_params(session, lookup.lock(session, who, request.run_id, "write"), [request])


def set_tag(session: Session, who: Principal, request: messages.RunPair) -> None:
    labels.set_tags(session, lookup.lock(session, who, request.run_id, "write"), as_dict([request]))


def delete_tag(session: Session, who: Principal, request: messages.RunPair) -> None:
    labels.remove_tag(session, lookup.lock(session, who, request.run_id, "write"), request.key)


def log_batch(session: Session, who: Principal, request: messages.LogBatch) -> None:
    run = lookup.lock(session, who, request.run_id, "write" if request.params or request.tags else "annotate")
    if request.params:
        labels.add_params(session, run, request.params)
    if request.tags:
        labels.set_tags(session, run, as_dict(request.tags))
    _add_metrics(session, run, request.metrics)


def _add_metrics(session: Session, run: Run, metrics: Sequence[Metric]) -> None:
    """As a side writer's, because in MLflow a run that is opened again keeps every earlier point."""
    by_key: dict[str, list[Metric]] = {}
    for metric in metrics:
        by_key.setdefault(metric.key, []).append(metric)
    groups = []
    for key, same in by_key.items():
        if new := _without_repeats(session, run, key, same):
            records, steps, times = np.array([(0, m.step, m.timestamp * 1000) for m in new], np.int64).T
            groups.append(Group((key,), records, steps, times, np.array([[m.value] for m in new], np.float64)))
    scalars.store(session, run, None, groups)
    session.connection().execute(_SEEN, {"run": run.pk})


def _without_repeats(session: Session, run: Run, key: str, metrics: Sequence[Metric]) -> Sequence[Metric]:
    """`log_model` sends the points at the model's step once more, naming the model."""
    stored = reads.at_steps(session, run, [key], [metric.step for metric in metrics if metric.model_id])
    known = {
        (step, time // 1000, spell(value))
        for (_, step), points in stored.items()
        for time, value in zip(points.times.tolist(), points.values.tolist(), strict=True)
    }
    return [m for m in metrics if not (m.model_id and (m.step, m.timestamp, spell(m.value)) in known)]


def get_history(session: Session, who: Principal, request: messages.GetHistory) -> Reply:
    run, key = runs.find(session, who, request.run_id), request.metric_key
    limit = min(request.max_results, _HISTORY_PAGE)
    try:
        points, cursor = reads.page(session, run, key, request.page_token, limit, superseded=False)
    except NotFound:
        return {"metrics": []}
    columns = zip(points.values.tolist(), points.steps.tolist(), (points.times // 1000).tolist(), strict=True)
    metrics = [{"key": key, "value": spell(value), "step": step, "timestamp": time} for value, step, time in columns]
    return {"metrics": metrics, **({"next_page_token": cursor} if cursor else {})}


def log_inputs(session: Session, who: Principal, request: messages.Links) -> None:
    _link(session, who, request.run_id, dataset_inputs=request.datasets, model_inputs=request.models)


def log_outputs(session: Session, who: Principal, request: messages.Links) -> None:
    _link(session, who, request.run_id, model_outputs=request.models)


def _link(session: Session, who: Principal, run_id: str, **added: list[dict[str, Any]]) -> None:
    extras = labels.extras_of(session, lookup.lock(session, who, run_id, "write"))
    links = dict(extras.links)
    for kind, entries in added.items():
        links[kind] = list({repr(entry): entry for entry in (*links.get(kind, ()), *entries)}.values())
    extras.links = bounded(links, "inputs")
