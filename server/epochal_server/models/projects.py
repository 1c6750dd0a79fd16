from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base

PURGED_PREFIX = "/purged/"
"""Begins the name of a project that is being purged. No real name has a slash."""


class Project(Base):
    __tablename__ = "projects"
    __table_args__ = ({"sqlite_autoincrement": True},)

    pk: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    policy: Mapped[dict[str, Any] | None]
    created: Mapped[float]
    deleted: Mapped[float | None]


class SavedView(Base):
    __tablename__ = "views"
    __table_args__ = (UniqueConstraint("project_pk", "name"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk", ondelete="CASCADE"))
    name: Mapped[str]
    version: Mapped[int] = mapped_column(default=1)
    query: Mapped[str]
    layout: Mapped[dict[str, Any] | None]
    is_default: Mapped[bool] = mapped_column(default=False)
    owner: Mapped[str]
    saved: Mapped[float]
