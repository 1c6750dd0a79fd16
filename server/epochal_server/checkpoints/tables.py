from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.database import Base
from epochal_server.runs.tables import run_key


class Checkpoint(Base):
    __tablename__ = "checkpoints"
    __table_args__ = (UniqueConstraint("run_pk", "key"), Index(None, "run_pk", "state"), Index(None, "run_pk", "step"))

    id: Mapped[str] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(run_key())
    key: Mapped[str]
    state: Mapped[str]
    """`pending`, `kept` or `pruned`."""
    kind: Mapped[str]
    step: Mapped[int]
    attempt: Mapped[int]
    position: Mapped[int]
    cut: Mapped[int | None]
    """The last position that restoring it keeps: its own, or that of the points logged straight after at its step.
    Null while the attempt has logged nothing else."""
    fileset_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id", ondelete="SET NULL"), index=True)
    size: Mapped[int]
    created: Mapped[float]
    pinned: Mapped[bool] = mapped_column(default=False)
    superseded: Mapped[bool] = mapped_column(default=False)
    awaits_restore: Mapped[bool] = mapped_column(default=False)
    """It was the newest when a later attempt began, and the run has neither restored it nor passed its step."""
    kept_by: Mapped[list[Any]] = mapped_column(default=list)
    pruned_at: Mapped[float | None]
    pruned_why: Mapped[str | None]
    given_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    side_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    logged_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    files: Mapped[list[Any]]
    """As `epochal.protocol.files.FileInfo`."""

    @property
    def scores(self) -> dict[str, float]:
        return {name: float(v) for name, v in (self.logged_scores | self.side_scores | self.given_scores).items()}


SAVE_ORDER = (Checkpoint.attempt, Checkpoint.position)


class Alias(Base):
    __tablename__ = "aliases"

    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    checkpoint_id: Mapped[str] = mapped_column(ForeignKey("checkpoints.id"), index=True)


class AliasMove(Base):
    __tablename__ = "alias_moves"
    __table_args__ = (Index(None, "project_pk", "name"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"))
    name: Mapped[str]
    checkpoint: Mapped[str | None]
    run: Mapped[str | None]
    step: Mapped[int | None]
    user: Mapped[str]
    time: Mapped[float]
