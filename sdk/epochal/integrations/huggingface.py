"""A callback for the `Trainer` of Hugging Face Transformers."""

import inspect
import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

import epochal
from epochal.integrations import _common, _stages
from epochal.integrations._timing import SaveEvery, Timing

with _common.needing("huggingface", "'transformers[torch]'"):
    from transformers import Trainer, TrainerCallback
    from transformers.trainer_utils import get_last_checkpoint

    from epochal.integrations import _huggingface

__all__ = ["EpochalCallback"]

_STATE = "trainer_state.json"
_runs: "dict[str, epochal.Run]" = {}
"""A later callback opens the same run anew, and the earlier one's trainer may still evaluate."""


class EpochalCallback(TrainerCallback):
    """Records metrics and config, stores the trainer's checkpoints, stops when told to, and resumes.

    Pass it in `Trainer(callbacks=[...])`.

    Args:
        save_every: Make an interim save after this long without another, as in `epochal.init`. `"auto"` is the run's
            own, or else 10 minutes, or longer if saving would take over 2% of the time. None is never, and so is
            `"auto"` with `save_strategy="no"`.
        **options: The arguments of `epochal.init`, where `resume` defaults to `"allow"`, or `run`, an open run to use.
    """

    def __init__(self, *, save_every: SaveEvery = "auto", **options: Unpack[_common.Options]) -> None:
        self._options = _common.checked(options, "EpochalCallback")
        self._trainer: Any = None
        self._run_id: str | None = None
        self._is_configured = self._stopping = self._is_fork = self._is_over = False
        self._stage: _stages.Stage | None = None
        self._progress: _huggingface.Progress | None = None
        self._restored: Path | None = None
        self._timing, self._saving = Timing(save_every), ExitStack()
        self._is_interim = False
        self._interim_folder: Path | None = None
        self._saved_at = 0
        self._epoch_logged_at: int | None = None

    @property
    def run(self) -> "epochal.Run | None":
        """None until the trainer has started to train or has logged."""
        return _runs.get(self._run_id) if self._run_id else None

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """No event comes early enough to resume, and none names the trainer. So this finds it, and wraps `train`."""
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), Trainer):
            frame = frame.f_back
        if frame:
            self._follow(trainer := frame.f_locals["self"])
            trainer.train = self._resuming(trainer, trainer.train)

    def _follow(self, trainer: Any) -> None:
        if trainer is not self._trainer:
            self._trainer, self._is_configured, self._stage = trainer, False, None

    def _resuming(self, trainer: Any, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def train(resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("trial") is not None:
                raise epochal.UsageError("EpochalCallback cannot follow hyperparameter_search. Use `epochal sweep`.")
            self._follow(trainer)
            run = self._open()
            try:
                self._restore(run)
                if resume_from_checkpoint is True and not self._restored:
                    resume_from_checkpoint = get_last_checkpoint(trainer.args.output_dir) or True
                start = str(self._restored) if self._restored else resume_from_checkpoint
                self._progress = _huggingface.Progress(trainer, None if isinstance(start, bool | None) else Path(start))
                result = original(start, *args, **kwargs)
                assert self._stage
                # The one step between two stages keeps the next one's first evaluation off this one's last checkpoint.
                _stages.end(run, self._stage, trainer.state.global_step + 1)
                return result
            except BaseException as error:
                _runs.pop(run.id, None)
                self._options.pop("run", None)
                self._stopping = False
                _common.end_run(run, error)
                raise
            finally:
                if self._progress:
                    self._progress.remove()
                self._progress = None
                self._saving.close()
                self._clean()

        return train

    def _open(self) -> "epochal.Run":
        trainer, run = self._trainer, self.run
        if trainer is None:
            raise epochal.UsageError(
                "EpochalCallback was added too late to resume. Pass it in Trainer(callbacks=[...])."
            )
        if run and self._is_configured:
            return run
        args, found = trainer.args, _huggingface.config_of(trainer)
        remedy = "Start the script with torchrun. Without a GPU, also set use_cpu=True."
        _common.require_one_training(args.world_size > 1, remedy)
        named = {"name": args.run_name} if args.run_name and args.run_name != args.output_dir else {}
        run = run or _common.open_run(named | self._options, args.process_index, args.world_size)
        self._options |= {"id": run.id, "resume": "allow"}
        changeable = _huggingface.changeable(trainer).__contains__
        _huggingface.replace_arguments(trainer, _common.configure(run, self._options.get("config"), found, changeable))
        self._run_id, _runs[run.id], self._is_configured = run.id, run, True
        return run

    def _restore(self, run: "epochal.Run") -> None:
        self._stage, self._is_fork, self._is_over = _stages.begin(run), False, False
        folder = _common.scratch_folder(self._trainer.args.output_dir, run)
        shutil.rmtree(folder, ignore_errors=True)
        restored = run.restore_files(folder, stage=self._stage.number)
        if restored is None:
            return
        if not (folder / _STATE).exists():
            if restored.export:
                shutil.rmtree(folder, ignore_errors=True)
                return
            raise epochal.CheckpointError(
                f"Checkpoint {restored.id} of run {run.id} was not made by a Trainer. Use another id."
            )
        state = json.loads((folder / _STATE).read_text())
        self._restored, self._is_fork, self._is_over = folder, restored.run != run.id, restored.ends_stage
        self._stage = self._stage._replace(offset=restored.step - state["global_step"])
        if self._trainer.args.load_best_model_at_end:
            if run.rank == 0 and state.get("best_global_step"):
                self._fetch_best(run, restored, folder, state)
            _huggingface.copy_to_other_hosts(self._trainer, folder / _STATE)

    def _fetch_best(
        self, run: "epochal.Run", newest: "epochal.Checkpoint", restored: Path, state: dict[str, Any]
    ) -> None:
        """On another machine, the trainer would otherwise forget its best model and end with the last."""
        best = state["best_global_step"]
        step = best + newest.step - state["global_step"]
        target = Path(self._trainer.args.output_dir, f"checkpoint-{best}")
        try:
            if best == state["global_step"]:
                newest.download(target)
            else:
                with epochal.Client() as client:
                    client.run(run.id).checkpoint(step).download(target)
        except epochal.EpochalError as error:
            ranks = self._trainer.args.world_size if _huggingface.is_sharded_over_hosts(self._trainer) else 0
            needed = [_STATE, *(f"epochal-{rank}.json" for rank in range(ranks))]
            if self._is_fork or not all((target / name).exists() for name in needed):
                # The trainer chooses among the checkpoints that follow, instead of waiting for one to beat a lost one.
                lost = dict.fromkeys(("best_metric", "best_global_step", "best_model_checkpoint"))
                (restored / _STATE).write_text(json.dumps(state | lost))
                if not self._is_fork:
                    _common.warn_once(
                        f"load_best_model_at_end cannot use step {step}: have the policy keep it. {error}"
                    )
                return
        (restored / _STATE).write_text(json.dumps(state | {"best_model_checkpoint": str(target)}))

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _ = self._open().should_stop  # From here on, the signals ask for a stop.
        self._timing.start(self._open(), is_wanted=args.save_strategy != "no")
        self._saved_at = state.global_step
        if self._progress:
            self._progress.begin(self._is_fork, self._is_over)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._remove(self._interim_folder)  # Before the trainer's next save would count it.
        self._interim_folder = None
        # At an epoch's last step the stop waits for the epoch's own logging and evaluation.
        if not float(state.epoch).is_integer():
            self._poll(state, control)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if run := self.run:
            _common.show_progress(run)

    on_substep_end = on_prediction_step

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if control.should_training_stop and args.save_strategy == "steps":
            control.should_save |= state.global_step > self._saved_at  # Else a restart would go on past an early stop.
        self._poll(state, control)

    def _poll(self, state: Any, control: Any) -> None:
        if control.should_training_stop or state.global_step >= state.max_steps:
            return
        run = self._open()
        is_wanted = run.should_save and state.global_step > self._saved_at  # Else it waits for the next step.
        self._stopping = run.should_stop
        self._clean()  # Every rank has come here, so none still reads them.
        self._is_interim = is_wanted and not (control.should_save or self._stopping)
        control.should_save |= is_wanted or self._stopping
        self._saving.close()
        if self._is_interim:
            self._saving.enter_context(_huggingface.saving_aside(self._trainer))
        if self._is_interim and not control.should_evaluate:
            self._saving.enter_context(self._timing.saving(run))

    def _clean(self) -> None:
        self._remove(self._restored)
        self._remove(self._interim_folder)
        self._restored = self._interim_folder = None

    def _remove(self, folder: Path | None) -> None:
        if folder and self._trainer.args.local_process_index == 0:
            shutil.rmtree(folder, ignore_errors=True)

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        run = self._open()
        step = (self._stage or _stages.begin(run)).offset + state.global_step
        if not self._progress and args.load_best_model_at_end and state.best_model_checkpoint:
            step += state.best_global_step != state.global_step  # These scores are not the last checkpoint's.
        for key, value in (logs or {}).items():
            if isinstance(value, str):
                run.log_text(_series(key), value, step)
            elif value is not None and (key != "epoch" or self._epoch_logged_at != step):
                run.log({_series(key): value}, step)
        self._epoch_logged_at = step

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run, folder = self._open(), Path(args.output_dir, f"checkpoint-{state.global_step}")
        stage, self._saved_at = self._stage or _stages.begin(run), state.global_step
        if self._progress and (folder.is_dir() or args.process_index):
            self._progress.write(folder)
            _huggingface.hide_tokens(args, folder)
        # An evaluation since the last look may have made this step the best, or the last.
        interim = self._is_interim and state.best_global_step != state.global_step and not control.should_training_stop
        self._is_interim, self._interim_folder = False, folder if interim else None
        run.save_files(folder, stage.offset + state.global_step, export=False, stage=stage.number, interim=interim)
        self._saving.close()
        _huggingface.rotate(self._trainer)
        if self._stopping:
            raise _common.Stopped(0)


def _series(key: str) -> str:
    """The names that the trainer's TensorBoard and W&B callbacks use."""
    split, _, rest = key.partition("_")
    return f"{split}/{rest}" if split in ("eval", "test") and rest else f"train/{key}"
