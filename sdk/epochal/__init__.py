"""Track PyTorch runs, keep the checkpoints worth keeping, and run jobs on your GPU hosts."""

import contextlib as _contextlib
import gc as _gc
import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing

from epochal.protocol import RELEASE as _RELEASE

if _typing.TYPE_CHECKING:
    from epochal._artifacts.artifact import Artifact, ArtifactFile
    from epochal._artifacts.inputs import InputArtifact
    from epochal._artifacts.logged import LoggedArtifact
    from epochal._client.checkpoint import Checkpoint
    from epochal._client.client import Client
    from epochal._client.files import Media
    from epochal._client.histograms import Histogram
    from epochal._client.inputs import Input
    from epochal._client.replies import (
        AliasMove,
        AttemptDetails,
        CheckpointFile,
        Comparison,
        ItemLineage,
        MemberDetails,
        MetricSummary,
        ModelDetails,
        RunDetails,
        RunFile,
        RunLineage,
        RunStacks,
        SecretDetails,
        SweepDetails,
        TimelineDetails,
        TrialDetails,
        UsageDetails,
        UserDetails,
    )
    from epochal._client.run_handle import RunHandle
    from epochal._client.series import Scalars
    from epochal._client.sweep_handle import SweepHandle
    from epochal._client.tables import Table, TableFile
    from epochal._errors import (
        ApiError,
        AuthError,
        CheckpointError,
        ConflictError,
        DamagedError,
        EpochalError,
        MissingLibraryError,
        MissingPartError,
        NotFoundError,
        PartlyLoadedError,
        RankError,
        SpoolError,
        UnreachableError,
        UsageError,
        WaitTimeoutError,
    )
    from epochal._histograms.watching import Watch
    from epochal._overriding import without_secrets
    from epochal._policy import BestRule, Policy
    from epochal._settings import Settings
    from epochal._state.modules import trainable
    from epochal._state.per_rank import per_rank
    from epochal._state.settings import OptimizerSettings
    from epochal._tracking.clips import Audio, Video
    from epochal._tracking.images import Image
    from epochal._tracking.run import Run
    from epochal._tracking.start import attach, init
    from epochal._tracking.writer import Writer
    from epochal.protocol.runs import RunEvent

__version__ = _RELEASE

__all__ = [
    "AliasMove",
    "ApiError",
    "Artifact",
    "ArtifactFile",
    "AttemptDetails",
    "Audio",
    "AuthError",
    "BestRule",
    "Checkpoint",
    "CheckpointError",
    "CheckpointFile",
    "Client",
    "Comparison",
    "ConflictError",
    "DamagedError",
    "EpochalError",
    "Histogram",
    "Image",
    "Input",
    "InputArtifact",
    "ItemLineage",
    "LoggedArtifact",
    "Media",
    "MemberDetails",
    "MetricSummary",
    "MissingLibraryError",
    "MissingPartError",
    "ModelDetails",
    "NotFoundError",
    "OptimizerSettings",
    "PartlyLoadedError",
    "Policy",
    "RankError",
    "Run",
    "RunDetails",
    "RunEvent",
    "RunFile",
    "RunHandle",
    "RunLineage",
    "RunStacks",
    "Scalars",
    "SecretDetails",
    "Settings",
    "SpoolError",
    "SweepDetails",
    "SweepHandle",
    "Table",
    "TableFile",
    "TimelineDetails",
    "TrialDetails",
    "UnreachableError",
    "UsageDetails",
    "UsageError",
    "UserDetails",
    "Video",
    "WaitTimeoutError",
    "Watch",
    "Writer",
    "__version__",
    "attach",
    "init",
    "per_rank",
    "trainable",
    "without_secrets",
]

# Names load on first use, because the server imports `epochal.protocol` and should not carry the rest in its memory.
_HOMES = {
    "_artifacts.artifact": "Artifact ArtifactFile",
    "_artifacts.inputs": "InputArtifact",
    "_artifacts.logged": "LoggedArtifact",
    "_client.checkpoint": "Checkpoint",
    "_client.client": "Client",
    "_client.files": "Media",
    "_client.histograms": "Histogram",
    "_client.inputs": "Input",
    "_client.replies": (
        "AttemptDetails CheckpointFile Comparison MetricSummary RunDetails RunFile SweepDetails TrialDetails"
        " RunStacks TimelineDetails UsageDetails AliasMove ItemLineage ModelDetails RunLineage"
        " MemberDetails UserDetails SecretDetails"
    ),
    "_client.run_handle": "RunHandle",
    "_client.series": "Scalars",
    "_client.sweep_handle": "SweepHandle",
    "_client.tables": "Table TableFile",
    "_histograms.watching": "Watch",
    "_overriding": "without_secrets",
    "_policy": "BestRule Policy",
    "_settings": "Settings",
    "_state.modules": "trainable",
    "_state.per_rank": "per_rank",
    "_state.settings": "OptimizerSettings",
    "_tracking.clips": "Audio Video",
    "_tracking.images": "Image",
    "_tracking.run": "Run",
    "_tracking.start": "attach init",
    "_tracking.writer": "Writer",
    "protocol.runs": "RunEvent",
}

if _job_folder := _os.environ.get("EPOCHAL_JOB"):  # This is `JobFolder.imported`, without its slow imports.
    with _contextlib.suppress(OSError):
        _os.close(_os.open(f"{_job_folder}/imported", _os.O_WRONLY | _os.O_CREAT, 0o600))

if not _typing.TYPE_CHECKING:  # A type checker would take this to mean that any name exists.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'epochal' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names.split()), "_errors")
        # Imports leave no garbage, and looking for some would take an eighth of their time. The collector is the
        # script's, so it is left alone once the SDK has loaded, and wherever another thread may be using it.
        is_first = home.startswith("_tracking") and "epochal._tracking.writer" not in _sys.modules
        pauses = is_first and _gc.isenabled() and len(_sys._current_frames()) == 1
        if pauses:
            _gc.collect(1)  # Or the script's young garbage, which may hold GPU memory, would be made old below.
            _gc.disable()
        try:
            globals()[name] = value = getattr(_importlib.import_module(f"epochal.{home}"), name)
        finally:
            if pauses and not _gc.get_freeze_count():  # This makes the new objects old without looking at them.
                _gc.freeze()
                _gc.unfreeze()
            if pauses:
                _gc.enable()
        return value


def __dir__() -> list[str]:
    return __all__
