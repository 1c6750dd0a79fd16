"""Who may use the server, and their roles in its projects."""

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base


class Account(Base):
    """It is never deleted, so that its name, which owns runs, never passes to someone else."""

    __tablename__ = "accounts"
    __table_args__ = (UniqueConstraint("issuer", "subject"),)

    name: Mapped[str] = mapped_column(primary_key=True)
    is_person: Mapped[bool]
    """Whether someone signs in to it. Any other account is only a name on tokens, and is widened to fit them."""
    issuer: Mapped[str | None]
    subject: Mapped[str | None]
    email: Mapped[str | None]
    """Only a verified one is stored."""
    needs_group: Mapped[bool] = mapped_column(server_default="0")
    """Only a group at the provider admitted it, so it signs in only while it is in one."""
    display_name: Mapped[str | None]
    is_admin: Mapped[bool]
    everywhere: Mapped[str | None]
    """Its role in every project."""
    runs_workers: Mapped[bool]
    """For the projects in which it has a role."""
    revision: Mapped[str]
    """A random word that changes with its memberships, so that a server reads those only then."""
    reviewed: Mapped[str | None]
    """The revision at which its queued jobs were last checked."""
    created: Mapped[float]
    disabled: Mapped[float | None]


class Member(Base):
    __tablename__ = "members"

    user: Mapped[str] = mapped_column(ForeignKey("accounts.name"), primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk", ondelete="CASCADE"), primary_key=True, index=True)
    role: Mapped[str]
    created: Mapped[float]


class PendingMember(Base):
    """A role in a project that a token names and that does not exist yet."""

    __tablename__ = "pending_members"

    user: Mapped[str] = mapped_column(ForeignKey("accounts.name"), primary_key=True)
    project: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
