"""Wire models for jobs and the workers that run them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, computed_field, model_validator
from typing_extensions import Self

from epochal.protocol import base, limits
from epochal.protocol.base import Config, Count, Identifier, Label, Reply, Request, Seconds
from epochal.protocol.chains import After, Inputs
from epochal.protocol.files import HashedFileInfo
from epochal.protocol.nodes import Gpu
from epochal.protocol.packages import Packages
from epochal.protocol.runs import EditRun, Job, OnNan, Run, Settings, Source, Spellings, StartedRun
from epochal.protocol.settings import fill_command
from epochal.protocol.stored_secrets import Argument, JobSecrets, Variable

_Small = Annotated[int, Field(strict=True, ge=0, le=10_000)]


def whole_if_so(gpus: float) -> int | float:
    """Scripts compare a job's GPUs with whole numbers, and print them."""
    return int(gpus) if gpus == int(gpus) else gpus


def _check_gpus(gpus: float) -> int | float:
    if gpus != int(gpus) and not 0.01 <= gpus < 1:
        raise ValueError(f"{gpus} is neither a whole number of GPUs nor a share of one, from 0.01 to 0.99")
    return whole_if_so(gpus)


Gpus = Annotated[
    float,
    Field(strict=True, ge=0, le=10_000, description="On each node: a whole number, or a share of one, such as 0.25."),
    AfterValidator(_check_gpus),
]
Nodes = Annotated[int, Field(strict=True, ge=1, le=limits.NODES, description="How many hosts it runs on at once.")]


def _read_globs(given: object) -> object:
    globs = [given] if isinstance(given, str) else given
    return [] if globs == ["none"] else globs


def _check_glob(glob: str) -> str:
    if glob == "none":
        raise ValueError("none cannot go with globs")
    if glob.startswith(("/", "~")) or ".." in glob.split("/"):
        raise ValueError(f"{glob!r} is outside the job's folder. Write a glob relative to it, such as outputs/*.pt")
    return glob


_Globs = Annotated[
    list[Annotated[Label, AfterValidator(_check_glob)]], Field(max_length=100), BeforeValidator(_read_globs)
]


def check_shares(gpus: float, nodes: int) -> None:
    if nodes > 1 and 0 < gpus < 1:
        raise ValueError("a share of a GPU is for a job on one host. Ask for whole GPUs, or for one node")


class _Program(Settings):
    project: base.ProjectName
    recipe: Label | None = None
    command: Annotated[list[Argument], Field(min_length=1, max_length=10_000)] | None = None
    spellings: Spellings = Field(default_factory=dict)


class JobOptions(Request):
    """What a job is submitted with, and can change later."""

    code: Identifier | None = Field(default=None, description="The id of an uploaded code snapshot.")
    git: Source | None = Field(default=None, description="The version that the snapshot was taken from.")
    env: dict[Variable, Argument] = Field(default_factory=dict)
    secrets: JobSecrets = Field(default_factory=dict)
    environment: Label = Field(
        default="auto",
        description="Its packages: `auto` for those that its code declares, `worker`, or a file in the snapshot.",
    )
    gpus: Gpus = 0
    nodes: Nodes = 1
    queue: Label = "default"
    priority: Annotated[int, Field(strict=True, ge=-1_000_000, le=1_000_000)] = 0
    retries: _Small = 0
    timeout: Annotated[Seconds, Field(gt=0)] | None = Field(default=None, description="Seconds for each attempt.")
    grace: Seconds = Field(default=60, description="Seconds between being told to stop and being killed.")
    preemptible: bool = Field(default=False, description="It saves and yields to a job of higher priority.")
    stall: Annotated[Seconds, Field(gt=0)] | None = Field(
        default=None, description="It is restarted after so many seconds without progress."
    )
    on_nan: OnNan = Field(default="continue", description="What follows a divergence.")
    rollback_set: Config = Field(default_factory=dict, description="The settings that a rollback changes.")
    rollbacks: _Small = Field(default=3, description="How often it may be rolled back.")
    outputs: _Globs | None = Field(
        default=None, description='Which of the files that it writes are kept: globs, or "none". By default all.'
    )
    after: After = Field(default_factory=list)
    inputs: Inputs = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _take_the_flags_name(cls, data: Any) -> Any:
        """Each flag is also a key, and the flag is `--input`."""
        if not isinstance(data, dict) or "input" not in data:
            return data
        if "inputs" in data:
            base.refuse("give either input or inputs, and not both", "input")
        return {"inputs" if key == "input" else key: value for key, value in data.items()}


class SubmitJob(JobOptions, _Program):
    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.recipe is None) == (self.command is None):
            raise ValueError("give either recipe or command, and not both")
        fill_command(self.command or (), self.config)
        check_shares(self.gpus, self.nodes)
        return self


def _without_defaults(schema: dict[str, Any]) -> None:
    for field in schema["properties"].values():
        field.pop("default", None)


class JobChanges(JobOptions):
    """What is left out stays as it is. `env`, `secrets` and `inputs` change key by key."""

    model_config = ConfigDict(json_schema_extra=_without_defaults)

    unset: Annotated[list[Label], Field(max_length=1000)] = Field(
        default_factory=list, description="The variables, secrets and inputs to remove."
    )

    @property
    def asks_for_any(self) -> bool:
        return not self.model_fields_set.isdisjoint(JobChanges.model_fields)


class RerunJob(JobChanges, Settings):
    """What is left out is as in the source. `config`, `policy`, `env`, `secrets` and `inputs` change key by key."""

    spellings: Spellings = Field(default_factory=dict)


class UpdateRun(JobChanges, EditRun):
    """What is left out stays as it is. A job's own settings can change only while it is queued."""


class CodeVersion(Reply):
    snapshot: str | None = Field(description="Its id, for a job that was submitted with code.")
    archive: HashedFileInfo | None
    git: dict[str, Any] | None = Field(description="The `commit`, `branch`, `remote` and `diff` of its checkout.")


def is_slice(uuid: str) -> bool:
    """Of a GPU that MIG has split. NCCL cannot join slices, so only a job of one GPU gets one."""
    return uuid.startswith("MIG-")


def share_left(used: float) -> float:
    """Of one GPU. Rounded, so that ten tenths fit."""
    return max(0.0, round(1 - used, 6))


def free_slots(slots: int, running: Sequence[float], storing: int) -> float:
    """A worker claims while this is above 0. `running` has how much of a slot each job takes.

    As many jobs again may store at once and no more, or short jobs with large outputs would fill the disk.
    """
    return round(slots - sum(running) - max(0, storing - slots), 6)


class RecipeInfo(Request):
    description: str = ""
    config_schema: dict[str, Any]
    several_nodes: bool = False


class Holding(Request):
    run: Identifier
    attempt: base.AttemptNumber
    gpus: list[_Small] = Field(default_factory=list, description="The indexes of the GPUs that it has.")
    share: Annotated[float, Field(gt=0, le=1)] = Field(default=1, description="How much of each it has.")
    waiting: Label | None = Field(default=None, description="Why Slurm has not started it.")
    storing: bool = Field(default=False, description="Its processes have ended, so it takes up no GPU and no slot.")


class RegisterWorker(Request):
    name: Label
    host: Label
    release: Label | None = Field(default=None, description="Of its Epochal. Workers of 0.1.0 give none.")
    queues: Annotated[list[Label], Field(min_length=1, max_length=100)]
    slots: _Small
    splits_slots: bool = Field(default=False, description="A job with a share of a GPU takes that share of a slot.")
    slurm: bool = Field(default=False, description="It hands jobs to Slurm, whatever their number of GPUs.")
    gpus: list[Gpu] = Field(default_factory=list)
    recipes: dict[Label, RecipeInfo] = Field(default_factory=dict)
    holding: list[Holding] = Field(
        default_factory=list, description="Attempts that it still answers for. Its others are queued again."
    )

    @property
    def scheduler(self) -> str | None:
        return "Slurm" if self.slurm else None


class WorkerBeat(Request):
    paused: Label | None = Field(default=None, description="Why it takes no jobs now.")
    occupied: list[_Small] = Field(default_factory=list, description="GPUs that other processes hold.")
    leaving: bool = False
    holding: list[Holding] = Field(default_factory=list, description="If it is leaving, its others are queued again.")
    revision: Count = Field(default=0, description="Grows whenever the rest changes. Older claims stop waiting.")


class DrainWorker(Request):
    drain: bool = True


class WorkerJob(Reply):
    run: str | None = Field(description="Null if it is in a project that the token does not reach.")
    node: int = 0
    gpu_count: int | float
    gpus: list[int] = Field(description="Their indexes, once the worker has reported them. Empty under Slurm.")


class Worker(Reply):
    id: str
    name: str
    host: str
    queues: list[str]
    slots: int
    splits_slots: bool = Field(default=False, description="A job with a share of a GPU takes that share of a slot.")
    scheduler: str | None = Field(default=None, description="What it hands jobs to, unless it runs them itself.")
    gpus: list[dict[str, Any]]
    occupied: list[int]
    recipes: list[str]
    online: bool
    draining: bool
    paused: str | None
    set_aside: str | None = Field(default=None, description="Why it gets no jobs until it is cleared.")
    failed_runs: list[str] = Field(default_factory=list, description="Those that it was set aside for.")
    last_seen: datetime
    running: list[str]
    jobs: list[WorkerJob] = Field(description="What it is running, with the GPUs of each.")
    pending: int = Field(description="How many jobs it has handed to Slurm that are not running.")
    lease_seconds: float
    manageable: bool = Field(default=False, description="Whether the caller may drain or clear it.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def slurm(self) -> bool:
        return self.scheduler == "Slurm"


class WorkerOrders(Worker):
    withdraw: list[tuple[str, int]] = Field(description="The runs and attempts to take back from Slurm.")


class Recipe(Reply):
    name: str
    description: str
    config_schema: dict[str, Any]
    several_nodes: bool = Field(default=False, description="Whether it can train on more than one node.")


class Claim(Request):
    key: Identifier = Field(description="Made by the worker. Claiming with it again gives the same job.")
    free_gpus: _Small = 0
    free_share: Annotated[float, Field(ge=0, le=1)] = Field(default=0, description="The most left of a shared GPU.")
    wait: Annotated[float, Field(ge=0, le=60)] = 0
    revision: Count = Field(default=0, description="Of the state that `free_gpus` comes from, as in a heartbeat.")


class BeginAttempt(Request):
    host: Label
    node: base.NodeRank = 0


class Assignment(Reply):
    run: StartedRun
    job: Job
    node: int = Field(default=0, description="Which of the job's nodes this worker runs. A scheduler runs them all.")
    code: HashedFileInfo | None
    packages: Packages | None = Field(default=None, description="The versions that the job has on record.")
    secrets: dict[str, str]
    token: str = Field(description="Limited to this run, its inputs, and reading its project's checkpoints and files.")


class Claimed(Reply):
    assignment: Assignment | None


class RenewJobToken(Request):
    run: Identifier
    attempt: base.AttemptNumber


class JobToken(Reply):
    token: str = Field(description="With the rights of that attempt's job, for a week at most.")


class JobPage(base.Page[Run]):
    total: int
