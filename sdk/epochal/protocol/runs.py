"""Wire models for projects, runs, attempts and events."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import ConfigDict, Field

from epochal.protocol import base, limits
from epochal.protocol.base import Config, Label, Moment, Number, Reply, Request, Seconds, Tags, Text
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.definitions import Definition
from epochal.protocol.orders import Asked
from epochal.protocol.packages import Packages
from epochal.protocol.policy import EffectivePolicy, Policy
from epochal.protocol.stored_secrets import Holder, JobSecrets

Status = Literal["queued", "running", "finished", "failed", "cancelled", "lost"]
ENDED: frozenset[Status] = frozenset({"finished", "failed", "cancelled", "lost"})
COLORS = 10
OnNan = Literal["continue", "stop", "rollback"]
Resume = Literal["never", "allow", "must"]
Outcome = Literal["finished", "failed", "cancelled", "interrupted"]
EventKind = Literal[
    "queued",
    "assigned",
    "started",
    "node_stopped",
    "restored",
    "best",
    "diverged",
    "rolled_back",
    "working",
    "stalled",
    "progressing",
    "save_requested",
    "preempting",
    "host_set_aside",
    "cancel_requested",
    "stopped",
    "revived",
    "ended",
    "alert",
]
Spellings = Annotated[
    dict[Annotated[Text, Field(max_length=1024)], Label],
    Field(max_length=10_000, description="By dotted path, how values of `config` were typed, such as `1.10`."),
]


class Project(Reply):
    name: str
    created: datetime
    policy: dict[str, Any] | None
    runs: dict[str, int] = Field(description="How many runs have each status.")
    last_run: datetime | None


class Settings(Request):
    """What a script says about its run."""

    name: Label | None = None
    config: Config = Field(default_factory=dict)
    tags: Tags = Field(default_factory=list)
    group: Label | None = None
    policy: Policy | None = None


class StartRun(Settings):
    project: base.ProjectName
    id: base.Identifier | None = None
    resume: Resume = "never"
    takeover: bool = Field(default=True, description="Whether resuming may replace an attempt that is still alive.")
    created: Moment | None = Field(default=None, description="When a new run began, if that was before now.")


class EditRun(Request):
    name: Label | None = None
    color: Annotated[int, Field(ge=0, lt=COLORS)] | None = None
    group: Label | None = None
    tags: Tags | None = None
    add_tags: Tags | None = Field(default=None, description="Unlike `tags`, these leave the others as they are.")
    remove_tags: Tags | None = None
    notes: Annotated[Text, Field(max_length=limits.MIB)] | None = None
    notes_were: Annotated[Text, Field(max_length=limits.MIB)] | None = Field(
        default=None, description="If someone has changed the notes from this, nothing is edited."
    )


class ForkRun(Request):
    checkpoint: Label = Field(default="latest", description="A selector.")
    name: Label | None = None
    config: Config = Field(default_factory=dict)
    spellings: Spellings = Field(default_factory=dict)
    parts: Annotated[list[Label], Field(min_length=1)] | None = None
    secrets: JobSecrets = Field(default_factory=dict)


class Source(Request):
    """The version of the code."""

    commit: Label | None = None
    branch: Label | None = None
    remote: Annotated[Text, Field(max_length=2048)] | None = None
    diff: Annotated[str, Field(max_length=limits.DIFF_CHARS)] = ""


class Environment(Request):
    host: Label | None = None
    platform: Label | None = None
    python: Label | None = None
    command: list[str] = Field(default_factory=list)
    directory: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    git: Source | None = None


class ReportAttempt(Request):
    settings: Settings | None = Field(default=None, description="From a script that joins a job.")
    applied: Config | None = Field(default=None, description="The overrides that the script has taken, as it has them.")
    late: Annotated[list[Text], Field(max_length=100)] | None = Field(
        default=None, description="The paths of those that it took only after it had built a model."
    )
    environment: Environment | None = None
    dropped: base.Count | None = Field(default=None, description="Bad values that this attempt has dropped so far.")
    saves_on_request: bool = Field(default=False, description="The script reads `should_save`.")


class FinishAttempt(Request):
    outcome: Outcome = Field(default="finished", description="`interrupted` queues a job again; a script is `lost`.")
    cause: Label | None = None
    exit_code: Annotated[int, Field(ge=-255, lt=2**31)] | None = None
    error: Annotated[Text, Field(max_length=limits.ERROR_CHARS)] | None = None
    duration: Seconds | None = Field(default=None, description="By default, the time between start and finish.")
    ended: Moment | None = Field(default=None, description="When it ended, if that was before now.")
    node: base.NodeRank | None = Field(
        default=None, description="Ends only that host's part. The attempt ends with its last. By default, all end."
    )
    rank: base.Count | None = Field(default=None, description="The `RANK` that failed first on that host.")


def shorten_error(text: str) -> str:
    """Keep both ends: a traceback starts with where and what, and a long message ends with its conclusion."""
    half = limits.ERROR_CHARS // 2 - 100
    left_out = len(text) - 2 * half
    return text if left_out <= 0 else f"{text[:half]}\n[{left_out:,} characters left out]\n{text[-half:]}"


class Trailing(Reply):
    summary_lag: float = Field(
        default=0,
        description="Summaries, and so filters and sorts by them, lack points of up to this many seconds ago."
        " It is 0 if they lack none, and above 5 only on a server that is overloaded.",
    )


class Paced(Reply):
    send_seconds: float = Field(
        default=0, description="A busy server asks for this long between an attempt's requests of one kind."
    )
    asked: Asked | None = Field(default=None, description="Null until the attempt is first asked for something.")


class Lease(Paced):
    lease_seconds: float
    stop: str | None = Field(description="Why the attempt should stop, if it should.")


class Node(Reply):
    """One of an attempt's hosts."""

    node: int
    host: str | None
    worker: str | None
    outcome: str | None = Field(description="How its own processes ended, if the attempt has several nodes.")
    cause: str | None
    exit_code: int | None


class Attempt(Reply):
    number: int
    state: str = Field(default="ended", description="`pending` in a scheduler, `running`, `expired` or `ended`.")
    started: datetime
    ended: datetime | None
    duration: float
    outcome: str | None
    cause: str | None
    exit_code: int | None
    error: str | None
    host: str | None
    worker: str | None
    nodes: list[Node] = Field(default_factory=list, description="`host` and `worker` are those of the first.")
    code: str | None = Field(default=None, description="The id of the code snapshot that it ran.")
    restored_step: int | None
    dropped: int
    environment: dict[str, Any] | None
    packages: Packages | None = Field(default=None, description="What its code declared. Null if nothing was.")


class Summary(Reply):
    last: Number = Field(description="The value at the highest step.")
    min: Number
    max: Number
    count: int
    last_step: int


class Job(Reply):
    recipe: str | None
    command: list[str] | None
    code: str | None
    env: dict[str, str]
    secrets: list[str] = Field(description="Their names. The values are never given back.")
    stored_secrets: dict[str, Holder] = Field(default_factory=dict, description="Which of them are stored, and whose.")
    gpus: int | float = Field(description="On each node. Below 1, it is a share of one GPU.")
    nodes: int = 1
    environment: str = "auto"
    queue: str
    priority: int
    retries: int
    timeout: float | None
    grace: float
    preemptible: bool = False
    stall: float | None = None
    on_nan: OnNan = "continue"
    rollback_set: dict[str, Any] = Field(default_factory=dict)
    rollbacks: int = 3
    outputs: list[str] | None = Field(default=None, description="Null keeps all that it writes.")
    after: list[str] = Field(default_factory=list, description="The ids of the runs that must finish first.")
    inputs: dict[str, str] = Field(default_factory=dict, description="By folder, as asked for, with runs by id.")


class Input(Reply):
    """A checkpoint or an artifact that a job reads. It is chosen when the job first starts, and then stays."""

    path: str
    ref: str
    run: str | None = Field(description="Null for an alias that is not resolved yet.")
    checkpoint: str | None = Field(description="Null until it is resolved.")
    step: int | None
    attempt: int | None = Field(default=None, description="The first attempt that had it.")
    artifact: str | None = Field(default=None, description="Its name, if this is an artifact and no checkpoint.")
    version: int | None = Field(default=None, description="The artifact's. Null until it is resolved.")


class ForkedFrom(Reply):
    run: str
    checkpoint: str | None
    step: int | None


class Run(Reply):
    id: str
    project: str
    name: str
    color: int = Field(description="Its place in the dashboard's palette. A project's runs take the colours in turn.")
    owner: str
    status: Status
    attempt: int = Field(description="The newest attempt's number, or 0 before the first.")
    config: dict[str, Any]
    tags: list[str]
    group: str | None
    notes: str
    policy: EffectivePolicy | None
    summary: dict[str, Summary]
    results: dict[str, Any] = Field(
        default_factory=dict,
        description="The summary values that its script has set, and the number of each series defined to have one.",
    )
    definitions: dict[str, Definition] = Field(default_factory=dict, description="By name or glob, the newest last.")
    created: datetime
    ended: datetime | None
    duration: float = Field(description="Seconds, summed over the attempts.")
    cause: str | None = Field(description="Why the newest attempt ended, unless it finished.")
    exit_code: int | None
    error: str | None
    host: str | None
    commit: str | None
    dropped: int = Field(description="Bad values that the SDK dropped.")
    warnings: list[str]
    cancel_requested: bool
    waiting: str | None = Field(description="Why a queued run has not started.")
    job: Job | None
    forked_from: ForkedFrom | None
    inputs: list[Input] = Field(default_factory=list)


class Diverged(Reply):
    attempt: int
    time: float = Field(description="Of its first bad point, in seconds since the epoch.")


class StartedRun(Run):
    lease_seconds: float
    overrides: dict[str, Any] = Field(description="Config from a job or a fork, which wins over the script's.")
    spellings: dict[str, str] = Field(default_factory=dict)
    input_checkpoints: dict[str, Checkpoint] = Field(default_factory=dict, description="The inputs, by path.")
    diverged: Diverged | None = Field(default=None, description="The divergence that it has been rolled back from.")


class Resolved(Reply):
    id: str
    project: str
    name: str


class Trashed(Reply):
    project: str
    run: str | None = Field(description="Null for a whole project, and for a version of an artifact.")
    artifact: str | None = Field(default=None, description="Its name, if this is one of its versions.")
    version: int | None = None
    name: str
    owner: str | None = Field(description="Of a run or a version.")
    deleted: datetime
    purged_after: datetime


class RunPage(base.Page[Run], Trailing):
    pass


class RunEvent(Reply):
    """Something that happened to a run. It has `time`, `kind` and `attempt`, and each kind has further fields."""

    model_config = ConfigDict(extra="allow")

    time: datetime
    kind: str
    attempt: int = Field(description="The run's newest attempt at that time, or 0 before the first.")

    if TYPE_CHECKING:  # Pydantic hides its own `__getattr__`, which gives the further fields, from type checkers.

        def __getattr__(self, name: str) -> Any: ...
