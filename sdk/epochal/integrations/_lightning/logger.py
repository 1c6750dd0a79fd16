"""Lightning's metrics and hyperparameters."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from typing_extensions import Unpack

import epochal
from epochal.integrations import _common
from epochal.integrations._lightning import hyperparameters
from epochal.integrations._summaries import SummaryMethods, Write

SPAN_NODES = "Give the Trainer the job's number of nodes as num_nodes, or leave that out, and a strategy such as ddp."


class Logger:
    _rank_zero_only: Any
    """Lightning's decorator, whose `rank` it keeps up to date."""

    def __init__(self, *, save_dir: str = "lightning_logs", **options: Unpack[_common.Options]) -> None:
        """The run opens when the trainer starts.

        Args:
            save_dir: Where Lightning keeps files of its own.
            **options: Those of `epochal.init`, with `resume` by default `"allow"`, or `run`, an open run to use.
        """
        super().__init__()
        self._options = _common.checked(options, "EpochalLogger")
        self._save_dir = save_dir
        self._fresh_id = _common.new_id()  # Made here, so that spawned processes agree on it.
        self._hyperparameters: dict[str, Any] = {}
        self._run: epochal.Run | None = None
        self._size = 0
        self._offset = 0
        """What to add to the trainer's step, for a training that follows another in the same run."""
        self._configured: list[int] = []

    @property
    def name(self) -> str:
        return str(self._options.get("project", "default"))

    @property
    def version(self) -> str:
        return self._run.id if self._run else str(self._options.get("id", self._fresh_id))

    @property
    def save_dir(self) -> str:
        return self._save_dir

    @property
    def run(self) -> "epochal.Run | None":
        """Opened on first use. None on a rank that takes no part in it."""
        if self._run is None and self._rank_zero_only.rank == 0 and _common.is_first_node():
            self._open(rank=0, size=1)
        return self._run

    @property
    def experiment(self) -> SummaryMethods:
        """Has the methods of a `SummaryWriter`, for modules that were written for `TensorBoardLogger`."""
        return _Experiment(self)

    def _open(self, rank: int, size: int, owners: Sequence[Any] = ()) -> "epochal.Run":
        """`owners` are the module and the data module, which can still take some settings."""
        if not (self._run and self._size == size):
            run = _common.open_run({"id": self._fresh_id} | self._options, rank, size)
            self._options["resume"] = "allow"
            self._run, self._size, self._configured = run, size, [0]
        if self._configured != (ids := [id(owner) for owner in owners]) and (owners or self._configured == [0]):
            own = self._options.get("config") if self._configured == [0] else None
            self._configured = ids
            self._configure(own, self._hyperparameters | hyperparameters.of(owners), owners)
        return self._run

    def _configure(self, own: object, found: Mapping[str, Any], owners: Sequence[Any]) -> None:
        assert self._run
        try:
            replaced = _common.configure(self._run, own, found, partial(hyperparameters.can_change, owners))
        except epochal.UsageError:
            self._run = None
            raise
        self._hyperparameters |= found
        hyperparameters.replace(owners, replaced)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Add `params` to the run's config."""
        given = _common.fields(params)
        if self._run is None:
            self._hyperparameters |= given
        # Lightning repeats the module's first values, which must not replace those that the run opened with.
        elif late := {key: value for key, value in given.items() if key not in self._hyperparameters}:
            self._configure(None, late, ())

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log `metrics` at the trainer's `step`."""
        if run := self.run:
            run.log(metrics, step + self._offset if self._offset and step is not None else step)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Records nothing. It is the one call in which a logger sees the trainer that starts."""
        if trainer := getattr(model, "_trainer", None):
            _common.require_one_training(trainer.world_size > 1, SPAN_NODES)

    def save(self) -> None:
        """Lightning calls this once it has given the hyperparameters, so that the run can open with them."""
        _ = self.run

    def finalize(self, status: str) -> None:
        """After a success the run stays open for `test`, or another `fit`, until the script ends."""
        error = sys.exc_info()[1]
        if status == "failed" and error and self._run:
            run, self._run = self._run, None
            self._options.pop("run", None)
            # Lightning's answer to SIGTERM is an exit without a code, which would pass for a finished run.
            _common.end_run(run, KeyboardInterrupt() if type(error).__name__ == "SIGTERMException" else error)

    def __getstate__(self) -> dict[str, Any]:
        options = {key: value for key, value in self._options.items() if key != "run"}
        if "run" in self._options:  # A spawned rank opens it anew.
            options["id"] = self._options["run"].id
        return vars(self) | {"_run": None, "_options": options}


class _Experiment(SummaryMethods):
    def __init__(self, logger: Logger) -> None:
        self._logger = logger

    def _write(self, write: Write, tag: str, step: Any, is_scalar: bool = False) -> None:
        if run := self._logger.run:
            write(run, tag, step + self._logger._offset if type(step) is int else step)

    def flush(self) -> None:
        if self._logger._run:
            self._logger._run.flush(timeout=0)
