"""A checkpoint that the server keeps."""

import operator
import os
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from typing_extensions import Self

from epochal import _blobs, _lineage
from epochal._client import assembling, lineage, reading
from epochal._client.download import Advance
from epochal._client.filling import Order, StateFilling, fill
from epochal._copies import Copies
from epochal._errors import CheckpointError, UsageError, checking_arguments
from epochal._job import JobFolder
from epochal._retrying import retrying
from epochal._stalls.downloads import downloading
from epochal._transport import Transport, route
from epochal.protocol import checkpoints as wire
from epochal.protocol.files import BlobRef, FileSpec
from epochal.protocol.uses import Reading

if TYPE_CHECKING:  # It brings the models of jobs and sweeps, which every start of a script would wait for.
    from epochal._client.replies import CheckpointFile, ItemLineage

_LISTING_SECONDS = 30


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
        self._through_run = through_run or info.run
        self._address = route("runs", self._through_run, "checkpoints", info.id)
        self._ref: str | None = None
        self._staged: Path | None = None
        """The folder in which one that was saved offline waits."""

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
    def files(self) -> "list[CheckpointFile]":
        """Its files."""
        return [cast("CheckpointFile", file.model_dump()) for file in self._info.files]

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
        with downloading():
            files = [file for file in self._list() if file.weights or not weights]
            if not files:
                raise CheckpointError(f"No file of checkpoint {self.id} is marked as weights. Download all of it.")
            assembling.write(files, self._getter(files), Path(directory), progress or (lambda _: None))
        if job := JobFolder.of_this_process():
            job.note_checkpointed(Path(directory, file.path) for file in files)
        self._note_use("download")
        return Path(directory)

    def load(self, state: MutableMapping[str, Any]) -> None:
        """Load parts in place. Unlike `Run.restore`, this neither rewinds nor sets the random generators.

        Args:
            state: The parts to fill, by the names that they were saved under.

        Raises:
            CheckpointError: It does not fit the parts, lacks one (`MissingPartError`), or `save_files` made it.
            PartlyLoadedError: Damage or an outage has ended it halfway.
        """
        self._check_loadable()
        with downloading():
            self._load(state)
        self._note_use("load")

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

    def lineage(self) -> "ItemLineage":
        """Return the runs, code and data that it was made from, through forks and chains, and who has read it."""
        address = route("projects", self._info.project, "lineage", self.id)
        return cast("ItemLineage", lineage.fetch(self._server(), address))

    def _asked_for_as(self, selector: str) -> Self:
        self._ref = None if selector == self.id else selector
        return self

    def _note_use(self, how: Reading) -> None:
        if self._transport:  # One that has not reached a server is the run's own.
            _lineage.note(_lineage.of_checkpoint(self._info, how, self._ref), self._transport.url)

    def _check_loadable(self) -> None:
        if self._info.kind != "state":
            raise CheckpointError(f"Checkpoint {self.id} was made by save_files. Use download() for it.")

    def _server(self) -> Transport:
        if self._transport is None:
            raise UsageError("This checkpoint is not on a server yet. Run `epochal sync` first.")
        return self._transport

    def _change(self, method: str, address: str, body: wire.SetScores | None = None) -> None:
        self._info = wire.Checkpoint.model_validate(self._server().call(method, address, body))

    def _load(self, state: MutableMapping[str, Any]) -> None:
        files, filling = self._list(), StateFilling(state, rank=None)
        with filling.guard():
            fill(filling, Order(files), self._getter(files))

    def _list(self) -> list[FileSpec]:
        """It is asked each time, so that the host's copy serves nobody whom the server refuses."""
        return retrying(lambda: _blobs.list_files(self._server(), self._through_run, self.id), _LISTING_SECONDS)

    def _on_disk(self, files: Sequence[FileSpec]) -> reading.OnDisk:
        return reading.in_folder(self._staged, files) if self._staged else Copies().find(self.run)

    def _fetch(self, wanted: reading.Wanted) -> None:
        blobs = [(BlobRef(sha256=place.sha256, size=place.size), buffer) for place, buffer in wanted]
        _blobs.fetch(self._server(), None, self._address, blobs)

    def _getter(self, files: Sequence[FileSpec]) -> reading.Get:
        return reading.disk_first(self._on_disk(files), self._fetch)


def selector_of(given: str | int | Checkpoint) -> str:
    if isinstance(given, Checkpoint):
        return given.id
    if isinstance(given, str) and given:
        return given
    try:
        return f"step:{operator.index(given)}"  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"{given!r} is no selector. Use a step, best, latest, step:N, @alias or an id.") from None
