"""Saving, stopping and resuming a `Trainer.fit`."""

import shutil
import signal
import threading
from functools import partial
from pathlib import Path
from typing import Any

import torch
from typing_extensions import Unpack

import epochal
from epochal.integrations import _common, _stages
from epochal.integrations._lightning import loading, loops
from epochal.integrations._lightning.logger import SPAN_NODES, Logger
from epochal.integrations._timing import SaveEvery, Timing

_CHECKPOINT = "model.ckpt"


class Checkpoint:
    _logger_type: type[Logger]

    def __init__(
        self,
        *,
        every_n_epochs: int = 1,
        every_n_steps: int | None = None,
        save_every: SaveEvery = "auto",
        skip_seen_batches: bool = True,
        **options: Unpack[_common.Options],
    ) -> None:
        """It also saves after a validation inside an epoch, for `epochal save`, at a stop and at the end.

        Args:
            every_n_epochs: Save after every so many epochs.
            every_n_steps: Also save after every so many optimizer steps.
            save_every: Make an interim save after this long without another, as in `epochal.init`. `"auto"` is the
                run's own, or else 10 minutes, or longer if saving would take over 2% of the time. None is never.
            skip_seen_batches: A resume inside an epoch reads past the batches that were trained on. Turn it off for a
                long stream. A loader with `state_dict` is left to Lightning.
            **options: As for `EpochalLogger`.
        """
        super().__init__()
        for name, value in (("every_n_epochs", every_n_epochs), ("every_n_steps", every_n_steps)):
            if (value is not None or name == "every_n_epochs") and (type(value) is not int or value < 1):
                raise epochal.UsageError(f"{name} must be a whole number from 1 up, not {value!r}.")
        self._options = _common.checked(options, "EpochalCheckpoint")
        self._every_n_epochs, self._every_n_steps = every_n_epochs, every_n_steps
        self._skip_seen_batches = skip_seen_batches
        self._timing = Timing(save_every)
        self._logger: Logger | None = None
        self._reset()

    def _reset(self) -> None:
        self._run: epochal.Run | None = None
        self._folder: Path | None = None
        self._seams: loops.Seams | None = None
        self._position: dict[str, Any] | None = None
        self._handlers: dict[int, Any] = {}
        self._validated = self._checks_types = False
        self._saved_at = 0
        self._stage: _stages.Stage | None = None
        self._counts = False
        """Whether this `fit` has trained, now or in an earlier attempt."""
        self._built: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": None, "_seams": None, "_handlers": {}}

    @property
    def run(self) -> "epochal.Run | None":
        """None until a trainer has started."""
        return self._run

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if trainer.fast_dev_run:
            return
        loops.check(trainer)
        _common.require_one_training(trainer.world_size > 1, SPAN_NODES)
        self._logger = logger = self._find_logger(trainer)
        owners = [owner for owner in (trainer.datamodule, pl_module) if owner is not None and owner._log_hyperparams]
        run = logger._open(trainer.global_rank, trainer.world_size, owners)
        if run is not self._run:
            self._reset()
            self._run = run
            self._handlers[signal.SIGTERM] = signal.getsignal(signal.SIGTERM)
        if stage == "fit" and not loops.is_tuning(trainer):
            self._begin_stage(trainer, run, logger)

    def _begin_stage(self, trainer: Any, run: "epochal.Run", logger: Logger) -> None:
        self._stage, self._position, self._counts = _stages.begin(run), None, False
        done = loops.logged_step(trainer) + 1  # A trainer that has trained before counts on by itself.
        logger._offset = max(0, self._stage.offset - done - (done > 0))
        self._restore(trainer, run, is_new=run.id == logger._fresh_id and run.attempt in (None, 1))
        if position := self._position:
            logger._offset = position.get("offset", 0)

    def _find_logger(self, trainer: Any) -> Logger:
        logger = next((logger for logger in trainer.loggers if isinstance(logger, Logger)), None)
        if logger is None:
            logger = self._logger or self._logger_type(save_dir=trainer.default_root_dir)
            trainer.loggers = [*trainer.loggers, logger]
        if logger is not self._logger and self._options:
            if logger._run:
                raise epochal.UsageError(
                    f"Run {logger.version} is already open, so give {', '.join(self._options)} to EpochalLogger instead"
                    " of EpochalCheckpoint."
                )
            logger._options |= self._options
        return logger

    def _restore(self, trainer: Any, run: "epochal.Run", is_new: bool) -> None:
        self._folder = folder = loading.of_this_host(trainer, _common.scratch_folder(trainer.default_root_dir, run))
        shutil.rmtree(folder, ignore_errors=True)
        # A run that is known to be new must start even while the server is away. Rank 0 decides for all.
        assert self._stage
        restored = None if trainer.strategy.broadcast(is_new) else run.restore_files(folder, stage=self._stage.number)
        if restored and restored.export and not (folder / _CHECKPOINT).exists():
            restored = None
        if restored:
            if not (folder / _CHECKPOINT).exists():
                raise epochal.CheckpointError(
                    f"Checkpoint {restored.id} of run {run.id} was not made by EpochalCheckpoint. Use another id."
                )
            own = folder / f"position-{trainer.global_rank}.pt"
            path = own if own.exists() else folder / "position-0.pt"
            self._position = position = torch.load(path, weights_only=True)
            _common.check_version(position.get("version"), path)
            self._counts = True
            stopped_early = position.get("stopped_early", False) and restored.run == run.id
            trainer.should_stop = restored.ends_stage or stopped_early
        start, built = (folder / _CHECKPOINT, position.get("built")) if restored else (None, None)
        loading.load_from(trainer, start, built, partial(setattr, self, "_checks_types"))

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not (run := self._run) or not self._stage or trainer.fast_dev_run:
            return
        self._counts, self._saved_at = True, trainer.global_step
        self._built = loading.settings_of(trainer).built
        self._timing.start(run)
        self._listen(run)
        self._seams = loops.Seams(trainer, partial(self._after_step, trainer), partial(self._after_epoch, trainer))
        if self._position:
            self._seams.resume(self._position, self._skip_seen_batches)
            self._position = None
        self._clean(trainer)

    def _listen(self, run: "epochal.Run") -> None:
        """Takes SIGTERM back from Lightning, which would leave without saving."""
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._handlers.items():
                if handler is not None:
                    signal.signal(number, handler)
        _ = run.should_stop
        self._handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._run:
            _common.show_progress(self._run)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._seams:
            self._validated = True

    def _after_step(self, trainer: Any) -> None:
        every = self._every_n_steps
        self._settle(trainer, self._validated or bool(every and trainer.global_step // every > self._saved_at // every))

    def _after_epoch(self, trainer: Any) -> None:
        if loops.is_over(trainer):
            self._save(trainer)
        elif trainer.current_epoch % self._every_n_epochs == 0:
            self._settle(trainer, True)
        else:
            self._validated = False
            self._after_step(trainer)

    def _settle(self, trainer: Any, is_due: bool) -> None:
        assert self._run
        is_wanted, stopping = self._run.should_save, self._run.should_stop
        if is_due or is_wanted or stopping:
            with self._timing.saving(self._run):
                self._save(trainer, interim=not (is_due or stopping))
        if stopping:
            # After an exit with 0, the parent of spawned ranks would wait for their result for ever.
            raise _common.Stopped(128 + signal.SIGTERM if hasattr(trainer.strategy.launcher, "_start_method") else 0)

    def _save(self, trainer: Any, interim: bool = False) -> None:
        assert self._run and self._seams and self._stage and self._logger and self._folder
        folder = self._folder
        folder.mkdir(parents=True, exist_ok=True)
        stopped_early = bool(trainer.should_stop and loops.is_over(trainer))
        position = {"offset": self._logger._offset, "built": self._built, "stopped_early": stopped_early}
        torch.save(self._seams.position() | position, folder / f"position-{trainer.global_rank}.pt")
        with loading.keeping(trainer, path := folder / _CHECKPOINT):
            trainer.save_checkpoint(path, weights_only=False)
        if self._checks_types and trainer.is_global_zero:
            self._checks_types = False
            loading.warn_if_unloadable(path)
        step = self._logger._offset + loops.logged_step(trainer)
        self._run.save_files(folder, step, export=False, stage=self._stage.number, interim=interim)
        self._validated, self._saved_at = False, trainer.global_step
        self._clean(trainer)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        for key in ("hyper_parameters", "datamodule_hyper_parameters"):
            if key in checkpoint:
                checkpoint[key] = epochal.without_secrets(checkpoint[key])

    def _clean(self, trainer: Any) -> None:
        if self._folder and trainer.local_rank == 0:
            shutil.rmtree(self._folder, ignore_errors=True)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._run and self._logger and self._stage and self._counts:
            # One step is left between two stages, for this one's test.
            steps = self._logger._offset + loops.logged_step(trainer) + 2
            _stages.end(self._run, self._stage._replace(offset=0), steps)
        self._stage = None
        self._leave_loops()
        self._clean(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._leave_loops()

    def _leave_loops(self) -> None:
        if self._seams:
            self._seams.remove()
            self._seams = None
