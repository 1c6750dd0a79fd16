"""Wire models for webhooks and what is sent to them."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from epochal.protocol.base import Label, ProjectName, Reply, Request, refuse

Event = Literal[
    "run.ended",
    "run.lost",
    "run.stalled",
    "run.nonfinite",
    "run.best",
    "store.low",
    "run.diverged",
    "host.set_aside",
    "run.restarted",
    "run.rolled_back",
    "run.preempted",
    "run.alert",
]
EVENTS: tuple[Event, ...] = get_args(Event)
OWN_DEFAULTS: tuple[Event, ...] = ("run.ended", "run.lost", "run.stalled", "run.diverged", "run.alert")
"""What needs the run's owner. What has healed by itself is told only to those who ask."""
SERVER_DEFAULTS: tuple[Event, ...] = (*OWN_DEFAULTS, "run.nonfinite", "run.best", "store.low", "host.set_aside")

# Narrower than the standard, which allows lists, comments and routes through other hosts.
_EMAIL = re.compile(r"[\w+'-]+(\.[\w+'-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)*", re.ASCII | re.IGNORECASE)


def check_email(address: str) -> str:
    if len(address) > 254 or not _EMAIL.fullmatch(address):
        raise ValueError("give one email address, such as ann@example.org, in ASCII and with no name")
    return address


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
    url: Annotated[str, Field(max_length=2048), AfterValidator(_check_url)] | None = Field(
        default=None, description="Never given back."
    )
    email: Annotated[str, AfterValidator(check_email)] | None = Field(default=None, description="In place of `url`.")
    mine: bool = Field(default=False, description="Only the caller's own runs. Always so, except for an admin.")
    name: Label | None = None
    project: ProjectName | None = Field(default=None, description="By default, all projects.")
    events: Annotated[list[Event], Field(min_length=1)] | None = Field(
        default=None, description="By default, those that need a person."
    )
    stall_seconds: Annotated[float, Field(ge=1, le=1e9)] = Field(
        default=1800, description="How long a live run may log nothing before it counts as stalled."
    )

    @model_validator(mode="after")
    def _has_one_address(self) -> "CreateWebhook":
        if (self.url is None) == (self.email is None):
            refuse("give either url or email", "url")
        return self


class Webhook(Reply):
    id: str
    name: str | None
    host: str = Field(description="All that is shown of its address, unless that is for email.")
    email: str | None = None
    owner: str | None = Field(default=None, description="Whose runs it tells of. Null for everyone's.")
    projects: list[str] | None = Field(default=None, description="All that the token which made it reached.")
    active: bool = Field(default=True, description="False while its owner has no valid token.")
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
