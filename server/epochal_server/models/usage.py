from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from epochal_server.models.base import Base


class Charge(Base):
    """One span of an ended run's time on one of its nodes. It stays when the run or its project is purged."""

    __tablename__ = "charges"

    pk: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int | None] = mapped_column(ForeignKey("runs.pk", ondelete="SET NULL"), index=True)
    project_pk: Mapped[int | None] = mapped_column(ForeignKey("projects.pk", ondelete="SET NULL"))
    owner: Mapped[str]
    worker: Mapped[str | None]
    part: Mapped[str]
    since: Mapped[float]
    until: Mapped[float]
    gpus: Mapped[float]
    share: Mapped[float]
    """One over the number of nodes, so that the run's time counts once."""
