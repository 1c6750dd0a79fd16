"""Lightning's metrics and hyperparameters."""

import secrets
import sys
from collections.abc import Mapping
from typing import Any, Unpack

import epochal
from epochal.integrations import _common
from epochal.integrations._board import Board


class Logger:
    _rank_zero_only: Any
    """Lightning's decorator, whose `rank` it keeps up to date."""

    def __init__(self, *, save_dir: str = "lightning_logs", **options: Unpack[_common.Options]) -> None:
        super().__init__()
        self._options = _common.checked(options, "EpochalLogger")
        self._save_dir = save_dir
        self._fresh_id = secrets.token_hex(6)  # Made here, so that spawned processes agree on it.
        self._hyperparameters: dict[str, Any] = {}
        self._run: epochal.Run | None = None
        self._size = 0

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
        if self._run is None and self._rank_zero_only.rank == 0:
            self._open({}, rank=0, size=1)
        return self._run

    @property
    def experiment(self) -> Board:
        """Has the methods of a `SummaryWriter`, for modules that were written for `TensorBoardLogger`."""
        return _Experiment(self)

    def _open(self, hyperparameters: Mapping[str, Any], rank: int, size: int) -> "tuple[epochal.Run, dict[str, Any]]":
        if self._run and self._size == size:
            return self._run, {}
        self._hyperparameters |= hyperparameters
        options = {"id": self._fresh_id} | self._options
        self._run, replaced = _common.open_run(options, self._hyperparameters, rank, size)
        self._options["resume"] = "allow"
        self._size = size
        return self._run, replaced

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        given = _common.fields(params)
        if self._run is None:
            self._hyperparameters |= given
            return
        # Lightning repeats the module's first values, which must not replace those that the run opened with.
        settled = self._hyperparameters.keys() | _common.fields(self._options.get("config")).keys()
        if late := {key: value for key, value in given.items() if key not in settled}:
            self._run.update_config(late)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if run := self.run:
            run.log(metrics, step)

    def save(self) -> None:
        """Lightning calls this once it has given the hyperparameters, so that the run can open with them."""
        _ = self.run

    def finalize(self, status: str) -> None:
        """After a success the run stays open for `test`, or another `fit`, until the script ends."""
        error = sys.exception()
        if status == "failed" and error and self._run:
            run, self._run = self._run, None
            # Lightning's answer to SIGTERM is an exit without a code, which would pass for a finished run.
            _common.end_run(run, KeyboardInterrupt() if type(error).__name__ == "SIGTERMException" else error)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": None}


class _Experiment(Board):
    def __init__(self, logger: Logger) -> None:
        self._logger = logger

    def _target(self) -> "tuple[epochal.Run, str] | None":
        run = self._logger.run
        return (run, "") if run else None

    def flush(self) -> None:
        if self._logger._run:
            self._logger._run.flush(timeout=0)
