"""Wire models for logging a host in by approving it in a browser, in the shape of RFC 8628."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from epochal.protocol.auth import Scope
from epochal.protocol.base import Label, ProjectName, Reply, Request, Seconds


class BeginLogin(Request):
    host: Label = Field(description="What the host calls itself. The token is named after it.")
    scopes: Annotated[list[Scope], Field(min_length=1, max_length=5)] | None = Field(
        default=None, description="By default, the approver's."
    )
    projects: Annotated[list[ProjectName], Field(min_length=1)] | None = None
    expires_in: Seconds | None = Field(default=None, description="How long the token is to last.")


class NewLogin(Reply):
    device_code: str = Field(description="A secret. Once the login is approved, it is the token.")
    user_code: str
    url: str = Field(description="The page that approves it, with the code filled in.")
    expires_in: float
    interval: float = Field(description="The seconds to wait between polls.")


class PollLogin(Request):
    device_code: Annotated[str, Field(max_length=1024)]


class LoginState(Reply):
    state: Literal["pending", "approved", "denied"]


class LoginCode(Request):
    user_code: Annotated[str, Field(max_length=64)]


class Login(LoginState):
    """Who asks, and the token that the caller's approval would give."""

    user_code: str
    host: str
    address: str = Field(description="Where the request came from, as the server saw it.")
    asked: datetime
    scopes: list[str]
    projects: list[str] | None
    token_expires: datetime | None
