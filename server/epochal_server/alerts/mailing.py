"""Alerts by email. What it reports never holds the mail server's address, its password or its own words."""

import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.alerts import Alert
from epochal_server.alerts import messages
from epochal_server.alerts.posting import TIMEOUT_SECONDS, Outcome, certificates
from epochal_server.db import now
from epochal_server.models import Account, Delivery, MailCount, Webhook
from epochal_server.settings import Settings

MAILS_AN_HOUR = 30
ALERTS_A_MAIL = 100
NOT_SET_UP = "This server cannot send email until an admin sets EPOCHAL_SMTP_URL and EPOCHAL_SMTP_FROM."
_SUBJECT_CHARS = 160


def refusal(session: Session, webhook: Webhook) -> str | None:
    """A user's emails go only to their account's address, or the server would mail anyone for them."""
    if not (webhook.email and webhook.guarded):
        return None
    own = session.scalar(select(Account.email).where(Account.name == webhook.owner))
    if own and own.lower() == webhook.email.lower():
        return None
    return (
        f"Your alerts can go only to your own address, {own}."
        if own
        else "Your alerts can go only to your own address, and your account has none that is verified."
        " An admin can confirm one with `epochal user invite NAME --email ADDRESS`."
    )


def count(session: Session, webhook: Webhook, change: int = 1) -> float:
    """Count an email against its user's limit. If it is over, give the seconds to wait instead. Needs the lock."""
    if not (webhook.email and webhook.guarded):
        return 0
    moment = now(session)
    tally = session.get(MailCount, webhook.owner)
    if tally is None or tally.since + 3600 <= moment:
        tally = session.merge(MailCount(user=webhook.owner, since=moment, sent=0))
    if tally.sent + change > MAILS_AN_HOUR:
        return tally.since + 3600 - moment
    tally.sent = max(0, tally.sent + change)
    return 0


def compose(webhook: Webhook, deliveries: Sequence[Delivery], sender: str, server: str | None) -> EmailMessage:
    alerts = [Alert.model_validate(delivery.alert) for delivery in deliveries]
    several = f"{len(alerts)} alerts: " if len(alerts) > 1 else ""
    subject = f"[Epochal] {several}{messages.plain(alerts[0])}"[:_SUBJECT_CHARS]
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Date"] = f"Epochal <{sender}>", webhook.email, formatdate(usegmt=True)
    # A header's =?...?= is decoded, and could hold a line break.
    mail["Subject"] = subject.replace("=?", "= ?")
    mail["Message-ID"] = f"<{deliveries[-1].id}@{sender.partition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"
    footer = (
        f"-- \n{messages.inert(webhook.creator or 'An admin')} set up these alerts in Epochal. They or an admin can"
        f" stop them with `epochal webhook delete {webhook.id}`" + (f", or at {server}/alerts" if server else ".")
    )
    mail.set_content("\n\n".join([*map(_paragraph, alerts), footer]), cte="quoted-printable")
    return mail


def _paragraph(alert: Alert) -> str:
    when = f"{alert.time:%Y-%m-%d %H:%M} UTC" + (f", the last of {alert.count}" if alert.count > 1 else "")
    return "\n".join(filter(None, [messages.plain(alert), when, alert.run.url if alert.run else None]))


def send(settings: Settings, webhook: Webhook, deliveries: Sequence[Delivery]) -> Outcome:
    if not (settings.smtp_url and settings.smtp_from):
        return Outcome(NOT_SET_UP)
    mail = compose(webhook, deliveries, settings.smtp_from, settings.public_url)
    try:
        _hand_over(settings.smtp_url.get_secret_value(), mail)
    except smtplib.SMTPRecipientsRefused:
        return Outcome("The mail server refused the address.")
    except (OSError, UnicodeError) as error:
        return Outcome(f"The mail server {_fault(error)}. An admin should check EPOCHAL_SMTP_URL.")
    return Outcome()


def _hand_over(url: str, mail: EmailMessage) -> None:
    parts = urlsplit(url)
    host, tls = parts.hostname or "", parts.scheme == "smtps"
    with closing(
        smtplib.SMTP_SSL(host, parts.port or 465, timeout=TIMEOUT_SECONDS, context=certificates())
        if tls
        else smtplib.SMTP(host, parts.port or 587, timeout=TIMEOUT_SECONDS)
    ) as link:
        # A relay on this host seldom has a certificate, and with no password it needs none.
        if not tls and (parts.username or host not in ("localhost", "127.0.0.1", "::1")):
            link.starttls(context=certificates())
        if parts.username:
            link.login(unquote(parts.username), unquote(parts.password or ""))
        link.send_message(mail)
        with suppress(OSError):  # It has the email, which must not be sent again.
            link.quit()


def _fault(error: Exception) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return "has a certificate that is not trusted"
        case smtplib.SMTPNotSupportedError():
            return "does not offer STARTTLS, or takes no password"
        case smtplib.SMTPAuthenticationError():
            return "refused the user or the password"
        case smtplib.SMTPResponseException():
            return f"answered {error.smtp_code}"
    return f"could not be used ({type(error).__name__})"
