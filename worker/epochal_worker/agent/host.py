"""What all of a worker's executions share."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from epochal._transport import Transport
from epochal_worker.agent.workspace import Workspace


@dataclass(frozen=True)
class Host:
    transport: Transport
    workspace: Workspace
    python: Path
    stopping: threading.Event = field(default_factory=threading.Event)
    """The worker is going away: jobs get their grace."""
    hurrying: threading.Event = field(default_factory=threading.Event)
    """And now without it."""
