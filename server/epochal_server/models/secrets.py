from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.db.sealed import SealedText
from epochal_server.models.base import Base


class StoredSecret(Base):
    """It is either a user's or a project's."""

    __tablename__ = "stored_secrets"
    __table_args__ = (UniqueConstraint("user", "name"), UniqueConstraint("project_pk", "name"))

    pk: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str | None] = mapped_column(ForeignKey("accounts.name"))
    project_pk: Mapped[int | None] = mapped_column(ForeignKey("projects.pk", ondelete="CASCADE"))
    name: Mapped[str]
    value: Mapped[str] = mapped_column(SealedText(), deferred=True)
    updated: Mapped[float]
    updated_by: Mapped[str]
