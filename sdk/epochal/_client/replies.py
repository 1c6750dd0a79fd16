"""The keys of the dicts that the handles give. Times are ISO 8601 text, and a later release may add keys."""

from typing import Any, Literal, TypedDict

from epochal.protocol.policy import Mode
from epochal.protocol.runs import Outcome, Status
from epochal.protocol.stored_secrets import Holder
from epochal.protocol.sweeps import Method, SweepStatus, TrialStatus
from epochal.protocol.usage import Grouping


class MetricSummary(TypedDict):
    """One series in `RunHandle.summary`. `last` is the value at the highest step."""

    last: float
    min: float
    max: float
    count: int
    last_step: int


class RunDetails(TypedDict):
    """A run, as `GET /runs/{id}` gives it."""

    id: str
    project: str
    name: str
    color: int
    owner: str
    status: Status
    attempt: int
    config: dict[str, Any]
    tags: list[str]
    group: str | None
    notes: str
    policy: dict[str, Any] | None
    summary: dict[str, dict[str, float | str]]
    results: dict[str, Any]
    definitions: dict[str, dict[str, Any]]
    created: str
    ended: str | None
    duration: float
    cause: str | None
    exit_code: int | None
    error: str | None
    host: str | None
    commit: str | None
    dropped: int
    warnings: list[str]
    cancel_requested: bool
    waiting: str | None
    job: dict[str, Any] | None
    forked_from: dict[str, Any] | None
    inputs: list[dict[str, Any]]


class RunStacks(TypedDict):
    """Where a run's processes are, as `GET /runs/{id}/stacks` gives it."""

    stacks: list[dict[str, Any]]
    differs: list[int]
    where: str | None
    request: int
    missing: list[int]


class AttemptDetails(TypedDict):
    """One start of a run. `environment` has its command line, code version and packages."""

    number: int
    state: Literal["pending", "running", "expired", "ended"]
    started: str
    ended: str | None
    duration: float
    outcome: Outcome | None
    cause: str | None
    exit_code: int | None
    error: str | None
    host: str | None
    worker: str | None
    nodes: list[dict[str, Any]]
    code: str | None
    restored_step: int | None
    dropped: int
    environment: dict[str, Any] | None
    packages: dict[str, Any] | None


class CheckpointFile(TypedDict):
    """One file of a checkpoint. `weights` says whether a download of the weights alone includes it."""

    path: str
    size: int
    sha256: str | None
    weights: bool


class RunFile(TypedDict):
    """A job's output or a logged file. `link` is where it points, if it is a symbolic link."""

    path: str
    size: int
    sha256: str
    kind: Literal["output", "logged"]
    modified: str
    executable: bool
    link: str | None
    attempt: int | None
    node: int
    outdated: bool


class Comparison(TypedDict):
    """What differs between runs, by key and then by run's id. A run that lacks a key is left out of it.

    `files` has the SHA-256 of files in the jobs' code. `metrics` has every series, whether or not it differs.
    """

    runs: list[dict[str, str]]
    config: dict[str, dict[str, Any]]
    code: dict[str, dict[str, Any]]
    files: dict[str, dict[str, str]]
    packages: dict[str, dict[str, str]]
    resources: dict[str, dict[str, Any]]
    inputs: dict[str, dict[str, str]]
    metrics: dict[str, dict[str, MetricSummary]]


class TrialDetails(TypedDict):
    """One trial of a sweep. `reason` says why it waits, was stopped, failed or has no score."""

    number: int
    run: str | None
    name: str
    color: int | None
    status: TrialStatus
    parameters: dict[str, Any]
    score: float | None
    reason: str | None


class SweepDetails(TypedDict):
    """A sweep, as `GET /sweeps/{id}` gives it."""

    id: str
    project: str
    name: str
    owner: str
    status: SweepStatus
    cancel_requested: bool
    metric: str
    mode: Mode
    method: Method
    total: int
    counts: dict[TrialStatus, int]
    score: float | None
    created: str
    ended: str | None
    recipe: str | None
    command: list[str] | None
    config: dict[str, Any]
    secrets: list[str]
    stored_secrets: dict[str, Holder]
    parameters: dict[str, dict[str, list[Any]]]
    parallel: int
    seed: int
    halving: dict[str, int] | None
    filter: str
    best: dict[str, Any] | None
    warnings: list[str]
    trials: list[TrialDetails]


class SecretDetails(TypedDict):
    """A stored secret, without its value. `project` is None for your own."""

    name: str
    project: str | None
    updated: str
    updated_by: str


class TimelineDetails(TypedDict):
    """Where a run's time went. The `parts` are seconds, and add up to `seconds`. `entries` are its events in words."""

    started: str
    ended: str | None
    seconds: float
    goodput: float | None
    parts: dict[str, float]
    spans: list[dict[str, Any]]
    entries: list[dict[str, Any]]


class UsageDetails(TypedDict):
    """Each of the `items`, and the `total`, has `name`, `gpu_hours`, `gpu_parts`, `hours`, `parts` and `goodput`."""

    since: str | None
    until: str
    by: Grouping
    items: list[dict[str, Any]]
    total: dict[str, Any]


class RunLineage(TypedDict):
    """Each of `inputs` and `used_by` has a `run`, the `item` that it read, `how`, `ref`, `attempt` and `time`."""

    inputs: list[dict[str, Any]]
    hidden_inputs: int
    outputs: list[dict[str, Any]]
    used_by: list[dict[str, Any]]


class ItemLineage(TypedDict):
    """Each of `made_from` has an `item`, its `code`, `inputs` and `hidden_inputs`. The first is the item itself."""

    made_from: list[dict[str, Any]]
    complete: bool
    used_by: list[dict[str, Any]]


class ModelDetails(TypedDict):
    """An alias, and the checkpoint or version that it names. `item` is None once the alias is removed."""

    alias: str
    item: dict[str, Any] | None
    protected: bool
    user: str
    moved: str


class MemberDetails(TypedDict):
    """Someone's role in a project. With `everywhere`, they have it in every project."""

    user: str
    display_name: str | None
    role: str
    everywhere: bool
    disabled: bool


class UserDetails(TypedDict):
    """An account. `projects` has its role in each, and `disabled` is a time or None."""

    name: str
    is_person: bool
    display_name: str | None
    email: str | None
    issuer: str | None
    is_admin: bool
    everywhere: str | None
    runs_workers: bool
    projects: dict[str, str]
    created: str
    last_active: str | None
    disabled: str | None


class AliasMove(TypedDict):
    """Who pointed an alias where, and when. `item` is None for a removal."""

    name: str
    item: str | None
    checkpoint: str | None
    run: str | None
    run_name: str | None
    step: int | None
    version: int | None
    user: str
    time: str
