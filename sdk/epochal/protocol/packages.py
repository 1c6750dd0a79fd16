"""The versions that a job's declarations were resolved to."""

from typing import Annotated

from pydantic import Field

from epochal.protocol.base import Label, Reply, Request

_Requirement = Annotated[str, Field(max_length=2000, pattern=r"^[A-Za-z0-9][\w.-]*(==[\w.+!-]+| @ git\+[!-~]+)$")]


class RecordPackages(Request):
    source: Label = Field(description="The files that declare them.")
    digest: Label = Field(description="Of the declarations. A record with another digest replaces the job's.")
    python: Label
    built: bool = Field(description="False if the worker's Python satisfied the declarations.")
    requirements: Annotated[list[_Requirement], Field(max_length=5000)] = Field(
        description="Each is `NAME==VERSION` or `NAME @ git+URL@COMMIT`."
    )


class Packages(Reply):
    source: str
    digest: str
    python: str
    built: bool
    requirements: list[str]
