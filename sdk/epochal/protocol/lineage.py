"""Wire models for lineage: what each model was made from, and what has used it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from epochal.protocol.base import Number, Reply, Request
from epochal.protocol.uses import ItemKind

How = Literal["fork", "input", "use", "load", "download"]
QualifiedAlias = Annotated[
    str, Field(pattern=r"^([A-Za-z0-9_][A-Za-z0-9_.-]{0,127}:)?[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")
]
"""A checkpoint's alias is its name alone, and a version's is `ARTIFACT:ALIAS`."""


class LinkedRun(Reply):
    id: str
    project: str | None = Field(description="Null once the project is purged.")
    name: str
    owner: str | None
    color: int | None
    state: Literal["present", "trashed", "purged"]


class Item(Reply):
    """A checkpoint, or a version of an artifact."""

    kind: ItemKind
    id: str
    project: str | None = Field(description="Null once the project is purged.")
    run: LinkedRun | None = Field(description="The run that made it.")
    state: Literal["kept", "pruned", "trashed", "purged"]
    step: int | None = None
    artifact: str | None = None
    version: int | None = None
    type: str | None = None
    aliases: list[str] = Field(default_factory=list)
    metrics: dict[str, Number] = Field(default_factory=dict, description="A checkpoint's scores.")
    size: int | None = None
    created: datetime | None = None


class Use(Reply):
    run: LinkedRun = Field(description="The run that read it.")
    item: Item
    how: How = Field(description="How it first did so.")
    ref: str | None = Field(description="What it was asked for by, such as `@production`.")
    attempt: int | None
    time: datetime


class Users(Reply):
    used_by: list[Use] = Field(description="The newest first. Runs in projects that you may not read are left out.")
    next_cursor: str | None = Field(description="For the rest of `used_by`.")


class RunLineage(Users):
    inputs: list[Use]
    hidden_inputs: int = Field(description="How many more are in projects that you may not read.")
    outputs: list[Item] = Field(description="The versions that it logged, and its checkpoints with an alias or a use.")


class Code(Reply):
    """What the attempt that made an item ran."""

    attempt: int
    snapshot: str | None = Field(description="The id of a job's snapshot.")
    recipe: str | None
    commit: str | None
    has_diff: bool = Field(description="The checkout had uncommitted changes.")
    python: str | None
    packages: int = Field(description="How many the attempt lists.")


class Origin(Reply):
    item: Item
    code: Code | None = Field(description="Null if no run made it. A purged run leaves only its commit.")
    inputs: list[Use] = Field(description="What its run had read by the time that it made it.")
    hidden_inputs: int


class ItemLineage(Users):
    made_from: list[Origin] = Field(description="The item itself, then its inputs, then theirs. Each comes once.")
    complete: bool = Field(description="False if the list was cut. Ask about its last inputs for the rest.")


class Model(Reply):
    alias: str = Field(description="`ARTIFACT:ALIAS` for a version.")
    item: Item | None = Field(description="Null once the alias is removed.")
    protected: bool
    user: str = Field(description="Who last moved it.")
    moved: datetime


class SetVersionAlias(Request):
    version: Annotated[int, Field(strict=True, ge=0, lt=2**53)]
