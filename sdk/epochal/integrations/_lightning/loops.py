"""All that reaches into Lightning's loops.

Its hooks fire in the middle of a step's or an epoch's bookkeeping. A checkpoint made there lacks metrics, validation
or a plateau scheduler's step, and resumes with other steps, batches and random numbers. These seams lie between steps.
"""

import random
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torchmetrics import Metric

import epochal


def check(trainer: Any) -> None:
    needed = ("on_advance_end", "on_run_start", "on_iteration_done", "_batches_that_stepped", "_should_accumulate")
    if not all(hasattr(trainer.fit_loop.epoch_loop, name) for name in needed):
        raise epochal.UsageError(
            "EpochalCheckpoint does not know the loops of this Lightning release. Install lightning 2.6, or use"
            " EpochalLogger alone."
        )


def logged_step(trainer: Any) -> int:
    """The step at which Lightning logged the batch, validation or epoch that has just ended."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped) - 1


def is_over(trainer: Any) -> bool:
    out_of_epochs = trainer.max_epochs is not None and 0 <= trainer.max_epochs <= trainer.current_epoch
    stops_early = trainer.should_stop and trainer.fit_loop._can_stop_early
    return bool(out_of_epochs or 0 <= trainer.max_steps <= trainer.global_step or stops_early)


def is_tuning(trainer: Any) -> bool:
    return any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)


class EpochMetrics:
    """What an epoch's metrics have added up so far, which Lightning's own checkpoint forgets."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._pending: dict[str, Any] = {}
        """Restored sums whose metrics have not been logged again yet, and so do not exist."""

    def _sums(self) -> dict[str, Any]:
        results = self._trainer.fit_loop.epoch_loop._results
        return {key: r for key, r in results.items() if r.is_tensor and r.meta.on_epoch and not r.has_reset}

    def _objects(self) -> dict[str, Metric]:
        modules = self._trainer.lightning_module.named_modules()
        return {name: module for name, module in modules if isinstance(module, Metric)}

    def state(self) -> dict[str, Any]:
        sums = {key: (r.value, getattr(r, "cumulated_batch_size", None)) for key, r in self._sums().items()}
        objects = {name: (dict(metric.metric_state), metric.update_count) for name, metric in self._objects().items()}
        state: dict[str, Any] = apply_to_collection(
            {"sums": self._pending | sums, "objects": objects}, torch.Tensor, torch.Tensor.cpu
        )
        return state

    def load(self, state: dict[str, Any]) -> None:
        self._pending = dict(state.get("sums", {}))
        for name, metric in self._objects().items():
            values, count = state.get("objects", {}).get(name, ({}, 0))
            for key, value in apply_to_collection(values, torch.Tensor, torch.Tensor.to, metric.device).items():
                setattr(metric, key, value)
            metric._update_count = count

    def catch_up(self) -> None:
        """Call it after each step."""
        for key, result in self._sums().items() if self._pending else ():
            if key in self._pending:
                value, count = self._pending.pop(key)
                meta = result.meta
                combine = torch.max if meta.is_max_reduction else torch.min if meta.is_min_reduction else torch.add
                result.value = combine(result.value, value.to(result.value.device))
                if count is not None:
                    result.cumulated_batch_size = result.cumulated_batch_size + count.to(result.value.device)

    def end_epoch(self) -> None:
        self._pending = {}


class Seams:
    """Calls back after each optimizer step that does not end its epoch, and after each epoch."""

    def __init__(self, trainer: Any, after_step: Callable[[], None], after_epoch: Callable[[], None]) -> None:
        self._fit, self._epoch = fit, epoch = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self._at_epoch_start: dict[str, Any] | None = None
        self._resumed: dict[str, Any] | None = None
        self._skips = False
        self._metrics = EpochMetrics(trainer)
        self._start_epoch, end_step, end_epoch = epoch.on_run_start, epoch.on_advance_end, fit.on_advance_end

        def on_step_end(*args: Any) -> None:
            self._metrics.catch_up()
            end_step(*args)
            is_last = epoch._is_training_done or (trainer.should_stop and fit._can_stop_early)
            if not is_last and not epoch._should_accumulate():
                after_step()

        def on_epoch_end() -> None:
            end_epoch()
            self._at_epoch_start = None
            self._metrics.end_epoch()
            after_epoch()

        epoch.on_run_start, epoch.on_advance_end, fit.on_advance_end = self._on_epoch_start, on_step_end, on_epoch_end

    def remove(self) -> None:
        del self._epoch.on_run_start, self._epoch.on_advance_end, self._fit.on_advance_end

    def position(self) -> dict[str, Any]:
        """What Lightning's checkpoint lacks. `epoch_start` is None between epochs."""
        metrics = self._metrics.state() if self._at_epoch_start else {}
        return {"version": 1, "now": _random_state(), "epoch_start": self._at_epoch_start, "metrics": metrics}

    def resume(self, position: dict[str, Any], skip_seen_batches: bool) -> None:
        if position["epoch_start"] is None:
            self._forget_restart()
            _set_random_state(position["now"])
            return
        self._resumed, self._skips = position, skip_seen_batches
        if skip_seen_batches:
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")

    def _on_epoch_start(self, fetcher: Any) -> None:
        resumed, self._resumed = self._resumed, None
        if resumed is None:
            self._at_epoch_start = _random_state()
            self._start_epoch(fetcher)
            return
        self._at_epoch_start = resumed["epoch_start"]
        self._metrics.load(resumed.get("metrics", {}))
        if self._skips and not fetcher.combined_loader._state_dicts():
            self._skip_seen_batches(fetcher, resumed["epoch_start"])
        else:
            self._start_epoch(fetcher)
        self._forget_restart()
        _set_random_state(resumed["now"])

    def _skip_seen_batches(self, fetcher: Any, random_state: dict[str, Any]) -> None:
        seen = self._epoch.batch_progress.current.completed
        if self._fit.trainer.is_global_zero:
            print(f"epochal: Reading past the {seen} batches of this epoch that were trained on.", file=sys.stderr)
        _set_random_state(random_state)
        if self._fit.trainer.current_epoch > 0:  # The first epoch keeps the iterator that was made with the loader.
            iter(fetcher)
        for _ in range(seen):
            next(fetcher, None)

    def _forget_restart(self) -> None:
        """Lightning would make up for the bookkeeping that its own checkpoints lack."""
        for loop in (self._fit, self._epoch, self._epoch.val_loop):
            loop.on_iteration_done()


def _random_state() -> dict[str, Any]:
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,  # type: ignore[no-untyped-call]
    }


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
