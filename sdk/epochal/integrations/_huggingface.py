"""The parts of `EpochalCallback` that know the insides of the `Trainer`: its arguments and its progress."""

import copy
import enum
import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers.trainer
from accelerate.utils import broadcast_object_list  # type: ignore[import-untyped]
from transformers import EarlyStoppingCallback, set_seed

import epochal
from epochal.integrations import _common, _hosts

_OPTIMIZER = frozenset(
    {"learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "optim", "optim_args"}
)
_SCHEDULER = frozenset({"lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps"})
_BATCH = frozenset({"per_device_train_batch_size", "gradient_accumulation_steps", "max_grad_norm"})
_OTHERS = frozenset(
    {
        *("max_steps", "num_train_epochs", "ignore_data_skip", "auto_find_batch_size", "neftune_noise_alpha"),
        *("logging_strategy", "logging_steps", "logging_first_step", "logging_nan_inf_filter", "run_name"),
        *("eval_strategy", "eval_steps", "eval_delay", "eval_on_start", "eval_accumulation_steps"),
        *("per_device_eval_batch_size", "prediction_loss_only", "torch_empty_cache_steps"),
        *("output_dir", "save_strategy", "save_steps", "save_total_limit", "save_only_model"),
        *("load_best_model_at_end", "greater_is_better", "train_sampling_strategy", "length_column_name"),
        *("dataloader_drop_last", "dataloader_num_workers", "dataloader_pin_memory"),
        *("dataloader_persistent_workers", "dataloader_prefetch_factor"),
    }
)


def config_of(trainer: Any) -> dict[str, Any]:
    found: dict[str, Any] = trainer.args.to_dict()
    if hasattr(model_config := getattr(trainer.model, "config", None), "to_dict"):
        found["model"] = model_config.to_dict()  # type: ignore[union-attr]
    return found


def changeable(trainer: Any) -> frozenset[str]:
    """The arguments that are still to be read. Any other may have been used, also by a subclass."""
    if trainer.is_deepspeed_enabled:  # Its "auto" values have been filled in.
        return _OTHERS
    has_optimizer = trainer.optimizer is not None or trainer.optimizer_cls_and_kwargs is not None
    names = _OTHERS | _BATCH
    if trainer.model_init:  # Otherwise the weights have been drawn.
        names |= {"seed"}
    if not has_optimizer:
        names |= _OPTIMIZER
    if trainer.lr_scheduler is None:
        names |= _SCHEDULER
    return names


def replace_arguments(trainer: Any, settings: Mapping[str, Any]) -> None:
    """Apply a job's or a fork's settings as the two constructors would have, since those cannot be run again."""
    if not settings:
        return
    args = trainer.args
    try:
        for key, value in settings.items():
            old = getattr(args, key)
            setattr(args, key, type(old)(value) if isinstance(old, enum.Enum) else value)
        if args.eval_strategy == "steps" and not args.eval_steps:
            args.eval_steps = args.logging_steps
        if args.load_best_model_at_end and args.metric_for_best_model is None:
            args.metric_for_best_model, args.greater_is_better = "loss", bool(args.greater_is_better)
        args._validate_args()
        trainer._validate_args()
    except (ValueError, TypeError) as error:
        raise epochal.UsageError(f"The trainer cannot take the run's {', '.join(settings)}: {error}") from error
    if "per_device_train_batch_size" in settings:
        trainer._train_batch_size = args.train_batch_size
    if "neftune_noise_alpha" in settings:
        trainer.neftune_noise_alpha = args.neftune_noise_alpha
    if "seed" in settings:
        set_seed(args.seed)


def hide_tokens(args: Any, folder: Path) -> None:
    """The trainer pickles its arguments into each checkpoint, tokens and all."""
    tokens = [name for name in ("hub_token", "push_to_hub_token") if getattr(args, name, None)]
    if tokens and args.should_save and (path := folder / "training_args.bin").exists():
        shareable = copy.copy(args)
        vars(shareable).update(dict.fromkeys(tokens))
        torch.save(shareable, path)


def copy_to_other_hosts(trainer: Any, path: Path) -> None:
    """Rank 0's text of a small file. Ranks whose trainers' states differ would wait for each other in a barrier."""
    args = trainer.args
    (text,) = broadcast_object_list([path.read_text() if args.process_index == 0 else None])
    if args.local_process_index == 0 and path.read_text() != text:
        path.write_text(text)
    trainer.accelerator.wait_for_everyone()


def is_sharded_over_hosts(trainer: Any) -> bool:
    return (trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled) and not _hosts.is_one(trainer.args.world_size)


def rotate(trainer: Any) -> None:
    """The trainer applies `save_total_limit` only on rank 0's host, and the others' shards would fill their disks."""
    args = trainer.args
    if not args.save_total_limit or args.save_on_each_node or _hosts.is_one(args.world_size):
        return
    folders = [path for path in Path(args.output_dir).glob("checkpoint-*") if path.name[11:].isdecimal()]
    (kept,) = broadcast_object_list([{path.name for path in folders}])
    for path in folders if args.local_process_index == 0 else ():
        if path.name not in kept:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def saving_aside(trainer: Any) -> Iterator[None]:
    """A checkpoint that the trainer did not plan pushes none of its own out of `save_total_limit`, nor to the Hub."""
    args = trainer.args
    before = args.save_total_limit, args.push_to_hub
    args.save_total_limit, args.push_to_hub = None, False
    try:
        yield
    finally:
        args.save_total_limit, args.push_to_hub = before


def _make_moments(trainer: Any, checkpoint: str | None) -> None:
    """Accelerate loads sharded moments of FSDP 1 only into those that exist, and a new optimizer has none."""
    plugin = trainer.accelerator.state.fsdp_plugin if trainer.is_fsdp_enabled else None
    if plugin and plugin.fsdp_version == 1 and checkpoint and Path(checkpoint, "optimizer_0").is_dir():
        from torch.distributed.checkpoint.state_dict import _init_optim_state

        _init_optim_state(trainer.optimizer.optimizer)


def _complete_best_checkpoint(trainer: Any, since: float) -> None:
    """All ranks load it together, and each may read what another has written."""
    args, state = trainer.args, trainer.state
    if not (args.load_best_model_at_end and is_sharded_over_hosts(trainer)):
        return
    (best,) = broadcast_object_list([state.best_model_checkpoint])
    if best and not (state.best_model_checkpoint and Path(state.best_model_checkpoint).name == Path(best).name):
        state.best_model_checkpoint = str(Path(args.output_dir, Path(best).name))
    if not best:
        state.best_model_checkpoint = None
        return
    folder, is_writer = Path(state.best_model_checkpoint), args.local_process_index == 0
    _hosts.complete(folder, lambda name: not name.startswith("optimizer"), since, is_writer, args.device)


@contextmanager
def _best_model_from_rank_0(trainer: Any) -> Iterator[None]:
    """Only its host has the best checkpoint. The other hosts' ranks would go on to evaluate the last weights."""
    is_replicated = isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    if _hosts.is_one(trainer.args.world_size) or not (is_replicated and trainer.args.load_best_model_at_end):
        yield
        return
    trained = {name for name, parameter in trainer.model.named_parameters() if parameter.requires_grad}
    if trainer.args.process_index:
        trainer._load_best_model = lambda: None
    yield
    weights = [parameter for name, parameter in trainer.model.named_parameters() if name in trained]
    for tensor in (*weights, *trainer.model.buffers()):
        received = tensor.detach().to(trainer.args.device).contiguous()
        torch.distributed.broadcast(received, 0)
        if received.data_ptr() != tensor.data_ptr() and not torch.equal(received.to(tensor.device), tensor):
            tensor.detach().copy_(received)


class Progress:
    """What the trainer's own checkpoint forgets, which goes beside it as `epochal-RANK.json`.

    It follows one call of `train`, and hooks into the trainer until `remove`.
    """

    def __init__(self, trainer: Any, restored: Path | None) -> None:
        self._trainer = trainer
        self._saved = _read(restored, trainer.args.process_index) if restored else {}
        self._earlier = float(self._saved.get("seconds", 0))
        """The seconds that earlier attempts spent on the steps before the checkpoint."""
        self._began = time.time()
        self._built: dict[str, Any] = {}
        finalize = trainer._finalize_training

        def finalize_whole(trial: Any, samples: int, start: float) -> Any:
            _complete_best_checkpoint(trainer, self._began)
            with _best_model_from_rank_0(trainer):
                return finalize(trial, samples, start - self._earlier)

        trainer._finalize_training = finalize_whole
        self._patches = ExitStack()
        if restored:
            self._keep_own_settings()

    def _keep_own_settings(self) -> None:
        trainer, settings = self._trainer, ExitStack()
        module: Any = transformers.trainer
        load, load_engine = trainer._load_optimizer_and_scheduler, module.deepspeed_load_checkpoint

        def begin() -> None:
            quiet = trainer.args.process_index > 0
            settings.enter_context(self._settings().loading(self._saved.get("built"), quiet=quiet))

        def load_engine_first(*args: Any, **kwargs: Any) -> None:
            """DeepSpeed loads the optimizer with the model."""
            self._patches.close()
            begin()
            load_engine(*args, **kwargs)

        def load_with_own_settings(checkpoint: str | None) -> None:
            if not trainer.is_deepspeed_enabled:
                begin()
            with settings:
                _make_moments(trainer, checkpoint)
                load(checkpoint)

        trainer._load_optimizer_and_scheduler = load_with_own_settings
        if trainer.is_deepspeed_enabled:
            module.deepspeed_load_checkpoint = load_engine_first
            self._patches.callback(setattr, module, "deepspeed_load_checkpoint", load_engine)

    def _settings(self) -> "epochal.OptimizerSettings":
        trainer = self._trainer
        return epochal.OptimizerSettings({"optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler})

    def begin(self, is_fork: bool, has_stopped: bool) -> None:
        """Call it when the trainer has loaded the checkpoint."""
        trainer, state, saved = self._trainer, self._trainer.state, self._saved
        self._began, self._built = time.time(), self._settings().built
        state.compute_steps(trainer.args, state.max_steps)  # The checkpoint's intervals would win over the arguments.
        if saved:
            # The logged loss is a mean since the last log, and the final one a mean since the first step.
            trainer._tr_loss += saved["loss"]
            trainer._globalstep_last_logged = saved["since_step"]
            trainer._total_loss_scalar = saved.get("logged_loss", -saved["loss"])
            trainer._initial_global_step = saved.get("first_step", state.global_step)
        if not is_fork:  # A fork is a new try, so its patience is whole.
            for stopper, waited in zip(self._stoppers(), saved.get("waited", []), strict=False):
                stopper.early_stopping_patience_counter = waited
                has_stopped |= waited >= max(stopper.early_stopping_patience, 1)
        if has_stopped or state.global_step >= state.max_steps:  # The trainer would take a step before it noticed.
            trainer.control.should_training_stop = True
            trainer._run_epoch = lambda *_, **__: None

    def write(self, folder: Path) -> None:
        trainer = self._trainer
        progress = {
            "version": 1,
            "built": self._built,
            "loss": trainer._tr_loss.item(),
            "since_step": trainer._globalstep_last_logged,
            "logged_loss": trainer._total_loss_scalar,
            "first_step": trainer._initial_global_step,
            "seconds": self._earlier + time.time() - self._began,
            "waited": [stopper.early_stopping_patience_counter for stopper in self._stoppers()],
        }
        folder.mkdir(parents=True, exist_ok=True)  # With save_only_model, no other host has it yet.
        (folder / f"epochal-{trainer.args.process_index}.json").write_text(json.dumps(progress))

    def remove(self) -> None:
        self._patches.close()
        for name in ("_run_epoch", "_finalize_training", "_load_best_model", "_load_optimizer_and_scheduler"):
            vars(self._trainer).pop(name, None)

    def _stoppers(self) -> list[EarlyStoppingCallback]:
        return [each for each in self._trainer.callback_handler.callbacks if isinstance(each, EarlyStoppingCallback)]


def _read(folder: Path, rank: int) -> dict[str, Any]:
    """A rank that is new since the checkpoint takes after rank 0."""
    for path in (folder / f"epochal-{rank}.json", folder / "epochal-0.json"):
        if path.exists():
            saved: dict[str, Any] = json.loads(path.read_text())
            _common.check_version(saved.get("version"), path)
            return saved
    return {}
