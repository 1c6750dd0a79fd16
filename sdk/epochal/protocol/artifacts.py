"""Wire models for artifacts, which are named folders with numbered versions, and how a version is named."""

import hashlib
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, model_validator
from typing_extensions import Self

from epochal.protocol import limits
from epochal.protocol.base import AttemptNumber, Config, Count, Identifier, Label, Reply, Request, Text
from epochal.protocol.checkpoints import AliasName
from epochal.protocol.files import FileSpec, Sha256, Span

_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_REFERENCE = re.compile(rf"(?:(?P<project>[^/\x00-\x1f]{{1,128}})/)?(?P<name>{_WORD})(?::@?(?P<selector>{_WORD}))?")


class Reference(NamedTuple):
    project: str | None
    name: str
    selector: str
    """`latest`, `v3` or an alias."""


def parse_reference(text: str) -> Reference:
    if found := _REFERENCE.fullmatch(text):
        return Reference(found["project"], found["name"], found["selector"] or "latest")
    raise ValueError(f"{text[:100]!r} names no artifact. Write NAME, NAME:v3 or NAME:ALIAS, with PROJECT/ before it")


def number_of(selector: str) -> int | None:
    return int(selector[1:]) if re.fullmatch(r"v[0-9]{1,15}", selector) else None


def check_name(name: str) -> str:
    if not re.fullmatch(_WORD, name):
        raise ValueError(
            f"{name[:200]!r} cannot name an artifact. Use up to 128 letters, digits, '_', '-' and '.', and begin with"
            " none of the last two"
        )
    return name


def check_alias(alias: str) -> str:
    if alias == "latest" or number_of(alias) is not None:
        raise ValueError(f"{alias!r} cannot be an alias, since it names a version by itself")
    return alias


def digest(files: Iterable[tuple[str, str]]) -> str:
    """Of each file's path and SHA-256, in the order of their paths. The same folder always has the same."""
    hashed = hashlib.sha256()
    for path, sha256 in files:
        hashed.update(f"{sha256}  {path}\n".encode())
    return hashed.hexdigest()


ArtifactName = Annotated[str, AfterValidator(check_name)]
VersionAlias = Annotated[AliasName, AfterValidator(check_alias)]


class ArtifactDetails(Request):
    name: ArtifactName
    type: Label | None = Field(default=None, description="Such as `dataset` or `model`. It is the whole artifact's.")
    description: Annotated[Text, Field(max_length=limits.ERROR_CHARS)] | None = None
    metadata: Config = Field(default_factory=dict)
    aliases: Annotated[list[VersionAlias], Field(max_length=100)] = Field(default_factory=list)


class DeclareArtifact(ArtifactDetails):
    key: Identifier = Field(description="Made by the client. A key that is committed gives the same version again.")
    digest: Sha256 = Field(description="Of a line `SHA256  PATH` for each file, in the order of their paths.")
    run: Identifier | None = Field(default=None, description="The run that logs it.")
    attempt: AttemptNumber | None = None


class DeclareArtifactFiles(Request):
    """The next files, in the order of their paths. One with too many blobs lists none, and gets them as spans."""

    start: Annotated[int, Field(strict=True, ge=0, lt=limits.ARTIFACT_FILES)] = Field(
        default=0, description="How many files come before these."
    )
    files: Annotated[list[FileSpec], Field(max_length=limits.FILES_A_PART)] = Field(default_factory=list)
    spans: list[Span] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_a_part(self) -> Self:
        if any(file.sha256 is None for file in self.files) or not all(span.blobs for span in self.spans):
            raise ValueError("each file needs its sha256, and each span a blob")
        lists = [*(file.blobs for file in self.files), *(span.blobs for span in self.spans)]
        if sum(map(len, lists)) > limits.BLOBS_A_PART:
            raise ValueError(f"a request lists at most {limits.BLOBS_A_PART} blobs")
        return self


class ArtifactVersion(Reply):
    id: str
    project: str
    name: str
    version: int = Field(description="Counted from 0, and written `v0`. A number is never used again.")
    type: str | None
    description: str | None
    metadata: dict[str, Any]
    aliases: list[str]
    latest: bool
    digest: str
    size: int
    file_count: int
    run: str | None = Field(description="The run that made it, which may have been purged since.")
    user: str
    created: datetime
    deleted: datetime | None = Field(default=None, description="When it went to the trash.")


class Artifact(Reply):
    project: str
    name: str
    type: str | None
    versions: int = Field(description="How many there are outside the trash.")
    latest: ArtifactVersion


class DeclaredArtifact(Reply):
    id: str
    version: ArtifactVersion | None = Field(description="If this is set, there is nothing more to send.")


class UseArtifact(Request):
    ref: Annotated[str, Field(max_length=2 * limits.LABEL_CHARS)]
    follow: bool = Field(default=False, description="Give what it names now, whatever it gave the run before.")


class UsedArtifact(Reply):
    version: ArtifactVersion
    current: Count | None = Field(description="The number of the version that the reference names now.")
