"""The outbox: alerts wait in SQL until a receiver has accepted them. Every change to it holds one lock."""

import asyncio
import logging
import secrets
import threading

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from epochal.protocol.alerts import Alert
from epochal_server.alerts import audience, mailing, messages, posting
from epochal_server.db import Database, lock, now
from epochal_server.db.sealed import unreadable
from epochal_server.models import Delivery, Run, Webhook
from epochal_server.settings import Settings

MOST_TRIES = 34
"""With the waits of `backoff`, about a day."""
_LONGEST_WAIT = 3600
_MOST_THREADS = 100
"""For users' webhooks. Those of the whole server never wait for a thread."""
_HISTORY_SECONDS = 7 * 24 * 3600

log = logging.getLogger(__name__)


def lock_alerts(session: Session) -> None:
    lock(session, "alerts")


def backoff(tries: int) -> float:
    return min(2.0**tries, _LONGEST_WAIT)


def new_id() -> str:
    return f"msg_{secrets.token_hex(12)}"


def subject_of(event: str, about: str) -> str:
    return f"{event} {about}"


def put(session: Session, webhook: Webhook, alert: Alert, quiet: float) -> None:
    """A repeat for the same run waits until `quiet` seconds after the last, and replaces one that is still waiting."""
    subject = subject_of(alert.event, alert.run.id if alert.run else alert.details.get("host") or "")
    same = select(Delivery).where(Delivery.webhook_id == webhook.id, Delivery.subject == subject)
    last = session.scalar(same.order_by(Delivery.pk.desc()).limit(1))
    if last and last.state == "pending":
        last.id, last.alert = new_id(), messages.joined(Alert.model_validate(last.alert), alert).model_dump(mode="json")
    else:
        due = max(now(session), last.due + quiet) if last else now(session)
        body = alert.model_dump(mode="json")
        session.add(Delivery(webhook_id=webhook.id, subject=subject, id=new_id(), alert=body, state="pending", due=due))


def why_sealed(webhook: Webhook) -> str | None:
    if webhook.email or not (secret := unreadable(webhook.url, webhook.secret)):
        return None
    return (
        f"The server lacks the key {secret.key_id}, which seals this webhook. If that key is lost, make a new webhook."
    )


def send(settings: Settings, webhook: Webhook, deliveries: list[Delivery]) -> posting.Outcome:
    """It blocks. In the server's own event loop, a slow name or mail server would take the threads that runs need."""
    if error := why_sealed(webhook):
        return posting.Outcome(error)
    if webhook.email:
        return mailing.send(settings, webhook, deliveries)
    return asyncio.run(posting.post(webhook, deliveries[0], settings.alert_networks))


class Sender:
    """Empties the outbox, with a thread for each webhook that has something due, so that a slow one delays no other."""

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._threads: dict[str, threading.Thread] = {}

    def run_once(self) -> None:
        self._threads = {webhook_id: thread for webhook_id, thread in self._threads.items() if thread.is_alive()}
        with self._db.read() as session:
            is_due = (Delivery.state == "pending", Delivery.due <= now(session), Webhook.busy_until <= now(session))
            query = select(Webhook.id, Webhook.owner).join(Delivery).where(*is_due).group_by(Webhook.id)
            due = session.execute(query.order_by(func.min(Delivery.due))).all()
        for webhook_id, owner in due:
            if webhook_id not in self._threads and (owner is None or len(self._threads) < _MOST_THREADS):
                thread = threading.Thread(target=self._serve, args=[webhook_id], name="webhook", daemon=True)
                self._threads[webhook_id] = thread
                thread.start()

    def _serve(self, webhook_id: str) -> None:
        try:
            while self._deliver_next(webhook_id):
                pass
        except Exception:
            log.exception("Could not deliver to webhook %s, and will keep trying.", webhook_id)

    def _deliver_next(self, webhook_id: str) -> bool:
        with self._db.write() as session:
            if (taken := _take(session, webhook_id)) is None:
                return False
        webhook, deliveries = taken
        outcome = send(self._settings, webhook, deliveries)
        with self._db.write() as session:
            _settle(session, webhook_id, deliveries, outcome, self._settings.alert_quiet_seconds)
        if outcome.error:
            fields = {"webhook": webhook_id, "delivery": deliveries[0].id}
            log.warning("An alert did not reach webhook %s. %s", webhook_id, outcome.error, extra={"fields": fields})
        return outcome.error is None


def _take(session: Session, webhook_id: str) -> tuple[Webhook, list[Delivery]] | None:
    """What the webhook's next request or email holds. No server takes more until this is settled, or long overdue."""
    lock_alerts(session)
    moment = now(session)
    webhook = session.get(Webhook, webhook_id)
    if webhook is None or webhook.busy_until > moment:
        return None
    if error := why_sealed(webhook):  # Its alerts wait, and use up none of their tries.
        webhook.error = error
        return None
    due = (Delivery.webhook_id == webhook_id, Delivery.state == "pending", Delivery.due <= moment)
    query = select(Delivery).where(*due).order_by(Delivery.due, Delivery.pk)
    deliveries = session.scalars(query.limit(mailing.ALERTS_A_MAIL if webhook.email else 1)).all()
    valid = audience.readers(session, [webhook.owner])
    for delivery in deliveries if webhook.owner else ():
        if not audience.may_hear(webhook, delivery.alert["run"]["project"], valid):
            delivery.state, delivery.error = "failed", "Its owner no longer has a token for the run's project."
    if refusal := mailing.refusal(session, webhook):
        webhook.error = refusal
        for delivery in deliveries:
            delivery.state, delivery.error = "failed", refusal
    if not (deliveries := [delivery for delivery in deliveries if delivery.state == "pending"]):
        return None
    if wait := mailing.count(session, webhook):
        webhook.busy_until = moment + wait
        webhook.error = f"Alerts wait, since a user gets at most {mailing.MAILS_AN_HOUR} emails an hour."
        return None
    # SMTP's timeout is for each of its steps.
    webhook.busy_until = moment + (12 if webhook.email else 3) * posting.TIMEOUT_SECONDS
    return webhook, deliveries


def _settle(session: Session, webhook_id: str, sent: list[Delivery], outcome: posting.Outcome, quiet: float) -> None:
    lock_alerts(session)
    moment = now(session)
    if (webhook := session.get(Webhook, webhook_id)) is None:
        return
    webhook.error, pause = outcome.error, min(outcome.retry_after, _LONGEST_WAIT)
    if outcome.error is None:
        webhook.delivered = moment
        pause = quiet if webhook.email else pause  # What comes meanwhile shares the next email.
    else:
        mailing.count(session, webhook, -1)
    webhook.busy_until = moment + pause
    for one in sent:
        if (delivery := session.get(Delivery, one.pk)) and delivery.state == "pending":
            _note_try(delivery, one, outcome.error, moment, quiet)


def _note_try(delivery: Delivery, sent: Delivery, error: str | None, moment: float, quiet: float) -> None:
    delivery.error, delivery.due = error, moment
    delivery.tries += 1
    if error is None:
        if delivery.id == sent.id:
            delivery.state = "delivered"
        else:  # A newer event replaced it on the way.
            delivery.tries, delivery.due = 0, moment + quiet
            delivery.alert = delivery.alert | {"count": delivery.alert["count"] - sent.alert["count"]}
    elif delivery.tries < MOST_TRIES:
        delivery.due += backoff(delivery.tries)
    else:
        delivery.state = "failed"


def forget_old(session: Session) -> None:
    """A live run's `run.stalled` stays, since it shows that this silence has been told of."""
    live = select(subject_of("run.stalled", "") + Run.id).where(Run.status == "running")
    old = (Delivery.due < now(session) - _HISTORY_SECONDS, Delivery.subject.not_in(live))
    session.execute(delete(Delivery).where(Delivery.state.in_(["delivered", "failed"]), *old))
