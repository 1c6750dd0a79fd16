"""Aliases, and the record of what each run has read. That outlives the runs, whose keys are never used again."""

from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base


class Alias(Base):
    """It names a checkpoint, or as `ARTIFACT:ALIAS` a version of that artifact."""

    __tablename__ = "aliases"

    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    checkpoint_id: Mapped[str | None] = mapped_column(ForeignKey("checkpoints.id"), index=True)
    version_id: Mapped[str | None] = mapped_column(ForeignKey("artifact_versions.id"), index=True)


class AliasMove(Base):
    __tablename__ = "alias_moves"
    __table_args__ = (Index(None, "project_pk", "name"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"))
    name: Mapped[str]
    checkpoint: Mapped[str | None]
    run: Mapped[str | None]
    step: Mapped[int | None]
    version_id: Mapped[str | None]
    version: Mapped[int | None]
    user: Mapped[str]
    time: Mapped[float]


class AliasProtection(Base):
    """It outlasts the alias's removal, or anyone could then give the name to what they like."""

    __tablename__ = "alias_protections"

    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)


class Use(Base):
    """A run's first reading of an item, which is a checkpoint or a version. It says enough to stand without that."""

    __tablename__ = "uses"
    __table_args__ = (UniqueConstraint("run_pk", "item_id"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int]
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"), index=True)
    attempt: Mapped[int | None]
    how: Mapped[str]
    ref: Mapped[str | None]
    time: Mapped[float]
    kind: Mapped[str]
    item_id: Mapped[str] = mapped_column(index=True)
    item_project_pk: Mapped[int | None] = mapped_column(ForeignKey("projects.pk", ondelete="SET NULL"), index=True)
    step: Mapped[int | None]
    artifact: Mapped[str | None]
    version: Mapped[int | None]
    made: Mapped[float | None]
    source_pk: Mapped[int | None] = mapped_column(index=True)
    """The run that made the item. Null if none did, or if the item was gone before its use was recorded."""
    source_id: Mapped[str | None]
    source_attempt: Mapped[int | None]


class PurgedRun(Base):
    """What is left of a run that read or made something which others remember."""

    __tablename__ = "purged_runs"

    pk: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    id: Mapped[str]
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"), index=True)
    name: Mapped[str]
    owner: Mapped[str]
    code: Mapped[list[Any]]
    """For each attempt, the fields of `epochal.protocol.lineage.Code`."""
