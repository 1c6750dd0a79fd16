from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, undefer

from epochal_server.models.attempts import Place
from epochal_server.models.base import Base, run_key


class Checkpoint(Base):
    __tablename__ = "checkpoints"
    __table_args__ = (
        UniqueConstraint("run_pk", "key"),
        Index(None, "run_pk", "state", "resting", "attempt", "position"),
        Index(None, "run_pk", "step"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(run_key())
    key: Mapped[str]
    state: Mapped[str]
    """`pending`, `kept` or `pruned`."""
    kind: Mapped[str]
    stage: Mapped[int] = mapped_column(default=0)
    export: Mapped[bool | None]
    """Null while nothing tells."""
    interim: Mapped[bool] = mapped_column(default=False)
    parts: Mapped[list[Any]] = mapped_column(default=list)
    nan_tensors: Mapped[list[Any]] = mapped_column(default=list)
    diverged: Mapped[bool] = mapped_column(default=False)
    step: Mapped[int]
    attempt: Mapped[int]
    position: Mapped[int]
    cut: Mapped[int | None]
    """The last position that restoring it keeps: its own, or that of the points logged straight after at its step.
    Null while the attempt has logged nothing else."""
    fileset_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id", ondelete="SET NULL"), index=True)
    size: Mapped[int]
    created: Mapped[float]
    taken: Mapped[float | None]
    """When the script saved it, which may be long before it was declared."""
    pinned: Mapped[bool] = mapped_column(default=False)
    held_by_guest: Mapped[bool] = mapped_column(default=False)
    """Only colleagues have pinned, aliased or forked it."""
    superseded: Mapped[bool] = mapped_column(default=False)
    awaits_restore: Mapped[bool] = mapped_column(default=False)
    """It was the newest when a later attempt began, and the run has neither restored it nor passed its step."""
    kept_by: Mapped[list[Any]] = mapped_column(default=list)
    resting: Mapped[str | None]
    """`last`, `spare` or `held`, while routine decisions leave it out: see `resting`."""
    pruned_at: Mapped[float | None]
    pruned_why: Mapped[str | None]
    restorable_until: Mapped[float | None] = mapped_column(index=True)
    """A person's action took a reason for keeping it away. If it is pruned, its files stay until then."""
    given_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    side_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    logged_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    guest_scores: Mapped[dict[str, Any]] = mapped_column(default=dict)
    unsettled: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """For each score that may still change, who wrote it and when."""
    cut_short: Mapped[list[Any]] = mapped_column(default=list)
    """The scores that were unsettled when their attempt died, or came from one that had not restored it."""
    files: Mapped[list[Any]] = mapped_column(deferred=True)
    """As `epochal.protocol.files.FileInfo`."""
    results: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """The run's summary values when it was saved, which a fork starts with."""

    @property
    def place(self) -> Place:
        """Sorts as `SAVE_ORDER` does."""
        return Place(self.attempt, self.position)

    @property
    def scores(self) -> dict[str, float]:
        merged = self.guest_scores | self.logged_scores | self.side_scores | self.given_scores
        return {name: float(value) for name, value in merged.items()}

    @property
    def verified(self) -> set[str]:
        """The scores by which it may displace another."""
        return set(self.logged_scores | self.side_scores).difference(self.cut_short).union(self.given_scores)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(file["path"] for file in self.files)


SAVE_ORDER = (Checkpoint.attempt, Checkpoint.position)
WITH_FILES = undefer(Checkpoint.files)
