"""Wire models for webhooks and what is sent to them."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from epochal.protocol.base import Label, ProjectName, Reply, Request

Event = Literal["run.ended", "run.lost", "run.stalled", "run.nonfinite", "run.best", "store.low"]
EVENTS: tuple[Event, ...] = get_args(Event)


def _check_url(url: str) -> str:
    """The complaint never repeats the address, which is a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not (valid and url.isascii() and url.isprintable() and " " not in url):
        raise ValueError("give an http:// or https:// address with a host, in ASCII and with no spaces")
    return url


class CreateWebhook(Request):
    url: Annotated[str, Field(max_length=2048, description="Never given back."), AfterValidator(_check_url)]
    name: Label | None = None
    project: ProjectName | None = Field(default=None, description="By default, all projects.")
    events: Annotated[list[Event], Field(min_length=1)] = Field(default=list(EVENTS))
    stall_seconds: Annotated[float, Field(ge=1, le=1e9)] = Field(
        default=1800, description="How long a live run may log nothing before it counts as stalled."
    )


class Webhook(Reply):
    id: str
    name: str | None
    host: str = Field(description="All that is shown of its address.")
    project: str | None
    events: list[str]
    stall_seconds: float
    created: datetime
    delivered: datetime | None = Field(description="When its receiver last accepted an alert.")
    error: str | None = Field(description="Why the latest try failed, if it did.")


class NewWebhook(Webhook):
    secret: str = Field(description="Shown this once. It verifies the signatures.")


class AlertRun(Reply):
    id: str
    name: str
    project: str
    owner: str
    status: str
    attempt: int
    url: str | None = Field(description="Null unless the server has --public-url.")


class Alert(Reply):
    """The body that a webhook receives."""

    version: int = 1
    event: str
    time: datetime
    text: str = Field(description="For Slack and the like, with users' text escaped.")
    count: int = Field(default=1, description="How many such events of this run it stands for. It tells of the last.")
    run: AlertRun | None = None
    details: dict[str, Any] = Field(default_factory=dict)


class Delivery(Reply):
    id: str
    state: Literal["pending", "delivered", "failed"]
    tries: int
    due: datetime = Field(description="When it is tried next, or was tried last.")
    error: str | None
    alert: Alert


class TestResult(Reply):
    error: str | None = Field(description="Null if the receiver accepted it.")
