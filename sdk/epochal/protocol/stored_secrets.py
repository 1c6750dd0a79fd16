"""Wire models for the secrets that users and projects store, and for those that a job asks for."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from epochal.protocol import limits
from epochal.protocol.base import Reply, Request, Text

Holder = Literal["user", "project"]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=256)]
Argument = Annotated[Text, Field(max_length=100_000)]

_RESERVED = re.compile(
    "(EPOCHAL|LD|DYLD|SLURM|PET|TORCHELASTIC)_.*|PYTHON[A-Z]*|PATH|HOME|PWD|SHELL|USER|TMPDIR|ENV|BASH_ENV|VIRTUAL_ENV"
    "|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|MASTER_(ADDR|PORT)|(LOCAL_|GROUP_|NODE_)?(RANK|WORLD_SIZE)"
)


def check_name(name: str) -> str:
    """The complaint does not repeat a bad name, which may be a value in the wrong place."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,255}", name):
        raise ValueError("a secret is named as a variable is: up to 256 letters, digits and _, with no digit first")
    if _RESERVED.fullmatch(name):
        raise ValueError(f"{name} is the worker's to set, so no stored secret may replace it. Choose another name")
    return name


def _check_value(value: str) -> str:
    if not value.strip():
        raise ValueError("it is empty")
    if len(value.encode()) > limits.SECRET_BYTES:
        raise ValueError(f"a secret has at most {limits.SECRET_BYTES // limits.KIB} KiB")
    return value


def _read_names(given: object) -> object:
    if not isinstance(given, list | tuple):
        return given
    if not all(isinstance(name, str) and "=" not in name for name in given):
        raise ValueError("a list holds only the names of stored secrets")
    return dict.fromkeys(given)


SecretName = Annotated[str, AfterValidator(check_name)]
JobSecrets = Annotated[
    dict[Variable, Argument | None],
    BeforeValidator(_read_names),
    Field(description="Like env, but write-only. Null stands for the caller's stored secret, or else the project's."),
]


class SetSecret(Request):
    value: Annotated[Text, AfterValidator(_check_value)] = Field(repr=False)


class Secret(Reply):
    """Its value is never given back."""

    name: str
    project: str | None = Field(description="Null for the caller's own.")
    updated: datetime
    updated_by: str
