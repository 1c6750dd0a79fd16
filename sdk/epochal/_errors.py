"""The exception tree."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from epochal.protocol.base import describe_errors


class EpochalError(Exception):
    """The base of every exception that Epochal raises."""


class UsageError(EpochalError, ValueError):
    """A bad argument or setting, or a call at the wrong time."""


class UnreachableError(EpochalError, ConnectionError):
    """The server did not answer, or answered that it cannot serve now. `log` and `save` never raise it."""

    retry_after = 0.0
    """The seconds for which it asked to be left alone."""


class WaitTimeoutError(EpochalError, TimeoutError):
    """A run had not ended when `wait` ran out of time."""


class CheckpointError(EpochalError):
    """A checkpoint could not be saved, downloaded or loaded."""


class DamagedError(CheckpointError):
    """The bytes of a checkpoint or a file are not the ones that were saved."""


class MissingPartError(CheckpointError):
    """The checkpoint lacks a part that the state names."""


class PartlyLoadedError(EpochalError):
    """Damage or an outage ended a load halfway, and the state must not be trained on. It is no `CheckpointError`."""


class RankError(EpochalError):
    """The ranks can no longer act together: one has died, has not come, or is in another call."""


class MissingLibraryError(EpochalError, ImportError):
    """An integration was imported without the library that it is for."""


class SpoolError(EpochalError):
    """The spool cannot be made or read, or `finish` finds that records were lost."""


class ApiError(EpochalError):
    """The server refused a request.

    Attributes:
        status: The HTTP status.
        code: The error code, which a program can rely on.
        field: The argument at fault, if there is one.
    """

    def __init__(self, message: str, status: int = 0, code: str = "", field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.field = field


class AuthError(ApiError):
    """The token is missing, wrong, or not allowed to do this (401 or 403)."""


class NotFoundError(ApiError):
    """There is no such run, project, series or checkpoint (404)."""


class ConflictError(ApiError):
    """The request does not fit the state of the run (409)."""


@contextmanager
def checking_arguments() -> Iterator[None]:
    """Turn a wire model's complaints into a `UsageError`."""
    try:
        yield
    except ValidationError as error:
        raise UsageError(describe_errors(error.errors())) from None
