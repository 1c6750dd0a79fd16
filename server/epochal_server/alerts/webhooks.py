"""Setting up webhooks. An admin of the whole server manages all, and anyone else those for their own runs."""

import math
import secrets
from urllib.parse import urlsplit

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from epochal.protocol import alerts as wire
from epochal_server import audit
from epochal_server.alerts import addresses, audience, mailing, messages, outbox, posting
from epochal_server.auth.access import Principal, require, require_scope
from epochal_server.db import now
from epochal_server.errors import Conflict, Forbidden, NotFound
from epochal_server.models import Delivery, Event, Webhook
from epochal_server.projects import events
from epochal_server.settings import Settings

MOST_WEBHOOKS = 100
MOST_OWN_WEBHOOKS = 10
_SHOWN_DELIVERIES = 100


def _host(webhook: Webhook) -> str:
    return webhook.email.partition("@")[2] if webhook.email else urlsplit(webhook.url).hostname or ""


def _target(webhook: Webhook) -> audit.Target:
    return audit.Target("webhook", webhook.id, webhook.name)


def _manages(who: Principal, webhook: Webhook) -> bool:
    reach = [webhook.project] if webhook.project else webhook.projects
    return who.is_admin or (webhook.owner == who.user and who.covers(reach))


def describe(session: Session, who: Principal) -> list[wire.Webhook]:
    require_scope(who, *audience.SCOPES)
    query = select(Webhook) if who.is_admin else select(Webhook).where(Webhook.owner == who.user)
    found = [webhook for webhook in session.scalars(query.order_by(Webhook.created)) if _manages(who, webhook)]
    active = {None, *audience.readers(session, (webhook.owner for webhook in found))}
    return [
        w.as_reply(wire.Webhook, host=_host(w), error=outbox.why_sealed(w) or w.error, active=w.owner in active)
        for w in found
    ]


def create(session: Session, settings: Settings, who: Principal, request: wire.CreateWebhook) -> wire.NewWebhook:
    require_scope(who, *audience.SCOPES)
    if request.project is not None:
        require(who, *audience.SCOPES, project=request.project)
    owner = who.user if request.mine or not who.is_admin else None
    wanted = request.events or (wire.OWN_DEFAULTS if owner else wire.SERVER_DEFAULTS)
    webhook = Webhook(
        id=secrets.token_hex(6),
        url=request.url or f"mailto:{request.email}",
        secret=posting.new_secret(),
        creator=who.user,
        owner=owner,
        projects=None if who.limit is None else sorted(who.limit),
        guarded=not who.is_admin,
        events=[event for event in wire.EVENTS if event in wanted],
        created=now(session),
        **request.model_dump(include={"name", "project", "stall_seconds"}),
    )
    _check(webhook, settings)
    if refusal := mailing.refusal(session, webhook):
        raise Forbidden(refusal, field="email")
    outbox.lock_alerts(session)
    most = MOST_OWN_WEBHOOKS if owner else MOST_WEBHOOKS
    if session.execute(select(func.count()).where(Webhook.owner == owner)).scalar_one() >= most:
        raise Conflict(f"A {'user' if owner else 'server'} has at most {most} webhooks. Delete one first.")
    if not events.has_listeners(session):  # Events that were left unread when the last was deleted are old by now.
        session.execute(update(Event).where(Event.is_news).values(is_news=False))
    session.add(webhook)
    audit.note(session, _target(webhook), webhook.project, events=webhook.events, runs_of=owner or "everyone")
    return webhook.as_reply(wire.NewWebhook, host=_host(webhook))


def _check(webhook: Webhook, settings: Settings) -> None:
    if webhook.owner and (others := [event for event in webhook.events if not event.startswith("run.")]):
        raise Forbidden(f"{others[0]} is only for an admin's webhook for everyone's runs.", field="events")
    if webhook.email and not settings.smtp_url:
        raise Conflict(mailing.NOT_SET_UP, field="email")
    if webhook.guarded and not webhook.email and addresses.is_plainly_refused(_host(webhook), settings.alert_networks):
        raise Forbidden(addresses.REFUSAL, field="url")


def _get(session: Session, who: Principal, webhook_id: str) -> Webhook:
    require_scope(who, *audience.SCOPES)
    if (webhook := session.get(Webhook, webhook_id)) and _manages(who, webhook):
        return webhook
    raise NotFound(f"There is no webhook {webhook_id!r}. `epochal webhook list` lists them.", field="id")


def remove(session: Session, who: Principal, webhook_id: str) -> None:
    outbox.lock_alerts(session)
    webhook = _get(session, who, webhook_id)
    audit.note(session, _target(webhook), webhook.project, owner=webhook.owner)
    session.delete(webhook)


def remove_those_of(session: Session, owner: str) -> None:
    outbox.lock_alerts(session)
    session.execute(delete(Webhook).where(Webhook.owner == owner))


def deliveries(session: Session, who: Principal, webhook_id: str) -> list[wire.Delivery]:
    query = select(Delivery).where(Delivery.webhook_id == _get(session, who, webhook_id).id)
    newest = session.scalars(query.order_by(Delivery.pk.desc()).limit(_SHOWN_DELIVERIES))
    return [delivery.as_reply(wire.Delivery) for delivery in newest]


def sample(session: Session, who: Principal, webhook_id: str) -> tuple[Webhook, Delivery]:
    """A delivery that tests the webhook, and is not stored."""
    webhook = _get(session, who, webhook_id)
    if refusal := mailing.refusal(session, webhook):
        raise Forbidden(refusal, field="email")
    outbox.lock_alerts(session)
    if wait := mailing.count(session, webhook):
        minutes = math.ceil(wait / 60)
        raise Conflict(f"A user gets at most {mailing.MAILS_AN_HOUR} emails an hour. Try again in {minutes} min.")
    audit.record(session, "test_webhook", _target(webhook), webhook.project)
    alert = messages.about_server("test", now(session), f"This is a test of Epochal's alerts, sent by {who.user}.")
    return webhook, Delivery(id=outbox.new_id(), alert=alert.model_dump(mode="json"))
