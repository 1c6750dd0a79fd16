from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from epochal.protocol.secrets import mask_command, mask_config
from epochal_server.db.sealed import Sealed
from epochal_server.models.base import Base, run_key


class Job(Base):
    """How to execute a run. Its status is the run's."""

    __tablename__ = "jobs"
    SPEC = (
        "recipe",
        "command",
        "env",
        "secrets",
        "environment",
        "gpus",
        "nodes",
        "queue",
        "priority",
        "retries",
        "timeout",
        "grace",
        "preemptible",
        "stall",
        "on_nan",
        "rollback_set",
        "rollbacks",
        "outputs",
    )
    """The columns that a request sets and a fork copies."""
    COPIED = (*SPEC, "stored_secrets", "packages")

    run_pk: Mapped[int] = mapped_column(run_key(), primary_key=True)
    recipe: Mapped[str | None]
    command: Mapped[list[Any] | None] = mapped_column(Sealed(mask_command))
    code_id: Mapped[str | None] = mapped_column(ForeignKey("filesets.id"), index=True)
    env: Mapped[dict[str, Any]] = mapped_column(Sealed(mask_config))
    secrets: Mapped[dict[str, Any]] = mapped_column(Sealed())
    stored_secrets: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """By name, `user` for its owner's or `project`. Their values are read as each attempt starts."""
    environment: Mapped[str] = mapped_column(default="auto")
    gpus: Mapped[float]
    """On each node. Below 1, it is a share of one GPU."""
    nodes: Mapped[int] = mapped_column(default=1)
    queue: Mapped[str]
    priority: Mapped[int]
    retries: Mapped[int]
    timeout: Mapped[float | None]
    grace: Mapped[float]
    preemptible: Mapped[bool] = mapped_column(default=False)
    stall: Mapped[float | None]
    on_nan: Mapped[str] = mapped_column(default="continue")
    rollback_set: Mapped[dict[str, Any]] = mapped_column(Sealed(mask_config), default=dict)
    rollbacks: Mapped[int] = mapped_column(default=3)
    """The most that it may have."""
    outputs: Mapped[list[Any] | None]
    """Globs. Null keeps all."""
    after: Mapped[list[Any]] = mapped_column(default=list)
    inputs: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """These two are as they were asked for, with runs by id. `lifecycle.chains` keeps their tables."""
    reads_project: Mapped[bool] = mapped_column(default=False)
    """Whether its submitter could read colleagues' runs, as its token then can."""
    waits_for: Mapped[str | None] = mapped_column(index=True)
    """`access`, `predecessor`, `input` or `secret`, while it is queued and not yet free to start."""
    freed: Mapped[float | None]
    """When that wait ended, until it starts."""
    refusal: Mapped[dict[str, Any] | None]
    """The `cause` and the `error`, if it has ended because it could not be started."""
    tries: Mapped[list[Any]] = mapped_column(default=list)
    """The details of each `rolled_back` event since it last healed or was resumed."""
    submitted: Mapped[dict[str, Any] | None] = mapped_column(Sealed(mask_config), deferred=True)
    """Its run's `overrides` and `spellings` before a rollback first changed them."""
    failures: Mapped[int] = mapped_column(default=0)
    interruptions: Mapped[int] = mapped_column(default=0)
    """In a row, with no new checkpoint."""
    kind: Mapped[str | None]
    """Set while a worker may claim it, and equal for jobs that need the same. A claim reads the first few of each."""
    promised: Mapped[str | None] = mapped_column(index=True)
    """While it is queued: the ids of the workers on which jobs were told to yield to it, with spaces between."""
    fills_for: Mapped[int | None]
    """The `pk` of the job in whose reserved room its newest attempt started."""
    blamed: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """By worker, the `time` and `cause` of its last failure there since it was changed or resumed, the latest last."""
    git: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    packages: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """The versions that it first resolved, with the digest of the declarations that they are for."""


Index("ix_jobs_queue_order", Job.kind, Job.priority.desc(), Job.run_pk)


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    host: Mapped[str]
    release: Mapped[str | None]
    user: Mapped[str]
    projects: Mapped[list[Any] | None]
    """Those that its token is limited to."""
    scheduler: Mapped[str | None]
    """The label of the scheduler that it hands jobs to, if it does not run them itself."""
    queues: Mapped[list[Any]]
    slots: Mapped[int]
    splits_slots: Mapped[bool] = mapped_column(default=False)
    """Whether a job with a share of a GPU takes only that share of a slot."""
    gpus: Mapped[list[Any]]
    occupied: Mapped[list[Any]] = mapped_column(default=list)
    """The indexes of the GPUs that processes outside Epochal hold."""
    holding: Mapped[list[Any]] = mapped_column(default=list)
    """The attempts that it last reported, each with its GPUs or its reason for waiting."""
    revision: Mapped[int] = mapped_column(default=0)
    last_seen: Mapped[float]
    online_until: Mapped[float]
    draining: Mapped[bool] = mapped_column(default=False)
    forgotten: Mapped[float | None]
    """Its row stays, for the attempts that it ran."""
    paused: Mapped[str | None]
    strikes: Mapped[list[Any]] = mapped_column(default=list)
    """The last jobs that failed on it and then finished elsewhere: `run`, `project`, `time` and `cause`."""
    set_aside: Mapped[str | None]
    """Why it gets no jobs."""
    cleared: Mapped[float] = mapped_column(default=0)
    """Failures before this time count no more."""
    recipe_names: Mapped[list[Any]]
    recipes: Mapped[dict[str, Any]] = mapped_column(deferred=True)
