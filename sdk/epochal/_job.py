"""The folder through which a worker and the SDK inside its job talk.

Signals would not do: launchers swallow, repeat and hurry them.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from epochal.protocol.runs import StartedRun

VARIABLE = "EPOCHAL_JOB"


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @staticmethod
    def of_this_process() -> "JobFolder | None":
        path = os.environ.get(VARIABLE)
        return JobFolder(Path(path)) if path else None

    @property
    def run_file(self) -> Path:
        return self.path / "run.json"

    @property
    def stop(self) -> Path:
        """The worker makes it to ask for a stop."""
        return self.path / "stop"

    @property
    def listening(self) -> Path:
        """The SDK makes it when the script first reads `should_stop`."""
        return self.path / "listening"

    @property
    def stopped(self) -> Path:
        """The SDK makes it when `should_stop` first gives True, after which exit code 0 does not mean done."""
        return self.path / "stopped"

    def run(self) -> StartedRun:
        return StartedRun.model_validate_json(self.run_file.read_bytes())

    def claim_first_join(self) -> bool:
        """True for the first `init` of the job, and False for any other."""
        try:
            (self.path / "joined").touch(exist_ok=False)
        except OSError:
            return False
        return True
