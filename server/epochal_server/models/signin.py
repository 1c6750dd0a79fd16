"""What signing in keeps."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base


class RateCount(Base):
    """The attempts of one kind that one caller has made, in a window of time."""

    __tablename__ = "rate_counts"

    key: Mapped[str] = mapped_column(primary_key=True)
    used: Mapped[int]
    until: Mapped[float] = mapped_column(index=True)


class Invitation(Base):
    """Lets one person become an account, by its link or by its email. Using it deletes it."""

    __tablename__ = "invitations"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(ForeignKey("accounts.name"), unique=True)
    email: Mapped[str | None]
    makes_admin: Mapped[bool]
    """It waits for acceptance, or someone who never came could count as the last admin."""
    creator: Mapped[str]
    created: Mapped[float]
    expires: Mapped[float]
