"""Wire models for tokens and signing in."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from epochal.protocol.base import Label, ProjectName, Reply, Request, Seconds

Scope = Literal["read", "log", "submit", "work", "admin"]
Role = Literal["viewer", "member", "admin"]


class CreateToken(Request):
    user: Label | None = Field(default=None, description="The caller, unless given.")
    name: Label | None = None
    scopes: Annotated[list[Scope], Field(min_length=1)]
    projects: Annotated[list[ProjectName], Field(min_length=1)] | None = None
    expires_in: Seconds | None = None


class Token(Reply):
    id: str
    user: str
    name: str | None
    scopes: list[str]
    projects: list[str] | None
    created: datetime
    expires: datetime | None


class NewToken(Token):
    token: str = Field(description="Shown this once. The server stores only its hash.")
    warning: str | None = Field(default=None, description="Set if its owner's rights are narrower than it asks.")


class SignIn(Request):
    token: Annotated[str, Field(max_length=1024)] = Field(description="A token, or the code of a sign-in link.")


class SignInLink(Reply):
    url: str


class Identity(Reply):
    user: str
    token_id: str
    scopes: list[str]
    projects: list[str] | None
    is_admin: bool = Field(default=False, description="Whether this request has the rights of the server's admin.")
    everywhere: list[str] = Field(default=[], description="The scopes that it has in every project.")
    rights: dict[str, list[str]] = Field(default={}, description="The scopes that it has in each further project.")
    may_make_projects: bool = False
    release: str
    warnings: list[str] = Field(description="About the server itself, such as a store that is running low.")
