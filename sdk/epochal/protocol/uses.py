"""How a client says that a run has read a checkpoint, or a version of an artifact."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from epochal.protocol import limits
from epochal.protocol.base import AttemptNumber, Identifier, Label, Moment, ProjectName, Request, Step, Text

ItemKind = Literal["checkpoint", "artifact"]
Reading = Literal["use", "load", "download"]


class RecordUse(Request):
    """It describes the item too, because that may be gone by the time that a spool is delivered."""

    attempt: AttemptNumber | None = None
    how: Reading
    kind: ItemKind
    id: Identifier = Field(description="Of the checkpoint, or of the version.")
    project: ProjectName = Field(description="The item's.")
    run: Identifier | None = Field(default=None, description="The run that made it.")
    step: Step | None = None
    artifact: Label | None = None
    version: Annotated[int, Field(strict=True, ge=0, lt=2**53)] | None = None
    ref: Annotated[Text, Field(max_length=2 * limits.LABEL_CHARS)] | None = Field(
        default=None, description="What it was asked for by, such as `@production`."
    )
    time: Moment | None = Field(default=None, description="By default, now.")
    if_known: bool = Field(default=False, description="It came from another address, which may be another server.")

    @model_validator(mode="after")
    def _describes_its_item(self) -> Self:
        if None in ((self.run, self.step) if self.kind == "checkpoint" else (self.artifact, self.version)):
            raise ValueError("a checkpoint needs run and step, and an artifact needs artifact and version")
        return self
