from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base


class Login(Base):
    """A host's request for a token, which someone approves in a browser. Both its codes are stored as hashes."""

    __tablename__ = "logins"

    code_digest: Mapped[str] = mapped_column(primary_key=True)
    token_digest: Mapped[str] = mapped_column(unique=True)
    host: Mapped[str]
    address: Mapped[str]
    asked: Mapped[dict[str, Any]]
    """The limits in its `epochal.protocol.logins.BeginLogin`."""
    state: Mapped[str]
    user: Mapped[str | None]
    """Who approved or denied it."""
    created: Mapped[float]
    expires: Mapped[float] = mapped_column(index=True)
