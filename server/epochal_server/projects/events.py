"""A run's events: what happened to it and why, appended in the transaction that makes it happen."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.base import Page
from epochal.protocol.runs import EventKind, RunEvent
from epochal_server.db import now
from epochal_server.errors import NotFound
from epochal_server.models import Event, Run, Webhook

_NEWS_SECONDS = 24 * 3600
"""An older event sends no alert, or importing a year of runs would send thousands."""
_ALERTING = ("queued", "best", "diverged", "ended", "rolled_back", "host_set_aside", "alert")
_MOST_DIVERGED = 100
_PAGE = 1000


def record(session: Session, run: Run, kind: EventKind, at: float | None = None, **details: object) -> Event:
    """`at` is when it happened, if that was before now."""
    moment = now(session) if at is None else at
    is_news = kind in _ALERTING and now(session) - moment < _NEWS_SECONDS and has_listeners(session)
    event = Event(run_pk=run.pk, attempt=run.attempt, time=moment, kind=kind, details=details, is_news=is_news)
    session.add(event)
    run.booked = False
    return event


def has_listeners(session: Session) -> bool:
    return session.scalar(select(Webhook.id).limit(1)) is not None


def not_yet_diverged(session: Session, run: Run, metrics: set[str]) -> list[str]:
    """Those of the metrics that a `diverged` event should name. Each is named once an attempt."""
    earlier = select(Event.details).where(Event.run_pk == run.pk, Event.kind == "diverged")
    known = {name for told in session.scalars(earlier.where(Event.attempt == run.attempt)) for name in told["metrics"]}
    return sorted(metrics - known)[: _MOST_DIVERGED - len(known)]


def reply(event: Event) -> RunEvent:
    return RunEvent.model_validate({"time": event.time, "kind": event.kind, "attempt": event.attempt} | event.details)


def page(session: Session, run: Run, after: int) -> Page[RunEvent]:
    query = select(Event).where(Event.run_pk == run.pk, Event.pk > after).order_by(Event.pk).limit(_PAGE)
    rows = session.scalars(query).all()
    items = [reply(event) for event in rows]
    return Page(items=items, next_cursor=str(rows[-1].pk) if len(rows) == _PAGE else None)


def get(session: Session, run: Run, number: int) -> RunEvent:
    if event := session.scalar(select(Event).where(Event.run_pk == run.pk, Event.pk == number)):
        return reply(event)
    raise NotFound(f"Run {run.id} has no event {number}. Its timeline has their numbers.", field="event")
