"""A checkpoint that the server keeps."""

import operator
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from epochal import _blobs, _home
from epochal._client.download import Advance, fetch
from epochal._client.replies import CheckpointFile
from epochal._errors import ApiError, CheckpointError, DamagedError, UsageError, checking_arguments
from epochal._job import JobFolder
from epochal._state import loading
from epochal._threads import Pool
from epochal._transport import Transport, route
from epochal.protocol import checkpoints as wire
from epochal.protocol.files import FileInfo, check_path


class Checkpoint:
    """A checkpoint as it was when fetched, from `RunHandle.checkpoint`, `Client.checkpoint` or `Run.restore`."""

    def __init__(self, transport: Transport | None, info: wire.Checkpoint, through_run: str | None = None) -> None:
        self._transport = transport
        self._info = info
        self.id: str = info.id
        """It is also a selector."""
        self.run: str = info.run
        """The id of the run that saved it."""
        self.step: int = info.step
        """The step that it was saved at."""
        self.stage: int = info.stage
        """Which of the run's trainings saved it, counting from 0."""
        # A fork's token reaches its source checkpoint only through the fork.
        self._address = route("runs", through_run or info.run, "checkpoints", info.id)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.id} of run {self.run} at step {self.step}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def ends_stage(self) -> bool:
        """For one that was restored, whether a later stage has begun, so that its own training is over."""
        return self._info.ends_stage

    @property
    def export(self) -> bool:
        """Whether it is a model to use, not a state to resume from."""
        return self._info.export

    @property
    def metrics(self) -> dict[str, float]:
        """Its scores, by metric."""
        return dict(self._info.metrics)

    @property
    def kept_by(self) -> list[str]:
        """Why the server keeps it, such as `last`, `best:val/acc` or `pinned`."""
        return list(self._info.kept_by)

    @property
    def size(self) -> int:
        """The bytes in all its files."""
        return self._info.size

    @property
    def files(self) -> list[CheckpointFile]:
        """Its files."""
        return [cast(CheckpointFile, file.model_dump()) for file in self._info.files]

    def download(
        self, directory: str | os.PathLike[str], *, weights: bool = False, progress: Advance | None = None
    ) -> Path:
        """Write its files, verified. A download that is cut continues, in this process or the next.

        Args:
            directory: Where to write them.
            weights: Take only the files that hold the model's weights.
            progress: It is called with the size of each piece that arrives.

        Returns:
            The directory.

        Raises:
            CheckpointError: The files cannot be written, or are damaged (`DamagedError`).
        """
        files = [file for file in self._info.files if file.weights or not weights]
        if not files:
            raise CheckpointError(f"No file of checkpoint {self.id} is marked as weights. Download all of it.")
        self._fetch(files, Path(directory), progress or (lambda _: None))
        if job := JobFolder.of_this_process():
            job.note_checkpointed(Path(directory, file.path) for file in files)
        return Path(directory)

    def load(self, state: MutableMapping[str, Any]) -> None:
        """Load parts in place. Unlike `Run.restore`, this neither rewinds nor sets the random generators.

        Args:
            state: The parts to fill, by the names that they were saved under.

        Raises:
            CheckpointError: It does not fit the parts, lacks one (`MissingPartError`), or `save_files` made it.
        """
        self._check_loadable()
        with self._provider(_home.home() / "tmp") as provide:
            loading.load(state, loading.FolderSource(provide([file.path for file in self._info.files])))

    def pin(self) -> None:
        """Keep it whatever the policy says. For a day, this also brings back one that a person's action pruned."""
        self._change("PUT", f"{self._address}/pin")

    def unpin(self) -> None:
        """Give it back to the policy, which may prune it at once."""
        self._change("DELETE", f"{self._address}/pin")

    def score(self, metrics: Mapping[str, float]) -> None:
        """Set scores that were computed after the save. The policy ranks by them at once.

        Args:
            metrics: The values, by metric.
        """
        with checking_arguments():
            self._change("PATCH", self._address, wire.SetScores(metrics=dict(metrics)))

    def alias(self, name: str) -> None:
        """Point one of the project's aliases at it, which also keeps it.

        Args:
            name: The alias, with or without its `@`.
        """
        address = route("projects", self._info.project, "aliases", name.removeprefix("@"))
        reply = self._server().call("PUT", address, wire.SetAlias(checkpoint=self.id))
        self._info = wire.Alias.model_validate(reply).checkpoint

    def _check_loadable(self) -> None:
        if self._info.kind != "state":
            raise CheckpointError(f"Checkpoint {self.id} was made by save_files. Use download() for it.")

    def _server(self) -> Transport:
        if self._transport is None:
            raise UsageError("This checkpoint is not on a server yet. Run `epochal sync` first.")
        return self._transport

    def _change(self, method: str, address: str, body: wire.SetScores | None = None) -> None:
        self._info = wire.Checkpoint.model_validate(self._server().call(method, address, body))

    @contextmanager
    def _provider(self, scratch: Path) -> Iterator[loading.Provide]:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:

            def provide(paths: Collection[str]) -> Path:
                self._fetch([file for file in self._info.files if file.path in paths], Path(folder), lambda _: None)
                return Path(folder)

            yield provide

    def _fetch(self, files: Sequence[FileInfo], folder: Path, advance: Advance) -> None:
        try:
            targets = [folder / check_path(file.path) for file in files]
            with closing(Pool("download", min(len(files), _blobs.PARALLEL))) as pool:
                pool.run_all(partial(self._fetch_one, *pair, advance) for pair in zip(files, targets, strict=True))
        except ApiError as error:
            if error.code != "damaged":
                raise
            raise DamagedError(str(error)) from None
        except (OSError, ValueError) as error:
            if isinstance(error, ConnectionError | UsageError):
                raise
            raise CheckpointError(f"Cannot download checkpoint {self.id} to {folder}: {error}.") from None

    def _fetch_one(self, file: FileInfo, target: Path, advance: Advance) -> None:
        address = f"{self._address}/files{route(*file.path.split('/'))}"
        fetch(self._server(), address, file, target, advance)


def selector_of(given: str | int | Checkpoint) -> str:
    if isinstance(given, Checkpoint):
        return given.id
    if isinstance(given, str) and given:
        return given
    try:
        return f"step:{operator.index(given)}"  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"{given!r} is no selector. Use a step, best, latest, step:N, @alias or an id.") from None
