"""Wire models for accounts, and for the members of projects."""

from datetime import datetime

from pydantic import Field

from epochal.protocol.auth import Role
from epochal.protocol.base import Page, Reply, Request


class User(Reply):
    name: str
    is_person: bool = Field(description="False for a name that only has tokens, such as a host's.")
    display_name: str | None
    email: str | None
    issuer: str | None = Field(description="The provider that they sign in with.")
    is_admin: bool
    everywhere: Role | None = Field(description="Their role in every project.")
    runs_workers: bool
    projects: dict[str, Role] = Field(description="Their role in each project that they are a member of.")
    created: datetime
    last_active: datetime | None = Field(description="Their last sign-in or change that the audit log has.")
    disabled: datetime | None


class EditUser(Request):
    """What is left out stays as it is."""

    is_admin: bool = False
    everywhere: Role | None = None
    runs_workers: bool = False


class DisableUser(Request):
    stop_jobs: bool = Field(default=False, description="Also cancel their jobs and sweeps that have not ended.")


class Ongoing(Reply):
    id: str
    name: str
    project: str
    status: str


class UserWork(Reply):
    """What disabling a user bears on."""

    jobs: list[Ongoing] = Field(description="The first 100 that have not ended or been cancelled, the running first.")
    job_count: int
    sweeps: list[Ongoing]
    scripts: int = Field(description="Their running runs that are not jobs, which log with their tokens.")
    workers: list[str] = Field(description="Those that run under their name.")
    only_admin_of: list[str] = Field(description="The projects that have no other admin among their members.")
    shared_webhooks: list[str] = Field(description="The ids of those that they made for everyone's runs, which stay.")


class SetMember(Request):
    role: Role = "member"


class Member(Reply):
    user: str
    display_name: str | None
    role: Role
    everywhere: bool = Field(description="They have the role in every project, so only a server's admin changes it.")
    disabled: bool


class Members(Page[Member]):
    has_admin: bool = Field(description="If not, only those who are admins of every project can manage it.")
