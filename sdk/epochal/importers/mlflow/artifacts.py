"""Copies a run's artifacts, and those of the models that it logged, as its files."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from epochal._transport import Transport
from epochal.importers import media
from epochal.importers.mlflow import models
from epochal.importers.mlflow.server import RefusedError, Server
from epochal.importers.report import Advance, Meter, Report, Sent
from epochal.importers.staging import UnreadableError

_DEPTH = 64
_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class _Artifact:
    name: str
    model_id: str | None
    path: str
    size: int


@dataclass
class Copied:
    listed: int | None = None
    files: int = 0
    new: int = 0
    current: bool = False
    """Whether every file that the run had is now known to equal MLflow's."""


@dataclass(frozen=True)
class Artifacts:
    transport: Transport
    server: Server
    max_size: int
    report: Report
    meter: Meter

    def copy(self, theirs: models.Run, ours: Sent, where: str, *, trust_sizes: bool) -> Copied:
        """A checkpoint that is saved again keeps its name and its size, so only its bytes tell that it is new."""
        saved = media.SavedFiles(self.transport, ours.id, ours.project)
        held = saved.held
        copied = Copied(files=len(held), current=trust_sizes or not held)
        if not self.max_size:
            return copied
        with self.report.containing(f"{where}: its files"):
            found = list(self._find(theirs))
            copied.listed = len(found)
            found = [artifact for artifact in found if artifact.name not in saved.logged_since]
            same = {name: item.file.size for name, item in held.items() if trust_sizes}
            wanted = [artifact for artifact in found if same.get(artifact.name) != artifact.size]
            if large := {artifact.name: artifact.size for artifact in wanted if artifact.size > self.max_size}:
                self.report.note(where, media.too_large(large, self.max_size))
            unchecked = {artifact.name for artifact in wanted} & held.keys()
            wanted = [artifact for artifact in wanted if artifact.size <= self.max_size]
            advance = self.meter.phase("Copying the files of", sum(artifact.size for artifact in wanted))
            failures = 0
            for done, artifact in enumerate(wanted):
                if failures == _FAILURES_IN_A_ROW:
                    raise UnreadableError(f"{failures} failed in a row, so {len(wanted) - done:,} more were not tried.")
                failures += 1
                with self.report.containing(f"{where}: {artifact.name}"):
                    copied.new += self._copy(theirs, saved, artifact, advance)
                    copied.files += artifact.name not in held
                    unchecked.discard(artifact.name)
                    failures = 0
            copied.current = not unchecked
        return copied

    def _find(self, run: models.Run) -> Iterator[_Artifact]:
        yield from self._walk(run, None, "", "")
        for model_id in sorted({output.model_id for output in run.models}):
            try:
                model = models.parse(models.LoggedModel, self.server.model(model_id))
            except RefusedError as error:
                if error.status == 404:  # It has been deleted.
                    continue
                raise
            yield from self._walk(run, model_id, f"models/{model.name}/{model_id}/", "")

    def _walk(self, run: models.Run, model_id: str | None, prefix: str, folder: str) -> Iterator[_Artifact]:
        if folder.count("/") > _DEPTH:
            raise UnreadableError(f"Its folders are over {_DEPTH} deep, as with a link to a folder above. Remove it.")
        for entry in self.server.folder(run.info.run_id, model_id, folder):
            info = models.parse(models.FileInfo, entry)
            if not info.is_dir:
                yield _Artifact(prefix + info.path, model_id, info.path, info.file_size)
            elif info.path.rstrip("/") != folder.rstrip("/"):
                yield from self._walk(run, model_id, prefix, info.path)

    def _copy(self, theirs: models.Run, saved: media.SavedFiles, artifact: _Artifact, advance: Advance) -> bool:
        """Returns whether the file was new."""
        try:
            media.check_file_name(artifact.name)
        except ValueError as error:
            raise UnreadableError(f"No file can have its name: {error}. Rename it.") from None
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "download")  # No name that the server gives reaches this disk.
            write = partial(self._write, path, advance)
            self.server.download(theirs.info.run_id, artifact.model_id, artifact.path, write)
            return saved.put(artifact.name, path)

    def _write(self, path: Path, advance: Advance, pieces: Iterator[bytes]) -> None:
        with path.open("wb") as file:
            for piece in pieces:
                advance(file.write(piece))
                if file.tell() > self.max_size:
                    raise UnreadableError("It is larger than MLflow listed it, and over --max-file-size. Raise that.")
