"""Track PyTorch runs, keep the checkpoints worth keeping, and run jobs on your GPU hosts."""

from epochal._client.checkpoint import Checkpoint
from epochal._client.client import Client
from epochal._client.media import Media
from epochal._client.run_handle import RunHandle, Scalars
from epochal._errors import (
    ApiError,
    AuthError,
    CheckpointError,
    ConflictError,
    EpochalError,
    NotFoundError,
    SpoolError,
    UnreachableError,
    UsageError,
    WaitTimeoutError,
)
from epochal._policy import Policy
from epochal._state.modules import trainable
from epochal._tracking.run import Run
from epochal._tracking.start import attach, init
from epochal._tracking.writer import Writer
from epochal.protocol import RELEASE

__version__ = RELEASE

__all__ = [
    "ApiError",
    "AuthError",
    "Checkpoint",
    "CheckpointError",
    "Client",
    "ConflictError",
    "EpochalError",
    "Media",
    "NotFoundError",
    "Policy",
    "Run",
    "RunHandle",
    "Scalars",
    "SpoolError",
    "UnreachableError",
    "UsageError",
    "WaitTimeoutError",
    "Writer",
    "__version__",
    "attach",
    "init",
    "trainable",
]
