"""Wire models for invitations and single sign-on."""

from datetime import datetime
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, Field

from epochal.protocol.alerts import check_email
from epochal.protocol.auth import Role
from epochal.protocol.base import Label, ProjectName, Reply, Request, Text

INVITATION_SECONDS = 7 * 24 * 3600
_Code = Annotated[str, Field(pattern=r"^[!-~]{1,128}$")]


def check_return(address: str) -> str:
    """Browsers drop tabs, read a backslash as a slash and fold dots, and a proxy may decode the path first."""
    path = unquote(unquote(address.partition("?")[0]))
    is_plain = address.isascii() and (address + path).isprintable() and " " not in address and "\\" not in path
    if not (is_plain and address.startswith("/")) or path.startswith("//") or {".", ".."} & set(path.split("/")):
        raise ValueError("give a path of this dashboard, such as /projects")
    return address


class Invite(Request):
    name: Label = Field(description="A new name, or one that exists, whose runs and rights then stay.")
    email: Annotated[str, AfterValidator(check_email)] | None = Field(
        default=None, description="Whoever the provider has verified it for needs no link. Their alerts may go there."
    )
    admin: bool = Field(default=False, description="Makes them an admin of the whole server.")
    everywhere: Role | None = Field(default=None, description="Their role in every project.")
    projects: Annotated[dict[ProjectName, Role], Field(max_length=200)] = Field(default_factory=dict)
    expires_in: Annotated[float, Field(gt=0, le=90 * 24 * 3600)] = INVITATION_SECONDS


class Invitation(Reply):
    id: str
    name: str
    email: str | None
    creator: str
    created: datetime
    expires: datetime


class NewInvitation(Invitation):
    url: str = Field(description="Shown this once. It works once.")
    existed: bool = Field(description="Whether the name was in use, so that the link gives its runs and rights.")
    warning: str | None = Field(default=None, description="Why the link will not work as it is on another machine.")


class InvitationCode(Request):
    code: _Code


class SignInMethods(Reply):
    provider: str | None = Field(description="The host of the OpenID Connect provider, if there is one.")


class BeginSignOn(Request):
    return_to: Annotated[str, Field(max_length=2000), AfterValidator(check_return)] = "/"
    invitation: _Code | None = None


class FinishSignOn(Request):
    """The parameters with which the provider sent the browser back."""

    state: Text
    code: Text | None = None
    iss: Text | None = None
    error: Text | None = None


class Onward(Reply):
    url: str = Field(description="Where the browser goes next.")
