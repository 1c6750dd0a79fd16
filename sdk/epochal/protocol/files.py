"""Wire models for files, which are lists of content-addressed blobs: a job's outputs, and the media that runs log."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator
from typing_extensions import Self

from epochal.protocol import base, limits
from epochal.protocol.base import AttemptNumber, Count, Identifier, Label, Moment, Reply, Request, Step, Text

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
MediaKind = Literal["text", "image", "file", "video", "audio", "table"]
IMAGE_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}
SHOWN_TYPES = {
    "image": IMAGE_TYPES,
    "video": {".mp4": "video/mp4", ".webm": "video/webm", ".gif": "image/gif", ".webp": "image/webp"},
    "audio": {
        ".wav": "audio/wav",
        ".mp3": "audio/mpeg",
        ".ogg": "audio/ogg",
        ".flac": "audio/flac",
        ".m4a": "audio/mp4",
    },
}
"""What the files of each kind are served as, by suffix. A browser runs none of these types."""


def check_path(path: str) -> str:
    """Accept only a path that stays inside its folder, on every system."""
    base.check_text(path)
    parts = path.split("/")
    if "\\" in path or re.match(r"[A-Za-z]:", path) or any(part in ("", ".", "..") for part in parts):
        raise ValueError(
            f"the path {path[:200]!r} could leave its folder. Use a relative path with '/' and no '.' or '..' parts"
        )
    if len(path) > 1024 or any(len(part.encode()) > 255 for part in parts):
        raise ValueError("a path has at most 1024 characters, and each part of it at most 255 bytes")
    return path


class BlobRef(Request):
    sha256: Sha256
    size: Annotated[int, Field(strict=True, ge=1, le=limits.BLOB_BYTES)]


class FileSpec(Request):
    path: Annotated[str, AfterValidator(check_path)]
    size: Count
    sha256: Sha256 | None = Field(default=None, description="Of the whole file. The commit can give it instead.")
    blobs: list[BlobRef] = Field(description="The file's bytes in order, cut anywhere into pieces of up to 16 MiB.")
    weights: bool = Field(default=False, description="Whether a weights-only download includes it.")

    @model_validator(mode="after")
    def _blobs_add_up(self) -> Self:
        if self.blobs:
            self.check_size()
        if len(self.blobs) == 1 and self.sha256 not in (None, self.blobs[0].sha256):
            raise ValueError("a file of one blob must have that blob's sha256")
        return self

    def check_size(self) -> None:
        if (total := sum(blob.size for blob in self.blobs)) != self.size:
            raise ValueError(f"size is {self.size}, but the blobs add up to {total}")


class HashedFileSpec(FileSpec):
    """Any file but a checkpoint's comes with its checksum and all its blobs."""

    sha256: Sha256

    @model_validator(mode="after")
    def _has_blobs(self) -> Self:
        self.check_size()
        return self


class ArtifactFileSpec(HashedFileSpec):
    executable: bool = False


class Span(Request):
    """Blobs that follow each other in a file."""

    path: Annotated[str, AfterValidator(check_path)]
    offset: Count
    blobs: list[BlobRef]


def _check_fileset(files: list[FileSpec]) -> list[FileSpec]:
    paths: set[str] = set()
    for file in files:
        if file.path in paths:
            raise ValueError(f"the path {file.path!r} is listed twice")
        paths.add(file.path)
    for path in paths:
        parent = path
        while parent := parent.rpartition("/")[0]:
            if parent in paths:
                raise ValueError(f"{parent!r} is both a file and a folder")
    if sum(file.size for file in files) > limits.CHECKPOINT_BYTES:
        raise ValueError("a checkpoint is at most 1 TiB")
    return files


Files = Annotated[list[FileSpec], Field(max_length=limits.CHECKPOINT_FILES), AfterValidator(_check_fileset)]


class FileInfo(Reply):
    path: str
    size: int
    sha256: str | None = Field(default=None, description="Null if no host saw the whole file. Its blobs each have one.")
    weights: bool = False


class HashedFileInfo(FileInfo):
    sha256: str


class Blobs(Request):
    blobs: Annotated[list[Sha256], Field(min_length=1, max_length=limits.BLOBS_A_BATCH)]


class StoreAccess(Reply):
    probe: str | None = Field(
        description="A client that gets S3's `NoSuchKey` from this address can reach the store. Null: do not try."
    )


class Link(Reply):
    """One request that the store will accept. Send it these headers, and never the token."""

    key: str
    url: str
    headers: dict[str, str]


class Links(Reply):
    links: list[Link] = Field(description="One for each blob, in order. With none, go through the server.")
    seconds: float = Field(description="How long they can be relied on. After that, ask again.")


class ConfirmUploads(Request):
    keys: Annotated[list[Label], Field(max_length=limits.BLOBS_A_BATCH)] = Field(description="Of the links used.")


class ConfirmedUploads(Reply):
    stored: list[str] = Field(description="The SHA-256 of each blob that has arrived. Send the others again.")


class Declared(Reply):
    id: str
    missing: list[str] = Field(description="The SHA-256 of each blob that still has to be uploaded.")


class OutputSpec(HashedFileSpec):
    modified: Moment
    executable: bool = False
    link: Annotated[Text, Field(min_length=1, max_length=4096)] | None = Field(
        default=None, description="Where it points, if it is a symbolic link. A link has no bytes."
    )


def node_folder(node: int) -> str:
    """What stands before the paths of a node's outputs."""
    return f"node-{node}/" if node else ""


class DeclareOutputs(Request):
    attempt: AttemptNumber
    node: base.NodeRank = Field(default=0, description="Whose folder it is. Past 0, it is listed under `node-K/`.")
    files: Annotated[list[OutputSpec], Field(min_length=1, max_length=limits.OUTPUTS_A_PART)]


class CommitOutputs(Request):
    attempt: AttemptNumber
    node: base.NodeRank = Field(default=0, description="The other nodes' outputs stay as they are.")
    parts: Annotated[list[Identifier], Field(max_length=limits.OUTPUT_FILES)] = Field(
        description="The ids of the declarations that together make up the folder."
    )


class LeaveOutputs(Request):
    attempt: AttemptNumber
    node: base.NodeRank = 0
    message: Annotated[Text, Field(max_length=8192)] = Field(description="Why, and where they are.")


class RunFile(Reply):
    path: str
    size: int
    sha256: str
    kind: Literal["output", "logged"]
    modified: datetime
    executable: bool = False
    link: str | None = Field(default=None, description="Where it points, if it is a symbolic link.")
    attempt: int | None = Field(default=None, description="The first attempt that stored it so, if it is an output.")
    node: int = 0
    outdated: bool = Field(default=False, description="Another node had the same model file, and replaced it.")

    @property
    def own_path(self) -> str:
        """In the folder of the job that wrote it."""
        return self.path.removeprefix(node_folder(self.node))


class MediaFileSpec(HashedFileSpec):
    caption: Label | None = None


class DeclareMedia(Request):
    attempt: AttemptNumber | None = Field(default=None, description="Leave it out to write as a side writer.")
    key: Identifier = Field(description="Made by the client. Declaring a key again names the blobs still missing.")
    name: base.MetricName
    kind: MediaKind
    step: Step | None = Field(default=None, description="By default, the one after the name's highest.")
    caption: Label | None = Field(default=None, description="Of `file`.")
    replaces: bool = Field(
        default=False, description="For an attempt: its commit deletes the name's earlier items that said so too."
    )
    file: HashedFileSpec
    further_files: Annotated[list[MediaFileSpec], Field(max_length=limits.MEDIA_FILES - 1)] = Field(
        default_factory=list, description="The rest of a list of images, videos or sounds, or a table's images."
    )

    @model_validator(mode="after")
    def _files_fit_together(self) -> Self:
        if self.further_files:
            _check_fileset([self.file, *self.further_files])
        return self


class CommitMedia(Request):
    attempt: AttemptNumber | None = None


class MediaFileInfo(HashedFileInfo):
    caption: str | None = None


class Media(Reply):
    id: str
    run: str
    name: str
    kind: str
    step: int
    attempt: int = Field(description="Who logged it: 0 is a fork's source, -1 a side writer.")
    caption: str | None
    created: datetime
    file: HashedFileInfo
    further_files: list[MediaFileInfo] = Field(default_factory=list, description="A table's images are not listed.")


class MediaName(Reply):
    name: str
    kind: str
    count: int
    last_step: int
    revision: int = Field(default=0, description="With `count`, it changes whenever the name's items do.")


class MediaSteps(Reply):
    steps: list[int] = Field(description="Ascending, each once.")
