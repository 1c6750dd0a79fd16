"""Makes the request that submits or changes a job from a call's keywords."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from epochal import _config, _git, _globs
from epochal._client import code as snapshots
from epochal._errors import checking_arguments
from epochal._transport import Transport
from epochal.protocol.jobs import JobOptions

_Request = TypeVar("_Request", bound=JobOptions)
_NULL_IS_A_VALUE = ("timeout", "stall", "outputs")


def build(model: type[_Request], keywords: Mapping[str, Any]) -> _Request:
    fields = {key: _config.unwrapped(value) for key, value in keywords.items()}
    fields = {key: value for key, value in fields.items() if value is not None or key in _NULL_IS_A_VALUE}
    if isinstance(config := keywords.get("config"), _config.Typed):
        fields["spellings"] = config.spellings
    if config is not None:
        fields["config"] = _config.to_json(config)
    if "rollback_set" in fields:
        fields["rollback_set"] = _config.to_json(keywords["rollback_set"])
    if isinstance(fields.get("command"), list | tuple):
        fields["command"] = list(map(_path_as_text, fields["command"]))
    if "environment" in fields:
        fields["environment"] = _path_as_text(fields["environment"])
    if "after" in fields:
        runs = fields["after"] if isinstance(fields["after"], list | tuple) else [fields["after"]]
        fields["after"] = [getattr(run, "id", run) for run in runs]
    with checking_arguments():
        return model.model_validate(fields)


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def complete(transport: Transport, request: JobOptions, project: str, code: str | os.PathLike[str] | None) -> None:
    """Upload a snapshot of the folder `code`, and name it in the request."""
    _globs.matcher(request.outputs)  # A bad glob should show now, not when the job ends.
    if code is not None:
        request.code = snapshots.upload(transport, project, Path(code))
        request.git = _git.source(Path(code))
