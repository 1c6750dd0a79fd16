"""What the worker and a job's node tell each other, through the folder `slurm/` in the job's folder.

Since format 2, each of several nodes has a job's folder of its own, as `nodes/K` in the job's.
"""

import json
from contextlib import suppress
from pathlib import Path

from epochal import EpochalError
from epochal.internal import JobFolder
from epochal.protocol.base import Reply
from epochal.protocol.jobs import Assignment

VERSION = 2
BEGUN_BEFORE = "epochal: This attempt has been started before, and does not run twice."
_LOG_BYTES = 3000


class Order(Reply):
    """`order.json`. Its version covers the whole folder."""

    version: int = VERSION
    url: str
    python: Path
    environments: Path | None = None
    assignment: Assignment


class SlurmFiles:
    def __init__(self, job_folder: Path) -> None:
        self.folder = job_folder / "slurm"
        self.script = self.folder / "batch.sh"
        self.log = self.folder / "log"
        self.order = self.folder / "order.json"
        """It holds the job's token and secrets, so it goes once the node has read it."""
        self.submitted = self.folder / "submitted"
        """The id that sbatch gave."""
        self.began = self.folder / "began"
        """The id of the one Slurm job that may run the attempt."""
        self.preempted = self.folder / "preempted"
        """From the worker. Slurm signals only a job's steps when its GraceTime begins, not its batch script."""
        self.warned = self.folder / "warned"
        """From the batch job of several nodes: the time limit is near."""
        self.host = self.folder / "host"
        """Slurm's name for the node, once a supervisor has started there."""
        self.ending = self.folder / "ending.json"
        """How the node saw it end."""

    def read_order(self) -> Order:
        fields = json.loads(self.order.read_bytes())
        if fields["version"] > VERSION:
            raise EpochalError(f"{self.order} has format {fields['version']}, from a newer Epochal. Upgrade it.")
        return Order.model_validate(fields)

    def begin(self, slurm_id: str) -> bool:
        """True for the first Slurm job that asks, and only once."""
        try:
            with self.began.open("x") as file:
                file.write(slurm_id)
        except FileExistsError:
            return False
        return True

    def log_tail(self) -> str:
        """What Slurm and the node's supervisor printed. The job's own output is not here."""
        with suppress(OSError):
            return self.log.read_bytes()[-_LOG_BYTES:].decode(errors="replace").replace("\0", " ").strip()
        return ""


def node_folders(job_folder: Path, count: int) -> list[Path]:
    return [JobFolder(job_folder).nodes / str(node) for node in range(count)] if count > 1 else [job_folder]


def read_id(path: Path) -> str | None:
    with suppress(FileNotFoundError):
        return path.read_text() or None
    return None
