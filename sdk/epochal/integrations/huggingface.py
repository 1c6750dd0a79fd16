"""A callback for the `Trainer` of Hugging Face Transformers."""

import inspect
import json
import shutil
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, Unpack

import epochal
from epochal.integrations import _common

with _common.needing("huggingface", "'transformers[torch]'"):
    from transformers import Trainer, TrainerCallback, set_seed

__all__ = ["EpochalCallback"]

_STATE = "trainer_state.json"


class EpochalCallback(TrainerCallback):
    """Records metrics and config, stores the trainer's checkpoints, stops when told to, and resumes.

    It takes the arguments of `epochal.init`. Pass it in `Trainer(callbacks=[...])`.
    """

    def __init__(self, **options: Unpack[_common.Options]) -> None:
        self._options = _common.checked(options, "EpochalCallback")
        self._trainer: Any = None
        self._run: epochal.Run | None = None
        self._restored: Path | None = None
        self._has_trained = self._stopping = self._was_over = False
        self._epoch_logged_at: int | None = None

    @property
    def run(self) -> "epochal.Run | None":
        """None until the trainer has started to train or has logged."""
        return self._run

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """No event comes early enough to resume, and none names the trainer. So this finds it, and wraps `train`."""
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), Trainer):
            frame = frame.f_back
        if frame:
            self._trainer = trainer = frame.f_locals["self"]
            trainer.train = self._resuming(trainer.train)

    def _resuming(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def train(resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("trial") is not None:
                raise epochal.UsageError("EpochalCallback cannot follow hyperparameter_search. Use `epochal sweep`.")
            run = self._open()
            try:
                self._restored = None if self._has_trained else self._restore(run)
                self._has_trained = True
                return original(str(self._restored) if self._restored else resume_from_checkpoint, *args, **kwargs)
            except BaseException as error:
                self._run, self._has_trained, self._stopping = None, False, False
                _common.end_run(run, error)
                raise
            finally:
                vars(self._trainer).pop("_run_epoch", None)
                self._was_over = False
                self._clean()

        return train

    def _open(self) -> "epochal.Run":
        if self._trainer is None:
            raise epochal.UsageError(
                "EpochalCallback was added too late to resume. Pass it in Trainer(callbacks=[...])."
            )
        if self._run is None:
            args, model_config = self._trainer.args, getattr(self._trainer.model, "config", None)
            found = args.to_dict()
            if model_config is not None and hasattr(model_config, "to_dict"):
                found["model"] = model_config.to_dict()
            named = {"name": args.run_name} if args.run_name and args.run_name != args.output_dir else {}
            self._run, replaced = _common.open_run(named | self._options, found, args.process_index, args.world_size)
            self._options |= {"id": self._run.id, "resume": "allow"}
            self._replace_arguments({key: value for key, value in replaced.items() if hasattr(args, key)})
        return self._run

    def _replace_arguments(self, replaced: Mapping[str, Any]) -> None:
        args = self._trainer.args
        for key, value in replaced.items():
            setattr(args, key, value)
        # The trainer's constructor has already used these two, which sweeps often vary.
        if "per_device_train_batch_size" in replaced:
            self._trainer._train_batch_size = args.train_batch_size
        if "seed" in replaced:
            set_seed(args.seed)

    def _restore(self, run: "epochal.Run") -> Path | None:
        folder = _common.scratch_folder(self._trainer.args.output_dir, run)
        shutil.rmtree(folder, ignore_errors=True)
        restored = run.restore_files(folder)
        if restored is None:
            return None
        if not (folder / _STATE).exists():
            raise epochal.CheckpointError(
                f"Checkpoint {restored.id} of run {run.id} was not made by a Trainer. Use another id."
            )
        if self._trainer.args.load_best_model_at_end:
            if run.rank == 0:
                self._fetch_best(run, folder)
            self._trainer.accelerator.wait_for_everyone()
        return folder

    def _fetch_best(self, run: "epochal.Run", restored: Path) -> None:
        """On another machine, the trainer would otherwise forget its best model and end with the last."""
        state = json.loads((restored / _STATE).read_text())
        step = state.get("best_global_step")
        if not step:
            return
        target = Path(self._trainer.args.output_dir, f"checkpoint-{step}")
        try:
            if step == state["global_step"]:
                shutil.copytree(restored, target, dirs_exist_ok=True)
            else:
                with epochal.Client() as client:
                    client.run(run.id).checkpoint(step).download(target)
        except epochal.EpochalError as error:
            if not target.is_dir():
                _common.warn_once(f"load_best_model_at_end cannot use step {step}: have the policy keep it. {error}")
                return
        (restored / _STATE).write_text(json.dumps(state | {"best_model_checkpoint": str(target)}))

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _ = self._open().should_stop  # From here on, the signals ask for a stop.
        if not self._restored:
            return
        path = self._restored / f"epochal-{args.process_index}.json"
        if path.exists() and hasattr(self._trainer, "_tr_loss"):
            unlogged = json.loads(path.read_text())
            _common.check_version(unlogged.get("version"), path)
            self._trainer._tr_loss += unlogged["loss"]
            self._trainer._globalstep_last_logged = unlogged["since_step"]
        if state.global_step >= state.max_steps:  # The trainer would take one more step before it noticed.
            self._was_over = control.should_training_stop = True
            self._trainer._run_epoch = lambda *_, **__: None

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # At an epoch's last step the stop waits for the epoch's own logging and evaluation.
        if not float(state.epoch).is_integer():
            self._poll(state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._poll(state, control)

    def _poll(self, state: Any, control: Any) -> None:
        if control.should_training_stop or state.global_step >= state.max_steps:
            return
        self._stopping = self._open().should_stop
        control.should_save |= self._stopping
        self._clean()  # Every rank has come here, so none still reads it.

    def _clean(self) -> None:
        if self._restored and self._trainer.args.local_process_index == 0:
            shutil.rmtree(self._restored, ignore_errors=True)
        self._restored = None

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        if self._was_over:
            return
        run = self._open()
        for key, value in (logs or {}).items():
            if isinstance(value, str):
                run.log_text(_series(key), value, state.global_step)
            elif value is not None and (key != "epoch" or self._epoch_logged_at != state.global_step):
                run.log({_series(key): value}, state.global_step)
        self._epoch_logged_at = state.global_step

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if folder.is_dir() and hasattr(self._trainer, "_tr_loss"):
            # The logged loss is a mean since the last log, which the trainer's own checkpoint forgets.
            unlogged = {"loss": self._trainer._tr_loss.item(), "since_step": self._trainer._globalstep_last_logged}
            (folder / f"epochal-{args.process_index}.json").write_text(json.dumps({"version": 1} | unlogged))
        self._open().save_files(folder, state.global_step)
        if self._stopping:
            raise _common.Stopped(0)


def _series(key: str) -> str:
    """The names that the trainer's TensorBoard and W&B callbacks use."""
    split, _, rest = key.partition("_")
    return f"{split}/{rest}" if split in ("eval", "test") and rest else f"train/{key}"
