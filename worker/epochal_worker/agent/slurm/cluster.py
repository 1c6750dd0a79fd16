"""The cluster as a worker sees it. All its jobs share one listing, to spare the controller."""

import math
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from epochal import UsageError
from epochal.protocol.runs import Job
from epochal_worker.agent.slurm import commands, options
from epochal_worker.agent.slurm.commands import Refused, Unavailable
from epochal_worker.agent.slurm.files import SlurmFiles
from epochal_worker.agent.slurm.verdict import Listed

# The warning of the time limit must not kill the node's supervisor before that can handle it.
_SCRIPT = "#!/bin/sh\ntrap '' USR1\nexec \"$@\"\n"
_FORMAT = "--Format=JobID:|,State:|,PreemptTime:|,Name:|,Reason:0"
_LIST_GAP_SECONDS = 0.5
_PROBE_SECONDS = 60


class Cluster:
    def __init__(self, sbatch: Sequence[str], folder: Path) -> None:
        if {"%", "\\"} & set(str(folder)):
            raise UsageError(f"Slurm takes % and \\ in {folder} for patterns. Choose another folder with --dir.")
        self._options = options.parse(sbatch)
        self._lock = threading.Lock()
        self._jobs: dict[str, list[Listed]] = {}
        self._listed_at = -float("inf")
        self.trouble = _missing_command()
        """Why the last listing failed."""

    def probe(self, stopping: threading.Event) -> None:
        """Keeps `trouble` current while no job does."""
        while not stopping.is_set():
            with suppress(Unavailable):
                self.find("", since=time.monotonic() - (2 if self.trouble else _PROBE_SECONDS))
            stopping.wait(1)

    def find(self, name: str, since: float) -> list[Listed]:
        """The Slurm jobs of this name, by a listing that began after `since`."""
        with self._lock:
            if self._listed_at <= since:
                time.sleep(max(0.0, self._listed_at + _LIST_GAP_SECONDS - time.monotonic()))
                self._listed_at = time.monotonic()
                try:
                    self._jobs, self.trouble = _list(), None
                except (Unavailable, Refused) as error:
                    self.trouble = one_line(str(error))
            if self.trouble:
                raise Unavailable(self.trouble)
            return self._jobs.get(name, [])

    def submit(self, name: str, job: Job, files: SlurmFiles, token: str | None) -> str:
        """Returns Slurm's id. Nothing that a user wrote is on the command line or in the script."""
        files.script.write_text(_SCRIPT)
        module, count = ("batch", [str(job.nodes)]) if job.nodes > 1 else ("node", [])
        output = commands.run(
            "sbatch",
            *options.for_job(self._options, math.ceil(job.gpus), job.grace, job.nodes),
            *("--parsable", f"--job-name={name}", f"--chdir={files.folder}", "--open-mode=append"),
            *(f"--output={files.log}", f"--error={files.log}", str(files.script)),
            *(sys.executable, "-m", f"epochal_worker.agent.slurm.{module}", str(files.folder.parent), *count),
            token=token,
        )
        return output.strip().rpartition("\n")[2].partition(";")[0]

    def cancel(self, job: Listed) -> None:
        with suppress(Refused):  # It has just ended. If not, the next listing still has it.
            commands.run("scancel", job.id)


def one_line(text: str) -> str:
    """Short and plain enough for a heartbeat."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:240]


def _missing_command() -> str | None:
    return next((commands.missing(name) for name in ("sbatch", "squeue", "scancel") if not shutil.which(name)), None)


def _list() -> dict[str, list[Listed]]:
    if trouble := _missing_command():
        raise Unavailable(trouble)
    jobs: dict[str, list[Listed]] = {}
    for line in commands.run("squeue", "--me", "--all", "--states=all", "-h", _FORMAT).splitlines():
        if len(fields := line.split("|", 4)) == 5:
            slurm_id, state, preempted_at, name, reason = fields
            jobs.setdefault(name, []).append(Listed(slurm_id, state, reason.strip(), preempted_at[:1].isdigit()))
    return jobs
