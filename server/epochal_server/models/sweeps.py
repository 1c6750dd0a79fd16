from typing import Any

from sqlalchemy import ForeignKey, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from epochal.protocol.secrets import mask_config, mask_request
from epochal.protocol.sweeps import SweepStatus
from epochal_server.db.sealed import Sealed
from epochal_server.models.base import Base
from epochal_server.models.projects import Project

SPEC_VERSION = 1


class Sweep(Base):
    __tablename__ = "sweeps"
    __table_args__ = (UniqueConstraint("owner", "request_key"), {"sqlite_autoincrement": True})

    pk: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    owner: Mapped[str]
    status: Mapped[SweepStatus] = mapped_column(Text, index=True)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    revision: Mapped[int] = mapped_column(default=0)
    """Grows with every change to it or its trials, so that a plan made from an older state is thrown away."""
    total: Mapped[int]
    created: Mapped[float]
    ended: Mapped[float | None]
    note: Mapped[str | None]
    """Why it makes no more trials for now."""
    request_key: Mapped[str | None]
    request_digest: Mapped[str]
    code_id: Mapped[str | None]
    """Its own fileset of the code snapshot, until it ends."""
    reads_project: Mapped[bool] = mapped_column(default=False)
    """Whether the token that started it could read colleagues' runs."""
    stored_secrets: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """As its trials have them. Whose each is was settled for the token that started it."""
    spec_version: Mapped[int] = mapped_column(default=SPEC_VERSION)
    spec: Mapped[dict[str, Any]] = mapped_column(Sealed(mask_request))
    """As `epochal.protocol.sweeps.StartSweep`. The secrets' values are emptied when it ends."""

    project: Mapped[Project] = relationship(lazy="joined", innerjoin=True)

    @property
    def tag(self) -> str:
        return f"sweep:{self.id}"

    def trial_name(self, number: int) -> str:
        return f"{self.name[:240]}-{number}"


class Trial(Base):
    """It outlives its run, so that deleting a run neither repeats a trial nor takes away what was learnt."""

    __tablename__ = "trials"

    sweep_pk: Mapped[int] = mapped_column(ForeignKey("sweeps.pk", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int | None] = mapped_column(ForeignKey("runs.pk", ondelete="SET NULL"), index=True)
    parameters: Mapped[dict[str, Any]] = mapped_column(Sealed(mask_config))
    live: Mapped[bool] = mapped_column(index=True)
    """Whether its run was queued or running when the controller last looked."""
    attempt: Mapped[int] = mapped_column(default=0)
    """The run's attempt at that time."""
    logged: Mapped[bool] = mapped_column(default=False)
    score: Mapped[float | None]
    rungs: Mapped[list[Any]] = mapped_column(default=list)
    """The metric at each rung that it has reached, or null where that was not finite."""
    stopped: Mapped[str | None]
    """Why halving stopped it."""
    refused: Mapped[str | None]
    """Why its job could not be submitted."""
