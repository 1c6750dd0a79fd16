"""The artifacts that a job was given."""

from pathlib import Path

from epochal._artifacts.artifact import Artifact, find
from epochal._job import JobFolder
from epochal._transport import Transport
from epochal.protocol import artifacts as wire

_known: dict[tuple[Path, str], wire.ArtifactVersion] = {}
"""By job and path, so that a loop that reads an input's `path` asks the server only once."""


class InputArtifact(Artifact):
    """A version that `--input` has put in the job's folder, from `Run.input_artifacts` or `Client.input_artifacts`."""

    def __init__(self, transport: Transport, info: wire.ArtifactVersion, path: Path) -> None:
        super().__init__(transport, info)
        self.path: Path = path
        """The folder with its files. It is absolute, so it holds wherever the script has gone."""


def given_to_this_job(url: str | None = None, token: str | None = None) -> dict[str, InputArtifact]:
    job = JobFolder.of_this_process()
    if job is None or not (given := [one for one in job.run().inputs if one.artifact]):
        return {}
    transport = Transport(url, token, patience=float("inf"))
    for one in given:
        if (job.path, one.path) not in _known:
            _known[job.path, one.path] = find(transport, job.run().project, f"{one.artifact}:v{one.version}")._info
    code = job.code.absolute()
    return {one.path: InputArtifact(transport, _known[job.path, one.path], code / one.path) for one in given}
