"""Reads runs' events, and puts the alerts that they call for in the outbox."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import func, select, true
from sqlalchemy.orm import Session

from epochal.protocol.alerts import AlertRun
from epochal_server.alerts import messages, outbox
from epochal_server.blobs.store import Store
from epochal_server.db import Database, now
from epochal_server.models import NEWEST_ATTEMPT, Attempt, Event, Run, Uptime, Webhook
from epochal_server.projects import events
from epochal_server.settings import Settings

_AFTERMATH_SECONDS = 3600
"""For how long after a run's end a new best is told of, since an evaluator may still score its checkpoints."""
_STORE_REMINDER_SECONDS = 6 * 3600
_CATCH_UP_SECONDS = 120
"""How long after downtime a run may take to send what it has spooled."""
_EVENTS_AT_ONCE = 2000


def look(db: Database, store: Store, settings: Settings) -> None:
    with db.read() as session:
        if not events.has_listeners(session):
            return
    warnings = store.warnings()
    with db.write() as session:
        outbox.lock_alerts(session)
        moment, webhooks = now(session), session.scalars(select(Webhook)).all()
        for run, seconds, due in _stalled(session, webhooks):
            events.record(session, run, "stalled", seconds=seconds)
            _tell(session, settings, due, "run.stalled", run, {"seconds": round(seconds)})
        _read_events(session, settings, webhooks)
        for webhook in webhooks if warnings else ():
            if "store.low" in webhook.events and moment - webhook.told_of_store > _STORE_REMINDER_SECONDS:
                webhook.told_of_store = moment
                outbox.put(session, webhook, messages.about_server("store.low", moment, warnings[0]), 0)
        outbox.forget_old(session)


def _read_events(session: Session, settings: Settings, webhooks: Sequence[Webhook]) -> None:
    query = select(Event, Run).join(Run).where(Event.is_news == true()).order_by(Event.pk).limit(_EVENTS_AT_ONCE)
    for event, run in session.execute(query).all():
        event.is_news = False
        if name := _alert_for(event, run):
            details = dict(event.details)
            status = details.pop("status", "queued" if event.kind == "queued" else run.status)
            listeners = _listeners(webhooks, name, run)
            _tell(session, settings, listeners, name, run, details, status=status, attempt=event.attempt)


def _alert_for(event: Event, run: Run) -> str | None:
    match event.kind, event.details:
        case ("ended", {"status": "lost"}) | ("queued", {"cause": "lease_expired"}):
            return "run.lost"
        case "ended", _:
            return "run.ended"
        case "diverged", _:
            return "run.nonfinite"
        case "best", _ if run.ended is None or event.time - run.ended < _AFTERMATH_SECONDS:
            return "run.best"
    return None


def _stalled(session: Session, webhooks: Sequence[Webhook]) -> Iterator[tuple[Run, float, list[Webhook]]]:
    """The runs whose silence has just reached a webhook's limit, each with its length and those webhooks."""
    moment = now(session)
    uptime = moment - (session.scalar(select(Uptime.since)) or 0)
    ready = [w for w in webhooks if "run.stalled" in w.events and uptime >= min(w.stall_seconds, _CATCH_UP_SECONDS)]
    if not ready:
        return
    before = moment - min(webhook.stall_seconds for webhook in ready)
    last_told = select(func.max(Event.time)).where(Event.run_pk == Run.pk, Event.kind == "stalled").scalar_subquery()
    query = select(Run, Attempt.started, last_told).join(Attempt, NEWEST_ATTEMPT)
    query = query.where(Run.status == "running", Attempt.started <= before, func.coalesce(Run.progressed, 0) <= before)
    for run, started, last in session.execute(query).all():
        since = max(started, run.progressed or 0)
        told = (last or since) - since
        if due := [w for w in _listeners(ready, "run.stalled", run) if told < w.stall_seconds <= moment - since]:
            yield run, moment - since, due


def _listeners(webhooks: Sequence[Webhook], name: str, run: Run) -> list[Webhook]:
    return [w for w in webhooks if name in w.events and w.project in (None, run.project.name)]


def _tell(
    session: Session, settings: Settings, to: Sequence[Webhook], name: str, run: Run, details: Any, **then: object
) -> None:
    """`then` has the run's fields as they were at the event, if they may have changed since."""
    url = settings.public_url and f"{settings.public_url}/runs/{run.id}"
    about = run.as_reply(AlertRun, project=run.project.name, url=url, **then)
    for webhook in to:
        alert = messages.about_run(name, about, now(session), details)
        outbox.put(session, webhook, alert, settings.alert_quiet_seconds)
