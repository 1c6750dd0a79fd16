from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base, run_key


class Blob(Base):
    __tablename__ = "blobs"
    __table_args__ = (UniqueConstraint("project_pk", "sha256"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"))
    sha256: Mapped[str]
    size: Mapped[int]
    key: Mapped[str]
    """Its name in the store. Never used twice, so deleting an old copy cannot hit a new one."""
    stored: Mapped[bool] = mapped_column(default=False)
    """False until it is uploaded, and again once it fails its checksum."""


Index("ix_blobs_unstored", Blob.pk, sqlite_where=~Blob.stored, postgresql_where=~Blob.stored)


class Fileset(Base):
    """The files of a checkpoint, an artifact's version, a code snapshot, a media item or a part of a run's outputs."""

    __tablename__ = "filesets"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"))
    expires: Mapped[float | None] = mapped_column(index=True)
    """When the collector may take it. Null while something keeps it."""
    user: Mapped[str | None]
    """Who declared it last, if a client did."""
    held_until: Mapped[float] = mapped_column(default=0)
    """Downloads push this on, and the collector waits for it."""


class FilesetFile(Base):
    __tablename__ = "fileset_files"
    __table_args__ = (Index(None, "fileset_id", "number"),)

    fileset_id: Mapped[str] = mapped_column(ForeignKey("filesets.id", ondelete="CASCADE"), primary_key=True)
    path_hash: Mapped[int] = mapped_column(primary_key=True)
    """The path's CRC-32. PostgreSQL cannot index the longest paths."""
    number: Mapped[int] = mapped_column(primary_key=True)
    spec: Mapped[dict[str, Any]]
    """As `epochal.protocol.files.FileSpec`."""


class FilesetSpan(Base):
    """Some blobs of a file that has too many for one request. Its `spec` then lists none."""

    __tablename__ = "fileset_spans"

    fileset_id: Mapped[str] = mapped_column(ForeignKey("filesets.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    """The file's."""
    start: Mapped[int] = mapped_column(primary_key=True)
    size: Mapped[int]
    count: Mapped[int]
    span: Mapped[dict[str, Any]]
    """As `epochal.protocol.files.Span`."""


class FilesetBlob(Base):
    __tablename__ = "fileset_blobs"

    fileset_id: Mapped[str] = mapped_column(ForeignKey("filesets.id", ondelete="CASCADE"), primary_key=True)
    blob_pk: Mapped[int] = mapped_column(ForeignKey("blobs.pk"), primary_key=True, index=True)
    owed: Mapped[bool] = mapped_column(default=False)
    """Whoever declared it may not read others' files, and has yet to show by an upload that they have these bytes."""


class Media(Base):
    __tablename__ = "media"
    __table_args__ = (UniqueConstraint("run_pk", "key"), Index(None, "run_pk", "name", "step"))

    pk: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(run_key())
    key: Mapped[str]
    name: Mapped[str]
    kind: Mapped[str]
    step: Mapped[int]
    attempt: Mapped[int]
    """Who logged it, numbered as for points."""
    position: Mapped[int]
    committed: Mapped[bool] = mapped_column(default=False)
    rewound: Mapped[bool] = mapped_column(default=False)
    replaces: Mapped[bool] = mapped_column(default=False)
    fileset_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id", ondelete="SET NULL"), index=True)
    created: Mapped[float]
    caption: Mapped[str | None]
    file: Mapped[dict[str, Any]]
    """As `epochal.protocol.files.FileInfo`."""
    further_files: Mapped[list[Any]] = mapped_column(default=list)
    """The rest of a list, as `MediaFileInfo`. A table's images are only in its fileset."""


class Output(Base):
    """One file. Outputs are declared in parts, each a fileset, so that no request grows with their number."""

    __tablename__ = "outputs"
    __table_args__ = (Index(None, "run_pk", "committed", "path"),)

    fileset_id: Mapped[str] = mapped_column(ForeignKey("filesets.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(run_key())
    committed: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int]
    """The first that stored these contents at this path."""
    node: Mapped[int] = mapped_column(default=0)
    outdated: Mapped[bool] = mapped_column(default=False)
    path: Mapped[str]
    size: Mapped[int]
    sha256: Mapped[str]
    modified: Mapped[float]
    executable: Mapped[bool]
    link: Mapped[str | None]


class DirectUpload(Base):
    """A key that a client may write to, until nothing can arrive there any more."""

    __tablename__ = "direct_uploads"

    key: Mapped[str] = mapped_column(primary_key=True)
    blob_pk: Mapped[int | None] = mapped_column(ForeignKey("blobs.pk", ondelete="SET NULL"), index=True)
    user: Mapped[str]
    expires: Mapped[float] = mapped_column(index=True)


class Garbage(Base):
    """A key that nothing refers to any more, until it is gone from the store."""

    __tablename__ = "garbage"

    key: Mapped[str] = mapped_column(primary_key=True)
    after: Mapped[float] = mapped_column(default=0)
