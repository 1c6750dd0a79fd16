from typing import Any

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base

_FILTERS = ("user", "project", "project_pk", "action", "target_id", "target_name")


class AuditEntry(Base):
    """It holds names and no foreign keys, so that it outlives what it tells of."""

    __tablename__ = "audit_entries"
    __table_args__ = (
        *(Index(f"ix_audit_entries_{column}", column, "time") for column in _FILTERS),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[float] = mapped_column(index=True)
    user: Mapped[str | None]
    """None for a stranger, and for a command that works straight on the database."""
    token_id: Mapped[str | None]
    job: Mapped[str | None]
    address: Mapped[str | None]
    action: Mapped[str]
    project: Mapped[str | None]
    project_pk: Mapped[int | None]
    """Decides which admins may read it. A key is never used again, as a name may be."""
    target_kind: Mapped[str | None]
    target_id: Mapped[str | None]
    target_name: Mapped[str | None]
    changes: Mapped[dict[str, Any] | None]
    """For each field, its value before and after."""
    details: Mapped[dict[str, Any] | None]
