import time
from typing import Any, Literal, NamedTuple

from sqlalchemy import JSON, ColumnElement, ForeignKey, ForeignKeyConstraint, Text, case, func, select
from sqlalchemy.orm import Mapped, aliased, mapped_column, relationship

from epochal_server.db import Clock
from epochal_server.models.base import Base, run_key
from epochal_server.models.runs import Run

UNCLAIMED = ""
AttemptState = Literal["pending", "running", "expired", "ended"]


class Place(NamedTuple):
    """Where a record stands in its run's log."""

    attempt: int
    position: int


class Rewind(NamedTuple):
    """Supersedes what lies after `to`, up to and including `end`."""

    to: Place
    end: Place

    def undoes(self, place: Place) -> bool:
        return self.to < place <= self.end


class Attempt(Base):
    __tablename__ = "attempts"

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[AttemptState] = mapped_column(Text, index=True)
    """Only `lifecycle.attempts` changes it."""
    leased: Mapped[bool]
    """False if its client sends no heartbeats, as MLflow's does not."""
    started: Mapped[float]
    last_seen: Mapped[float]
    ended: Mapped[float | None]
    reported_duration: Mapped[float | None]
    outcome: Mapped[str | None]
    cause: Mapped[str | None]
    exit_code: Mapped[int | None]
    error: Mapped[str | None]
    stop_order: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The `outcome`, `cause` and `error` with which it has been told to end."""
    asked: Mapped[dict[str, int] | None] = mapped_column(JSON(none_as_null=True))
    """How often it has been asked for a checkpoint, and for its stacks."""
    saves_on_request: Mapped[bool] = mapped_column(default=False)
    position: Mapped[int] = mapped_column(default=0)
    """How many records it has written. (number, position) is a place in the run's log."""
    open_step: Mapped[int | None]
    """The newest checkpoint's step, for as long as everything logged since has had that step."""
    rewinds: Mapped[list[Any]] = mapped_column(default=list)
    """For each: the request's key, the last position of its own that it undid, and the place that it went back to."""
    restored_id: Mapped[str | None]
    restored_step: Mapped[int | None]
    dropped: Mapped[int] = mapped_column(default=0)
    commit: Mapped[str | None]
    code_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id"), index=True)
    """The snapshot that a worker ran. The job may have another since."""
    environment: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    packages: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    results: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """The run's summary values when the next attempt began."""

    allocations: Mapped[list["Allocation"]] = relationship(order_by="Allocation.node", passive_deletes=True)

    @property
    def applied_rewinds(self) -> list[Rewind]:
        return [Rewind(Place(*to), Place(self.number, until)) for _, until, *to in self.rewinds]

    @property
    def host(self) -> str | None:
        return self.allocations[0].host

    @property
    def is_on_worker(self) -> bool:
        """False for a script, and for a job that someone has resumed by hand."""
        return self.allocations[0].worker_id is not None

    @property
    def duration(self) -> float:
        return duration_of(self.reported_duration, self.started, self.last_seen, self.ended, self.leased)


class Allocation(Base):
    """An attempt's place on one host. Every attempt has at least one."""

    __tablename__ = "allocations"
    __table_args__ = (
        ForeignKeyConstraint(["run_pk", "attempt"], ["attempts.run_pk", "attempts.number"], ondelete="CASCADE"),
    )

    run_pk: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    node: Mapped[int] = mapped_column(primary_key=True, default=0)
    worker_id: Mapped[str | None] = mapped_column(ForeignKey("workers.id"))
    scheduler: Mapped[str | None]
    """The label of the scheduler that its worker hands it to, if any."""
    claim_key: Mapped[str | None] = mapped_column(index=True)
    """`UNCLAIMED` until its worker picks it up, if another worker's claim started the attempt."""
    host: Mapped[str | None]
    gpus: Mapped[float] = mapped_column(default=0)
    lease_expires: Mapped[float | None] = mapped_column(index=True)
    """Set while the attempt is running and leased, until this node has reported its end or is lost."""
    contact: Mapped[dict[str, Any] | None]
    """Where the other nodes reach it, once it is ready."""
    stacks: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """Its answer to the last request for them."""
    ending: Mapped[dict[str, Any] | None]
    """How it ended, if it is one of several."""
    ended: Mapped[float | None]

    @property
    def has_failed(self) -> bool:
        """Whether it has ended in a way that leaves the other nodes nothing to do but stop."""
        return self.ending is not None and self.ending["outcome"] != "finished"


NEWEST_ATTEMPT = (Attempt.run_pk == Run.pk) & (Attempt.number == Run.attempt)
DURATION_COLUMNS = (Attempt.reported_duration, Attempt.started, Attempt.last_seen, Attempt.ended, Attempt.leased)
"""The arguments of `duration_of`."""


def duration_of(reported: float | None, started: float, last_seen: float, ended: float | None, leased: bool) -> float:
    """An attempt without a lease is never seen, and counts as going on."""
    until = ended or (last_seen if leased else time.time())
    return max(0.0, until - started) if reported is None else reported


def run_duration(at: ColumnElement[float] | None = None) -> ColumnElement[float]:
    """`duration_of` in SQL, summed over the attempts of the query's run. As of the time `at`, it stands still."""
    attempt = aliased(Attempt)
    until: ColumnElement[Any]
    if at is None:
        until = func.coalesce(attempt.ended, case((attempt.leased, attempt.last_seen), else_=Clock()))
    else:
        until = case((attempt.ended < at, attempt.ended), else_=at)
    each = func.coalesce(attempt.reported_duration, case((until > attempt.started, until - attempt.started), else_=0.0))
    return select(func.coalesce(func.sum(each), 0.0)).where(attempt.run_pk == Run.pk).scalar_subquery()
