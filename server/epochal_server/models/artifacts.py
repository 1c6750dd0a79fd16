"""Artifacts belong to their project, so a version outlives the run that logged it."""

from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from epochal_server.models.base import Base, run_key
from epochal_server.models.projects import Project


class Artifact(Base):
    """It stays when its last version goes, so that no number is used twice."""

    __tablename__ = "artifacts"
    __table_args__ = (UniqueConstraint("project_pk", "name"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk", ondelete="CASCADE"))
    name: Mapped[str]
    type: Mapped[str | None]
    next_number: Mapped[int] = mapped_column(default=0)

    project: Mapped[Project] = relationship(lazy="joined", innerjoin=True)


class ArtifactVersion(Base):
    __tablename__ = "artifact_versions"
    __table_args__ = (UniqueConstraint("artifact_pk", "number"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    artifact_pk: Mapped[int] = mapped_column(ForeignKey("artifacts.pk", ondelete="CASCADE"))
    number: Mapped[int]
    fileset_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id", ondelete="SET NULL"), index=True)
    digest: Mapped[str]
    size: Mapped[int]
    file_count: Mapped[int]
    description: Mapped[str | None]
    meta: Mapped[dict[str, Any]]
    run_id: Mapped[str | None]
    run_pk: Mapped[int | None] = mapped_column(index=True)
    """The run that made it, which may have been purged since. Its id can then be used again, but not its key."""
    attempt: Mapped[int | None]
    user: Mapped[str]
    taken: Mapped[float]
    """When its files were read. What its run read later is no part of it, however long the upload took."""
    created: Mapped[float]
    deleted: Mapped[float | None] = mapped_column(index=True)
    """When it went to the trash. Purging it deletes the row."""

    artifact: Mapped[Artifact] = relationship(lazy="joined", innerjoin=True)


class ArtifactLog(Base):
    """One call that logs an artifact. Once it is committed, it names the version that it made or found unchanged."""

    __tablename__ = "artifact_logs"

    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    run_id: Mapped[str | None]
    run_pk: Mapped[int | None] = mapped_column(index=True)
    attempt: Mapped[int | None]
    user: Mapped[str]
    taken: Mapped[float]
    request: Mapped[dict[str, Any] | None]
    """As `epochal.protocol.artifacts.DeclareArtifact`, until it is committed."""
    fileset_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id", ondelete="CASCADE"), index=True)
    """Null once it is committed. Until then the row expires with its files."""
    version_id: Mapped[str | None] = mapped_column(index=True)
    is_new: Mapped[bool] = mapped_column(default=False)


class ArtifactChoice(Base):
    """What a reference first gave a run, and therefore gives its other ranks and later attempts.

    The version cannot be deleted until the run has ended.
    """

    __tablename__ = "artifact_choices"

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    artifact_pk: Mapped[int] = mapped_column(ForeignKey("artifacts.pk", ondelete="CASCADE"), primary_key=True)
    selector: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int]
