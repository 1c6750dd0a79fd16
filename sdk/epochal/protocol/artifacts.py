"""Wire models for artifacts, which are named folders with numbered versions, and how a version is named."""

import hashlib
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, model_validator
from typing_extensions import Self

from epochal.protocol import limits
from epochal.protocol.base import AttemptNumber, Config, Count, Identifier, Label, Moment, Reply, Request, Text
from epochal.protocol.checkpoints import AliasName
from epochal.protocol.files import ArtifactFileSpec, BlobRef, HashedFileInfo, Sha256

_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_REFERENCE = re.compile(rf"(?:(?P<project>[^/]{{1,128}})/)?(?P<name>{_WORD})(?::@?(?P<selector>{_WORD}))?")


class Reference(NamedTuple):
    project: str | None
    name: str
    selector: str
    """`latest`, `v3` or an alias."""


def parse_reference(text: str) -> Reference:
    if text.isprintable() and (found := _REFERENCE.fullmatch(text)):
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


def digest(files: Iterable[tuple[str, bool, Iterable[str]]]) -> str:
    """Of each file's path, executable bit and blobs, by path. Unlike a whole file's checksum, the blobs are checked."""
    hashed = hashlib.sha256()
    for path, executable, blobs in files:
        hashed.update(f"{path}\t{'x' * executable}\t{' '.join(blobs)}\n".encode())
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
    file_count: Annotated[int, Field(strict=True, ge=1, le=limits.ARTIFACT_FILES)]
    digest: Sha256 | None = Field(default=None, description="If it is the latest version's, no files need follow.")
    run: Identifier | None = Field(default=None, description="The run that logs it. A job's token implies its own.")
    attempt: AttemptNumber | None = Field(default=None, description="Leave it out to write as a side writer.")
    saved: Moment | None = Field(default=None, description="When its files were read, if that was before now.")


class DeclareArtifactFiles(Request):
    start: Annotated[int, Field(strict=True, ge=0, lt=limits.ARTIFACT_FILES)] = Field(
        default=0, description="How many of the version's files come before these."
    )
    files: Annotated[list[ArtifactFileSpec], Field(min_length=1, max_length=limits.FILES_A_PART)] = Field(
        description="In the order of their paths, by code point."
    )

    @model_validator(mode="after")
    def _is_a_part(self) -> Self:
        most = limits.BLOBS_A_PART if len(self.files) > 1 else limits.ARTIFACT_BYTES // limits.BLOB_BYTES
        if sum(len(file.blobs) for file in self.files) > most:
            raise ValueError(f"files: they have more than {most} blobs. Send fewer files, or cut larger blobs")
        return self


class ArtifactFile(HashedFileInfo):
    executable: bool
    blobs: list[BlobRef]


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
    is_new: bool = Field(default=False, description="Whether this key made the version, or found it unchanged.")
    warnings: list[str] = Field(default_factory=list)


class UseArtifact(Request):
    ref: Annotated[str, Field(max_length=2 * limits.LABEL_CHARS)]
    follow: bool = Field(default=False, description="Give what it names now, whatever it gave the run before.")
    attempt: AttemptNumber | None = Field(default=None, description="What this attempt is logging is waited for.")
    logged: Count = Field(default=0, description="How often the attempt is known to have logged this artifact.")


class UsedArtifact(Reply):
    version: ArtifactVersion
    current: Count | None = Field(description="The number of the version that the reference names now.")
