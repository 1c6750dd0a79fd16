from collections.abc import Sequence
from typing import Any

from sqlalchemy import ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from epochal.protocol.policy import EffectivePolicy, merge_policies
from epochal.protocol.runs import EventKind, Status
from epochal.protocol.secrets import mask_config
from epochal_server.db.sealed import Sealed
from epochal_server.models.base import Base, run_key
from epochal_server.models.projects import Project


class Run(Base):
    __tablename__ = "runs"
    __table_args__ = (Index(None, "project_pk", "deleted", "pk"), {"sqlite_autoincrement": True})

    pk: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    project_pk: Mapped[int] = mapped_column(ForeignKey("projects.pk"))
    name: Mapped[str] = mapped_column(index=True)
    color: Mapped[int]
    owner: Mapped[str]
    group: Mapped[str | None]
    status: Mapped[Status] = mapped_column(Text, index=True)
    attempt: Mapped[int] = mapped_column(default=0)
    is_job: Mapped[bool] = mapped_column(default=False)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    created: Mapped[float]
    ended: Mapped[float | None]
    deleted: Mapped[float | None]
    """When it went to the trash."""
    booked: Mapped[bool] = mapped_column(default=False)
    """Whether its charges are up to date."""
    forked_run: Mapped[str | None]
    forked_checkpoint: Mapped[str | None]
    forked_step: Mapped[int | None]
    forked_parts: Mapped[list[Any] | None]
    needs_checkpoint: Mapped[str | None] = mapped_column(index=True)
    """The checkpoint that a fork starts from, until it has one of its own."""
    series_bound: Mapped[int] = mapped_column(default=0)
    """At least the number of its series, the journal's included."""
    backlog: Mapped[int] = mapped_column(server_default="0")
    """The weight that its journal has gained since its last fold."""
    written: Mapped[float | None]
    """When its last points arrived."""
    progressed: Mapped[float | None]
    """When its last points outside `system/` arrived."""
    longest_silence: Mapped[float] = mapped_column(default=0)
    """The longest that it has been without points while it was thought to be lost."""
    folds: Mapped[int] = mapped_column(default=0)
    """Grows whenever its chunks change, or it gains a series."""
    script_policy: Mapped[dict[str, Any] | None]
    job_policy: Mapped[dict[str, Any] | None]
    edited_policy: Mapped[dict[str, Any] | None]
    scoring: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """For each ranked metric, the fields of `checkpoints.evidence.Scoring`."""
    best: Mapped[dict[str, Any] | None]
    """The details of its newest `best` event."""
    resting: Mapped[dict[str, Any] | None]
    """The fields of `checkpoints.resting.Rest`."""
    unsettled_since: Mapped[float | None] = mapped_column(index=True)
    """When the oldest score came that only time can settle."""
    streaks: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """For each series that has been NaN or infinite, the fields of `scalars.streaks.Streak`."""
    watched: Mapped[str | None]
    """As JSON, the series whose next values bear on those. The write path reads only this."""
    divergence: Mapped[dict[str, Any] | None]
    """The fields of `checkpoints.sound.Divergence`, for its newest."""
    guest_series: Mapped[list[Any]] = mapped_column(default=list)
    """The series that colleagues have written to."""
    warnings: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """The messages of each topic, such as `checkpoints`."""
    tags: Mapped[list[Any]] = mapped_column(default=list)
    notes: Mapped[str] = mapped_column(default="")
    config: Mapped[dict[str, Any]]
    overrides: Mapped[dict[str, Any]] = mapped_column(Sealed(mask_config), default=dict)
    """The part of the config that a job or a fork set, which wins over the script's."""
    spellings: Mapped[dict[str, Any]] = mapped_column(Sealed(mask_config), default=dict)
    originals: Mapped[dict[str, Any] | None] = mapped_column(Sealed(), deferred=True)
    """What the upgrade from 0.1.0 has masked in its config and elsewhere, by place."""
    applied: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """The overrides that the script has taken, as it has them."""
    results: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """The summary values that its script has set."""
    definitions: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """As `epochal.protocol.definitions.Definitions`."""
    derived: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """The number of each series that is defined to have a summary."""
    derives: Mapped[bool] = mapped_column(default=False)
    """Whether any definition has a summary."""
    derived_stale: Mapped[bool] = mapped_column(default=False, index=True)

    project: Mapped[Project] = relationship(lazy="joined", innerjoin=True)

    @property
    def continues_attempt(self) -> bool:
        """Whether it is a fork whose first attempt goes on where a fenced attempt of its source left off."""
        return self.forked_run is not None and self.forked_checkpoint is None

    @property
    def policy(self) -> EffectivePolicy | None:
        return merge_policies(self.project.policy, self.script_policy, self.job_policy, self.edited_policy)

    @property
    def ranked_metrics(self) -> list[str]:
        return policy.metrics if (policy := self.policy) else []

    def warn(self, topic: str, messages: Sequence[str]) -> None:
        """Replace what the run says on a topic."""
        topics = self.warnings | {topic: list(messages)}
        self.warnings = {name: said for name, said in topics.items() if said}


_in_trash = Run.deleted.is_not(None)
Index("ix_runs_deleted", Run.deleted, sqlite_where=_in_trash, postgresql_where=_in_trash)
Index("ix_runs_booked", Run.booked, Run.ended)
Index("ix_runs_id_prefix", Run.id, postgresql_ops={"id": "text_pattern_ops"})


class Event(Base):
    __tablename__ = "events"
    __table_args__ = (Index(None, "run_pk", "kind"),)

    pk: Mapped[int] = mapped_column(primary_key=True)
    run_pk: Mapped[int] = mapped_column(run_key())
    attempt: Mapped[int]
    time: Mapped[float]
    kind: Mapped[EventKind] = mapped_column(Text)
    details: Mapped[dict[str, Any]]
    key: Mapped[str | None]
    """Of one that its attempt has reported, and may report again."""
    is_news: Mapped[bool] = mapped_column(index=True)
    """Alerts have yet to read it. Nothing else about an event ever changes."""


class Fact(Base):
    """One value of a run's config, or one of its tags, in a form that SQL can compare."""

    __tablename__ = "facts"
    __table_args__ = ({"sqlite_with_rowid": False},)

    key: Mapped[int] = mapped_column(primary_key=True)
    """A hash of the config's key or of the tag, which keeps the index small however long those are."""
    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True, index=True)
    kind: Mapped[int]
    number: Mapped[float | None]
    text: Mapped[str | None]
    spelling: Mapped[str | None]
    """How Python prints a config value that is not text, which is what MLflow's filters compare."""


class ConsoleText(Base):
    __tablename__ = "console"

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int | None]
    node: Mapped[int] = mapped_column(default=0)
    time: Mapped[float]
    text: Mapped[bytes]
    """UTF-8. PostgreSQL's text type cannot hold NUL, which programs do print."""


class Writer(Base):
    """The last record number seen from each stream, so that a repeated request stores nothing twice."""

    __tablename__ = "writers"

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    last_seq: Mapped[int]


class RequestKey(Base):
    """What a request with an `Idempotency-Key` made."""

    __tablename__ = "request_keys"

    user: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    """Empty if it would have told of a secret. Any request then matches it."""
    run_pk: Mapped[int] = mapped_column(run_key(), index=True)
    attempt: Mapped[int]
