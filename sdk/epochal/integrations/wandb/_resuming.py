"""Where the step counter stands in a run that goes on: the server knows, and else a note in the run's folder."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import epochal
from epochal.integrations._common import warn_once
from epochal.integrations.wandb._summary import Results

_JOB_PATIENCE = 24 * 3600
_PATIENCE = 5


class Note:
    """One value in a small file, whose loss costs no more than a convenience."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key = path, key

    def read(self) -> Any:
        with suppress(OSError, ValueError, KeyError, TypeError):
            found = json.loads(self.path.read_bytes())
            return found[self._key] if found["version"] == 1 else None
        return None

    def write(self, value: object) -> None:
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            (draft := self.path.with_suffix(".new")).write_text(json.dumps({"version": 1, self._key: value}))
            draft.replace(self.path)


class Past:
    def __init__(self, run: "epochal.Run", folder: Path | None, may_exist: bool) -> None:
        """A job has no `folder`: it may start again on another host, and all that it writes is an output."""
        self.may_exist = may_exist
        self.may_be_rewound = False
        self.is_beside = False
        """Whether this is a job's rank that writes beside the one that has the run open."""
        self._run = run
        self._note = Note(folder / "step.json", "step") if folder else None
        self._noted: int = (self._note and may_exist and self._note.read()) or 0
        self.is_resumed = may_exist and (run.attempt > 1 if run.attempt else self._noted > 0)

    def note(self, step: int) -> None:
        if self._note and step > self._noted:
            self._note.write(step)
            self._noted = step

    def next_step(self, results: Results) -> int:
        run = self._run
        if not (self.is_resumed if self.is_beside else run.url and run.rank == 0):
            return self._noted
        # To guess would put a restarted job's points in the place of its earlier ones.
        must_know = self._note is None and self.is_resumed
        patience = (epochal.Settings().restore_timeout or _JOB_PATIENCE) if must_know else _PATIENCE
        deadline = time.monotonic() + patience
        while run.attempt:
            with suppress(epochal.EpochalError):
                # The server must have heard of a rewind. A flush also waits for uploads, so only then is there one.
                if not self.may_be_rewound or run.flush(_PATIENCE):
                    return self._ask(results)
            if time.monotonic() >= deadline:
                if must_know:
                    raise epochal.UnreachableError(f"The server has not said at which step run {run.id} goes on.")
                break
            warn_once(f"Waiting for the server, to learn at which step run {run.id} goes on.")
            time.sleep(1)
        warn_once(f"The server cannot say at which step run {run.id} goes on, so it takes step {self._noted}.")
        return self._noted

    def _ask(self, results: Results) -> int:
        with epochal.Client(patience=_PATIENCE) as client:
            run = client.run(self._run.id)
            last = run.last_step()
            results.inherit(run)
        return 0 if last is None else last + 1
