"""Wire models for checkpoints, aliases and the results of a policy."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from epochal.protocol import base, limits
from epochal.protocol.base import AttemptNumber, Count, Identifier, Label, Moment, Number, Reply, Request
from epochal.protocol.files import Declared, FileInfo, Files, Sha256, Span
from epochal.protocol.policy import EffectivePolicy

Kind = Literal["state", "files"]
AliasName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")]
Stage = Annotated[int, Field(strict=True, ge=0, lt=2**31)]
Metrics = Annotated[dict[base.MetricName, Number], Field(max_length=10_000)]


class DeclareCheckpoint(Request):
    attempt: AttemptNumber
    key: Identifier = Field(description="Made by the client. Declaring a key again names the blobs still missing.")
    step: base.Step
    kind: Kind = Field(default="files", description="`state` is the SDK's own layout, which `restore` loads.")
    metrics: Metrics = Field(default_factory=dict)
    files: Files = Field(default_factory=list)
    blobs_follow: bool = Field(default=False, description="Files with no blobs get theirs from further requests.")
    stage: Stage = Field(default=0, description="Which of a script's trainings, such as a fold, it belongs to.")
    export: bool | None = Field(
        default=None, description="Whether it is a model to use, not a state to resume. By default its files tell."
    )
    interim: bool = Field(default=False, description="Unless it gets a score, the next checkpoint replaces it.")
    parts: Annotated[list[Label], Field(max_length=limits.CHECKPOINT_FILES)] = Field(
        default_factory=list, description="The names of a state's parts."
    )
    tensors: Count = Field(default=0, description="How many tensors of its weights the client has checked for NaN.")
    nan_tensors: Annotated[list[Label], Field(max_length=limits.NAN_TENSORS)] = Field(
        default_factory=list, description="Those that hold NaN, by names that stay the same between saves."
    )
    dropped: Label | None = Field(default=None, description="Why the client gave it up. Only a record is kept.")
    saved: Moment | None = Field(
        default=None, description="When it was taken. Its metrics get that time. By default, now."
    )

    @model_validator(mode="after")
    def _has_files(self) -> Self:
        if not self.files and not self.dropped:
            raise ValueError("files: a checkpoint needs at least one file")
        for file in () if self.blobs_follow else self.files:
            file.check_size()
        return self


class DeclareBlobs(Request):
    attempt: AttemptNumber
    spans: list[Span]

    @model_validator(mode="after")
    def _is_a_part(self) -> Self:
        if sum(len(span.blobs) for span in self.spans) > limits.BLOBS_A_PART or not all(s.blobs for s in self.spans):
            raise ValueError(f"spans: each needs a blob, and together they have at most {limits.BLOBS_A_PART}")
        return self


class DeclaredCheckpoint(Declared):
    state: str = Field(description="`pending` until it is committed, then `kept` or `pruned`.")


class CommitCheckpoint(Request):
    attempt: AttemptNumber
    sha256: Annotated[dict[str, Sha256], Field(max_length=limits.CHECKPOINT_FILES)] = Field(
        default_factory=dict, description="By path, the checksums of whole files that were declared without one."
    )


class Checkpoint(Reply):
    id: str
    run: str
    project: str
    attempt: int
    step: int
    kind: str
    stage: int = 0
    export: bool = Field(default=False, description="It is a model to use, and displaces no state to resume from.")
    diverged: bool = Field(default=False, description="Its weights have turned to NaN.")
    ends_stage: bool = Field(default=False, description="Among restore points: a later stage has begun.")
    state: str
    metrics: dict[str, Number]
    kept_by: list[str]
    pinned: bool
    aliases: list[str]
    superseded: bool
    size: int
    files: list[FileInfo]
    created: datetime
    pruned_at: datetime | None
    pruned_why: str | None
    restorable_until: datetime | None = Field(default=None, description="Until then, pinning it brings it back.")


class Committed(Reply):
    checkpoint: Checkpoint
    policy: EffectivePolicy | None = None
    warnings: list[str]


class SetScores(Request):
    metrics: Metrics


class RestorePoints(Reply):
    """What a resuming script should try to load, in order."""

    items: list[Checkpoint]
    parts: list[str] | None = Field(description="For a fork's source checkpoint, the only parts to load.")
    diverged: list[int] = Field(default_factory=list, description="The steps of those left out for their NaN weights.")


class Rewind(Request):
    checkpoint: Identifier | None = Field(description="The id or key of what was restored. Null: there was nothing.")
    key: Identifier | None = Field(
        default=None, description="Made by the client. With one, the attempt can also undo records of its own."
    )
    time: Moment | None = Field(default=None, description="When it was restored. By default, now.")


class PolicyResult(Reply):
    dry_run: bool
    policy: EffectivePolicy | None
    kept: list[Checkpoint]
    pruned: list[Checkpoint]
    warnings: list[str]


class PolicyLayers(Reply):
    inherited: dict[str, Any] = Field(description="The keys that the project, the script and the job set, merged.")
    own: dict[str, Any] = Field(description="The run's own layer, which a PUT replaces.")


class CheckpointStorage(Reply):
    kept: int
    logical_bytes: int = Field(description="The sizes of the kept checkpoints, added up.")
    stored_bytes: int = Field(description="Their distinct blobs, some of which other runs may share.")
    pruned: int


class SetAlias(Request):
    checkpoint: Identifier


class Alias(Reply):
    name: str
    checkpoint: Checkpoint
    protected: bool = Field(default=False, description="Only an admin may move or remove it.")


class AliasMove(Reply):
    name: str
    checkpoint: str | None = Field(description="Null when the alias was removed, and for an artifact's alias.")
    run: str | None
    step: int | None
    version: int | None = Field(default=None, description="For an artifact's alias. Null when it was removed.")
    run_name: str | None = Field(default=None, description="Null once the run is purged.")
    item: str | None = Field(default=None, description="The id of the checkpoint or of the version.")
    user: str
    time: datetime


class Fate(Reply):
    pruned: bool
