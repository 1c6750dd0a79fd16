"""Where Lightning's strategies write and read a checkpoint, and how they load it."""

import argparse
import collections
import inspect
import pathlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

import epochal
from epochal.integrations import _common

_NODES = ("Any", "Boolean", "Bytes", "Float", "Integer", "Path", "String")


def plain_types() -> list[Any]:
    """Common in hyperparameters, and harmless to unpickle."""
    types: list[Any] = [argparse.Namespace, pathlib.Path, pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath]
    if omegaconf := sys.modules.get("omegaconf"):
        nodes = [getattr(omegaconf.nodes, f"{kind}Node") for kind in _NODES]
        types += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
        types += [*nodes, Any, collections.defaultdict, dict, list, int, float, bool, str]
    return types


def of_this_host(trainer: Any, folder: pathlib.Path) -> pathlib.Path:
    """The folder of the host's first rank. Each rank may have a root of its own, as under Hydra."""
    if not torch.distributed.is_initialized() or torch.distributed.get_world_size() != trainer.world_size:
        return folder
    folders: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(folders, (trainer.node_rank, folder.absolute()))
    return pathlib.Path(next(path for node, path in folders if node == trainer.node_rank))


@contextmanager
def keeping(trainer: Any, path: pathlib.Path | None) -> Iterator[None]:
    """The sharding strategies would give every rank the path of rank 0, which another host may not have."""
    strategy, broadcast = trainer.strategy, trainer.strategy.broadcast
    strategy.broadcast = lambda obj, src=0: obj if path and obj is path else broadcast(obj, src)
    try:
        yield
    finally:
        del strategy.broadcast


def load_from(
    trainer: Any, path: pathlib.Path | None, built: dict[str, Any] | None, note_weights_only: Callable[[bool], None]
) -> None:
    """`fit` has chosen its `ckpt_path` before any callback runs, so the choice is replaced where it is used."""
    connector, asked, settings = trainer._checkpoint_connector, _weights_only_of_fit(), ExitStack()
    for name in ("resume_start", "restore_optimizers_and_schedulers"):
        vars(connector).pop(name, None)

    def keep_own_settings(then: Any) -> None:
        now, quiet = trainer.lightning_module.hparams, not trainer.is_global_zero
        settings.enter_context(settings_of(trainer).loading(built, then, now, quiet=quiet))

    def resume_start(checkpoint_path: Any = None, weights_only: bool | None = None) -> None:
        del connector.resume_start
        weights_only = asked if weights_only is None else weights_only
        note_weights_only(weights_only is not False)
        if path and trainer.strategy.restore_checkpoint_after_setup:  # It loads the optimizers with the model.
            keep_own_settings(None)
        with torch.serialization.safe_globals(plain_types() if path else []), keeping(trainer, path):
            connector.resume_start(path or checkpoint_path, weights_only=weights_only)

    def restore_optimizers() -> None:
        del connector.restore_optimizers_and_schedulers
        if not trainer.strategy.restore_checkpoint_after_setup:
            keep_own_settings(None if built else connector._loaded_checkpoint.get("hyper_parameters"))
        with settings:
            connector.restore_optimizers_and_schedulers()

    connector.resume_start = resume_start
    if path:
        connector.restore_optimizers_and_schedulers = restore_optimizers


def _weights_only_of_fit() -> bool | None:
    """Lightning does not pass it on to a strategy that loads after its setup."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "_run" and "weights_only" in frame.f_locals):
        frame = frame.f_back
    return frame.f_locals["weights_only"] if frame else None


def settings_of(trainer: Any) -> "epochal.OptimizerSettings":
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    return epochal.OptimizerSettings({"optimizers": list(trainer.optimizers), "schedulers": schedulers})


def warn_if_unloadable(path: pathlib.Path) -> None:
    """Now, and not when a week-old run fails to resume."""
    if (path := path / "meta.pt" if path.is_dir() else path).is_file():
        with torch.serialization.safe_globals(plain_types()):
            refused = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if refused:
            _common.warn_once(
                f"The checkpoint holds {', '.join(sorted(refused))}, which torch refuses to load by default. For this"
                " run to resume, pass weights_only=False to trainer.fit."
            )
