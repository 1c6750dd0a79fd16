"""The checkpoints that a job was given."""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from epochal._client.checkpoint import Checkpoint
from epochal._job import JobFolder
from epochal._state import loading
from epochal._transport import Transport
from epochal.protocol import checkpoints as wire


class Input(Checkpoint):
    """A checkpoint that `--input` has put in the job's folder, from `Run.inputs` or `Client.inputs`.

    `load` reads those files, and needs no server. `score` waits until the server has the scores, through any outage.
    """

    def __init__(self, transport: Transport, info: wire.Checkpoint, path: Path) -> None:
        super().__init__(transport, info)
        self.path: Path = path
        """The folder with its files. It is absolute, so it holds wherever the script has gone."""

    def _load(self, state: MutableMapping[str, Any]) -> None:
        loading.load(state, loading.FolderSource(self.path))


def of_this_job(url: str | None = None, token: str | None = None) -> dict[str, Input]:
    job = JobFolder.of_this_process()
    if job is None or not (given := job.run().input_checkpoints):
        return {}
    transport = Transport(url, token, patience=float("inf"))
    return {path: Input(transport, info, job.code.absolute() / path) for path, info in given.items()}
