from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from epochal.protocol.secrets import MASK
from epochal_server.db.sealed import SealedText
from epochal_server.models.base import Base


class Webhook(Base):
    __tablename__ = "webhooks"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str | None]
    url: Mapped[str] = mapped_column(SealedText(lambda url: url if url.startswith("mailto:") else MASK))
    """`mailto:ADDRESS` for email. Any other is a secret, since whoever knows a Slack address can post to it."""
    creator: Mapped[str | None]
    owner: Mapped[str | None] = mapped_column(index=True)
    """Whose runs it tells of, or None for everyone's."""
    projects: Mapped[list[Any] | None]
    """The limit of the token that made it."""
    guarded: Mapped[bool] = mapped_column(server_default="0")
    """No admin made it, so it may not reach an internal address."""
    secret: Mapped[str] = mapped_column(SealedText())
    project: Mapped[str | None]
    events: Mapped[list[Any]]
    stall_seconds: Mapped[float]
    created: Mapped[float]
    delivered: Mapped[float | None]
    error: Mapped[str | None]
    busy_until: Mapped[float] = mapped_column(default=0)
    """Until then a server is sending to it, or it has asked for a pause."""
    told_of_store: Mapped[float] = mapped_column(default=0)

    @property
    def email(self) -> str | None:
        return self.url.removeprefix("mailto:") if self.url.startswith("mailto:") else None


class MailCount(Base):
    """The emails sent for a user in an hour. Deleting a webhook does not reset it."""

    __tablename__ = "mail_counts"

    user: Mapped[str] = mapped_column(primary_key=True)
    since: Mapped[float]
    sent: Mapped[int]


class Delivery(Base):
    """The outbox, and a week of its history."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "webhook_id", "subject"), Index(None, "state", "due"))

    pk: Mapped[int] = mapped_column(primary_key=True)
    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    subject: Mapped[str]
    """The event and the run. A webhook has at most one pending delivery for each."""
    id: Mapped[str]
    """What a receiver recognises a repeat by. It changes with `alert`."""
    alert: Mapped[dict[str, Any]]
    """As `epochal.protocol.alerts.Alert`."""
    state: Mapped[str]
    tries: Mapped[int] = mapped_column(default=0)
    due: Mapped[float]
    error: Mapped[str | None]
