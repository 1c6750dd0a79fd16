"""The folder through which a worker and the SDK inside its job talk.

Signals would not do: launchers swallow, repeat and hurry them.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from epochal._settings import Settings
from epochal.protocol.runs import StartedRun

VARIABLE = "EPOCHAL_JOB"

Stamp = tuple[int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def note(file: Path, text: str = "") -> None:
    """Leave a note for the worker. A disk that refuses it is no reason to stop training."""
    with suppress(OSError):
        file.write_text(text, encoding="utf-8")


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_file = path / "run.json"
        self.node_file = path / "node"
        """Which of the job's nodes this is. Only a job of several has it."""
        self.nodes = path / "nodes"
        """Where a scheduler runs several nodes for one worker, each has a job's folder of its own in here."""
        self.secrets_file = path / "secrets.jsonl"
        self.code = path / "code"
        """Where the job's process starts."""
        self.stop = path / "stop"
        """The worker makes it to ask for a stop. It holds the reason."""
        self.save = path / "save"
        """The worker makes it to ask for a checkpoint, and the SDK removes it."""
        self.cut_off = path / "cut-off"
        """The worker makes it when other nodes are gone, so that no rank waits long for theirs."""
        self.listening = path / "listening"
        """The SDK makes it when the script first reads `should_stop`."""
        self.stopped = path / "stopped"
        """The SDK makes it when `should_stop` first gives True, after which exit code 0 does not mean done."""
        self.imported = path / "imported"
        """`import epochal` makes it, so that the silence before `init` counts as set-up."""
        self.restores = path / "restores"
        """The SDK makes it when the script asks for a checkpoint to resume from."""
        self.failed_at_exit = path / "failed-at-exit"
        """The SDK has made the exit code 1, for the reason in this file."""
        self.last_error = path / "last-error"
        """The exception that ended the script, which its console may have buried."""

    @staticmethod
    def of_this_process() -> "JobFolder | None":
        return JobFolder(path) if (path := Settings().job) else None

    def stop_reason(self) -> str | None:
        with suppress(OSError, ValueError):
            return self.stop.read_text()
        return None

    def note_checkpointed(self, paths: Iterable[Path]) -> None:
        """As long as these files do not change, a checkpoint or an artifact has them, and they are no outputs."""
        self._note_files("checkpointed", paths)

    def note_downloaded(self, paths: Iterable[Path]) -> None:
        """The same, for files that the next attempt would download again."""
        self._note_files("downloaded", paths)

    def _note_files(self, kind: str, paths: Iterable[Path]) -> None:
        with suppress(OSError), (self.path / f"{kind}-{os.getpid()}.jsonl").open("a") as file:
            file.writelines(f"{json.dumps([str(path.resolve()), *stamp_of(path.stat())])}\n" for path in paths)

    def checkpointed(self) -> dict[str, Stamp]:
        """The stamps of the checkpointed files, by real path."""
        return self._noted_files("checkpointed")

    def downloaded(self) -> dict[str, Stamp]:
        return self._noted_files("downloaded")

    def _noted_files(self, kind: str) -> dict[str, Stamp]:
        stamps = {}
        for path in self.path.glob(f"{kind}-*.jsonl"):
            with suppress(ValueError), path.open() as file:  # A kill may have cut the last line.
                for name, size, modified in map(json.loads, file):
                    stamps[name] = size, modified
        return stamps

    def note_secrets(self, values: Iterable[str], names: dict[str, str] | None = None) -> None:
        """The worker hides them in the job's console and outputs. `names` has the values that were given by name."""
        if found := [*sorted(set(values) - set(self.secrets())), *filter(None, [names])]:
            with suppress(OSError), self.secrets_file.open("a") as file:
                file.write("".join(f"{json.dumps(secret)}\n" for secret in found))

    def secrets(self) -> list[str]:
        return [noted for noted in self._noted_secrets() if isinstance(noted, str)]

    def named_secrets(self) -> dict[str, str]:
        return next((noted for noted in reversed(self._noted_secrets()) if isinstance(noted, dict)), {})

    def _noted_secrets(self) -> list[object]:
        with suppress(OSError, ValueError):
            return [json.loads(line) for line in self.secrets_file.read_text().splitlines()]
        return []

    @property
    def unsaved(self) -> Path:
        """It stands while this process writes its last checkpoint, and says what an end now would lose."""
        return self.path / f"unsaved-{os.getpid()}"

    @property
    def failed_save(self) -> Path:
        """It stands from a save that failed until one succeeds, and says why."""
        return self.path / f"unsaved-{os.getpid()}.failed"

    def is_saving_in(self, pid: int) -> bool:
        return (self.path / f"unsaved-{pid}").exists()

    @property
    def is_saving(self) -> bool:
        return any(not path.suffix for path in self.path.glob("unsaved-*"))

    def note_rank(self, is_in_run: bool) -> None:
        """This process can save only together with the other ranks, and has no SIGTERM handler of its own."""
        for pid, earlier in self.noted_ranks().items() if is_in_run else ():
            if not psutil.pid_exists(pid):  # It would make an orderly stop of these ranks look like the loss of one.
                with suppress(OSError):
                    earlier.unlink()
        note(self.path / f"rank-{os.getpid()}", "" if is_in_run else "left")

    def noted_ranks(self) -> dict[int, Path]:
        """By process id. A note is empty until its rank leaves the run."""
        return {int(path.name[5:]): path for path in self.path.glob("rank-[0-9]*")}

    def run(self) -> StartedRun:
        return StartedRun.model_validate_json(self.run_file.read_bytes())

    def of_each_node(self) -> "list[JobFolder]":
        """The folders in which its commands ran."""
        return [JobFolder(path) for path in sorted(self.nodes.glob("*"))] or [self]

    def node(self) -> int | None:
        with suppress(OSError, ValueError):
            return int(self.node_file.read_text())
        return None

    def rank_error(self, rank: int) -> Path:
        """On one of several nodes, the exception with which a rank left the run. It may print that much later."""
        return self.path / f"error-of-rank-{rank}"

    def failed_ranks(self) -> list[int]:
        """In the order of their failures."""
        notes = sorted(self.path.glob("error-of-rank-*"), key=lambda path: path.stat().st_mtime_ns)
        return [int(path.name.rpartition("-")[2]) for path in notes]

    def claim_first_join(self) -> bool:
        """True for the first `init` of the job, and False for any other."""
        try:
            (self.path / "joined").touch(exist_ok=False)
        except OSError:
            return False
        return True
