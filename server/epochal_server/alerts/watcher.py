"""Reads runs' events, and puts the alerts that they call for in the outbox."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import case, func, select, true
from sqlalchemy.orm import Session

from epochal.protocol.alerts import Alert, AlertRun
from epochal.protocol.base import Count, Seconds
from epochal_server.alerts import messages, outbox
from epochal_server.alerts.audience import Audience
from epochal_server.blobs.store import Store
from epochal_server.db import Database, now
from epochal_server.models import NEWEST_ATTEMPT, Attempt, Delivery, Event, Job, Run, Uptime, Webhook
from epochal_server.projects import events
from epochal_server.settings import Settings

_AFTERMATH_SECONDS = 3600
"""For how long after a run's end a new best is told of, since an evaluator may still score its checkpoints."""
_STORE_REMINDER_SECONDS = 6 * 3600
_CATCH_UP_SECONDS = 120
"""How long after downtime a run may take to send what it has spooled."""
_EVENTS_AT_ONCE = 2000


class _Stall(BaseModel):
    seconds: Seconds
    where: str | None = None
    differs: list[Count] = []


def look(db: Database, store: Store, settings: Settings) -> None:
    with db.read() as session:
        if not events.has_listeners(session):
            return
    warnings = store.warnings()
    with db.write() as session:
        outbox.lock_alerts(session)
        moment = now(session)
        for run, seconds, due in _stalled(session):
            details = _stall_of(session, run, run.attempt) | {"seconds": round(seconds)}
            _tell(session, settings, due, "run.stalled", run, details)
        _read_events(session, settings)
        for webhook in Audience(session, []).of_server("store.low") if warnings else ():
            if moment - webhook.told_of_store > _STORE_REMINDER_SECONDS:
                webhook.told_of_store = moment
                outbox.put(session, webhook, messages.about_server("store.low", moment, warnings[0]), 0)
        outbox.forget_old(session)


def _read_events(session: Session, settings: Settings) -> None:
    query = select(Event, Run).join(Run).where(Event.is_news == true()).order_by(Event.pk).limit(_EVENTS_AT_ONCE)
    if not (news := session.execute(query).all()):
        return
    audience = Audience(session, (run for _, run in news))
    for event, run in news:
        event.is_news = False
        name = _alert_for(session, event, run)
        if name == "host.set_aside":
            alert = messages.about_host(now(session), event.details)
            for webhook in audience.of_server(name):
                outbox.put(session, webhook, alert, settings.alert_quiet_seconds)
        elif name and (listeners := audience.of_run(name, run)):
            details = _details(session, event, run)
            status = details.pop("status", "queued" if event.kind == "queued" else run.status)
            _tell(session, settings, listeners, name, run, details, status=status, attempt=event.attempt)


def _alert_for(session: Session, event: Event, run: Run) -> str | None:
    match event.kind, event.details:
        case ("ended", {"status": "lost"}) | ("queued", {"cause": "lease_expired"}):
            return "run.lost"
        case "ended", _:
            return "run.ended"
        case "queued", {"cause": "stalled"}:
            return "run.restarted"
        case "queued", {"cause": "preempted"}:
            return "run.preempted"
        case "host_set_aside", _:
            return "host.set_aside"
        case "alert", _:
            return "run.alert"
        case "rolled_back", _:
            return "run.rolled_back"
        case "diverged", {"confirmed": True}:  # If the job acts on it, its rollback or its end is the news.
            job = session.get(Job, run.pk)
            return "run.diverged" if job is None or job.on_nan == "continue" else None
        case "diverged", _:
            return "run.nonfinite"
        case "best", _ if run.ended is None or event.time - run.ended < _AFTERMATH_SECONDS:
            return "run.best"
    return None


def _details(session: Session, event: Event, run: Run) -> dict[str, Any]:
    match event.details.get("cause"):
        case "stalled":
            return event.details | _stall_of(session, run, event.attempt)
        case "diverged":
            count = select(func.count()).where(Event.run_pk == run.pk, Event.kind == "rolled_back")
            return event.details | {"rollbacks": session.scalar(count)}
    return dict(event.details)


def _stall_of(session: Session, run: Run, attempt: int) -> dict[str, Any]:
    """The gist of the stall that the attempt has not come out of, if there is one. Its stacks stay on the server."""
    kinds = Event.kind.in_(["stalled", "progressing"])
    query = select(Event).where(Event.run_pk == run.pk, kinds, Event.attempt == attempt)
    last = session.scalar(query.order_by(Event.pk.desc()).limit(1))
    if last is None or last.kind != "stalled":
        return {}
    try:
        stall = _Stall.model_validate(last.details)
    except ValidationError:  # A run reports it, and one run's nonsense must not stop everyone's alerts.
        return {}
    return {"seconds": round(stall.seconds), "where": stall.where and stall.where[:200], "ranks": stall.differs[:100]}


def _stalled(session: Session) -> Iterator[tuple[Run, float, list[Webhook]]]:
    """The runs whose silence has just reached a webhook's limit, each with its length and those webhooks."""
    moment = now(session)
    shortest = select(func.min(Webhook.stall_seconds))
    silence = moment - case((Run.progressed > Attempt.started, Run.progressed), else_=Attempt.started)
    for_all = shortest.where(Webhook.owner.is_(None)).scalar_subquery()
    for_owner = shortest.where(Webhook.owner == Run.owner).scalar_subquery()
    query = select(Run, silence).join(Attempt, NEWEST_ATTEMPT).where(Run.status == "running")
    if not (silent := session.execute(query.where((silence >= for_all) | (silence >= for_owner))).all()):
        return
    uptime = moment - (session.scalar(select(Uptime.since)) or 0)
    audience = Audience(session, (run for run, _ in silent))
    for run, seconds in silent:
        reached = [w for w in audience.of_run("run.stalled", run) if w.stall_seconds <= seconds]
        if ready := [w for w in reached if uptime >= min(w.stall_seconds, _CATCH_UP_SECONDS)]:
            told = _told_of_silence(session, ready, run, moment - seconds)
            if due := [webhook for webhook in ready if webhook.id not in told]:
                yield run, seconds, due


def _told_of_silence(session: Session, webhooks: Sequence[Webhook], run: Run, since: float) -> set[str]:
    query = select(Delivery.webhook_id, Delivery.alert).where(
        Delivery.webhook_id.in_([webhook.id for webhook in webhooks]),
        Delivery.subject == outbox.subject_of("run.stalled", run.id),
        Delivery.due > since,
    )
    return {found for found, alert in session.execute(query) if Alert.model_validate(alert).time.timestamp() > since}


def _tell(
    session: Session, settings: Settings, to: Sequence[Webhook], name: str, run: Run, details: Any, **then: object
) -> None:
    """`then` has the run's fields as they were at the event, if they may have changed since."""
    url = settings.public_url and f"{settings.public_url}/runs/{run.id}"
    about = run.as_reply(AlertRun, project=run.project.name, url=url, **then)
    for webhook in to:
        alert = messages.about_run(name, about, now(session), details)
        outbox.put(session, webhook, alert, settings.alert_quiet_seconds)
