"""Wire models for the text, images and files that runs log."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from epochal.protocol.base import AttemptNumber, Identifier, Label, MetricName, Reply, Request, Step
from epochal.protocol.files import FileInfo, FileSpec

MediaKind = Literal["text", "image", "file"]
IMAGE_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}


class DeclareMedia(Request):
    attempt: AttemptNumber | None = Field(default=None, description="Leave it out to write as a side writer.")
    key: Identifier = Field(description="Made by the client. Declaring a key again names the blobs still missing.")
    name: MetricName
    kind: MediaKind
    step: Step | None = Field(default=None, description="By default, the one after the name's highest.")
    caption: Label | None = None
    file: FileSpec


class CommitMedia(Request):
    attempt: AttemptNumber | None = None


class Media(Reply):
    id: str
    run: str
    name: str
    kind: str
    step: int
    attempt: int = Field(description="Who logged it: 0 is a fork's source, -1 a side writer.")
    caption: str | None
    created: datetime
    file: FileInfo


class MediaName(Reply):
    name: str
    kind: str
    count: int
    last_step: int
