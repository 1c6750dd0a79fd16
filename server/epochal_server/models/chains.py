"""What ties a job to other runs. These rows outlive those runs, whose keys are never used again."""

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base, run_key


class Predecessor(Base):
    """A run that must finish before a job starts. The row goes when the job does start."""

    __tablename__ = "predecessors"

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    after_pk: Mapped[int] = mapped_column(primary_key=True, index=True)
    after_id: Mapped[str]


class Input(Base):
    """A checkpoint, or a version of an artifact, that a job reads."""

    __tablename__ = "inputs"
    __table_args__ = (Index(None, "held", "source_pk"),)

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    path: Mapped[str]
    ref: Mapped[str]
    attempt: Mapped[int | None]
    """The one that it was resolved for. Until then, the next four columns have only what `ref` fixes."""
    source_pk: Mapped[int | None]
    source_id: Mapped[str | None]
    checkpoint_id: Mapped[str | None] = mapped_column(index=True)
    step: Mapped[int | None]
    held: Mapped[bool]
    """It keeps that checkpoint, or else those at that step. A background task clears this after the job's end."""
    privileged: Mapped[bool]
    """An admin gave it to a job of their own, which therefore has the rights of the source's owner over it."""
    artifact: Mapped[str | None]
    """Its name, if `ref` names an artifact and no checkpoint."""
    version_id: Mapped[str | None] = mapped_column(index=True)
    version: Mapped[int | None]
    """The number of that version. Both are set once it is resolved."""
