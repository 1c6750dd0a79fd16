"""Prometheus metrics: this process's traffic, and the state of the installation, read when it is scraped."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from epochal.protocol.runs import Status
from epochal_server.auth.access import Principal, require_unlimited
from epochal_server.db import now
from epochal_server.models import NEWEST_ATTEMPT, Attempt, Blob, Delivery, Job, JournalRow, Run, Webhook, Worker
from epochal_server.operations.context import Context

_MOST_QUEUES = 50
"""Users name queues, so only the longest get a label."""
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
_REQUESTS = prometheus.Counter(
    "epochal_http_requests", "Requests answered.", ["method", "route", "status"], registry=None
)
_LATENCY = prometheus.Histogram(
    "epochal_http_request_seconds",
    "Time until the reply began.",
    ["method", "route"],
    registry=None,
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0),
)
prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    """`route` is a template, so that no client can add a label."""
    method = method if method in _METHODS else "other"
    _REQUESTS.labels(method, route, status).inc()
    _LATENCY.labels(method, route).observe(seconds)


def render(ctx: Context, who: Principal) -> bytes:
    require_unlimited(who, "read")
    with ctx.db.read() as session:
        state = [_runs(session), *_queues(session), _workers(session), *_storage(session), *_alerts(session)]
    low = _gauge("store_warning", "1 while the store is low on space or out of reach.", bool(ctx.store.warnings()))
    collectors = (_REQUESTS, _LATENCY, prometheus.ProcessCollector(registry=None))
    return prometheus.generate_latest(_Collected([*(m for c in collectors for m in c.collect()), *state, low]))


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"epochal_{name}", meaning, value=float(value or 0))


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float], always: Iterable[str] = ()) -> Metric:
    family = GaugeMetricFamily(f"epochal_{name}", meaning, labels=[label])
    for key in dict.fromkeys([*always, *values]):
        family.add_metric([key], values.get(key, 0))
    return family


def _runs(session: Session) -> Metric:
    query = select(Run.status, func.count()).where(Run.deleted.is_(None)).group_by(Run.status)
    counts = {str(status): count for status, count in session.execute(query)}
    return _gauges("runs", "Runs outside the trash.", "status", counts, get_args(Status))


def _queues(session: Session) -> Iterator[Metric]:
    query = (
        select(Job.queue, func.count(), func.min(func.coalesce(Attempt.ended, Run.created)))
        .select_from(Run)
        .join(Job, Job.run_pk == Run.pk)
        .outerjoin(Attempt, NEWEST_ATTEMPT)
        .where(Run.status == "queued")
        .group_by(Job.queue)
        .order_by(func.count().desc(), Job.queue)
    )
    lengths: Counter[str] = Counter()
    ages: dict[str, float] = {}
    for place, (queue, length, since) in enumerate(session.execute(query)):
        label = queue if place < _MOST_QUEUES else "(others)"
        lengths[label] += length
        ages[label] = max(ages.get(label, 0), now(session) - since)
    yield _gauges("queue_jobs", "Queued jobs.", "queue", lengths, ["default"])
    meaning = "The longest time since a queued job was submitted or last ran."
    yield _gauges("queue_oldest_seconds", meaning, "queue", ages, ["default"])


def _workers(session: Session) -> Metric:
    state = case(
        (Worker.online_until <= now(session), "offline"),
        (Worker.set_aside.is_not(None), "set_aside"),
        (Worker.draining, "draining"),
        (Worker.paused.is_not(None), "paused"),
        else_="online",
    )
    states = Counter(session.scalars(select(state).where(Worker.forgotten.is_(None))))
    return _gauges("workers", "Workers.", "state", states, ["online", "paused", "draining", "set_aside", "offline"])


def _storage(session: Session) -> Iterator[Metric]:
    rows, points = session.execute(select(func.count(), func.sum(JournalRow.points))).one()
    yield _gauge("journal_rows", "Requests whose points the compactor has yet to fold.", rows)
    yield _gauge("journal_points", "Points that the compactor has yet to fold.", points)
    stored = session.scalar(select(func.sum(Blob.size)).where(Blob.stored))
    yield _gauge("stored_bytes", "The size of the blobs in the store.", stored)


def _alerts(session: Session) -> Iterator[Metric]:
    query = select(Delivery.state, func.count()).group_by(Delivery.state)
    counts = {state: count for state, count in session.execute(query)}  # noqa: C416
    meaning = "Alerts that wait, and those delivered or given up in the last week."
    yield _gauges("webhook_deliveries", meaning, "state", counts, ["pending", "delivered", "failed"])
    failing = session.scalar(select(func.count(Webhook.error)).where(~Webhook.guarded))
    yield _gauge("webhooks_failing", "Admins' webhooks whose latest try failed.", failing)
