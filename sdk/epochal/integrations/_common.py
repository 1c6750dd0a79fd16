"""What the integrations share: opening a run for a framework's ranks, ending it, and warnings."""

import argparse
import dataclasses
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, TypedDict

import epochal

_said: set[str] = set()


class InitOptions(TypedDict, total=False):
    """As for `epochal.init`, except that `resume` defaults to "allow"."""

    project: str
    name: str
    id: str
    resume: Literal["never", "allow", "must"]
    config: object
    tags: Sequence[str]
    group: str
    policy: "epochal.Policy | Mapping[str, Any]"
    strict: bool


class Options(InitOptions, total=False):
    run: "epochal.Run"
    """An open run to use instead."""


class Stopped(SystemExit):
    """Leaves the script after the last save, so that it does not go on to test or publish a half-trained model."""


@contextmanager
def needing(module: str, package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise epochal.MissingLibraryError(
            f"epochal.integrations.{module} needs {error.name}, which is not installed. Run: pip install {package}"
        ) from error


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        logging.getLogger("epochal").warning("epochal: %s", message)


def checked(options: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The run opens later, and a misspelt argument should show on the line that has it."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise epochal.UsageError(
            f"{owner} has no argument {unknown[0]!r}. For the run it takes {', '.join(Options.__annotations__)}."
        )
    given = {key: value for key, value in options.items() if value is not None}
    if "run" in given and (others := [key for key in given if key not in ("run", "config")]):
        raise epochal.UsageError(f"{owner} has been given an open run, so pass {others[0]} to epochal.init instead.")
    if options.get("resume") == "must" and not options.get("id") and not epochal.Settings().job:
        raise epochal.UsageError('resume="must" needs the id of the run to resume.')
    return given


def fields(config: object) -> dict[str, Any]:
    if config is None:
        return {}
    if isinstance(config, Mapping):
        return {key: _item(config, key) for key in config}
    if isinstance(config, argparse.Namespace | SimpleNamespace) or dataclasses.is_dataclass(config):
        names = [field.name for field in dataclasses.fields(config)] if dataclasses.is_dataclass(config) else None
        return {name: getattr(config, name) for name in names or vars(config)}
    raise epochal.UsageError(
        f"config must be a dict, an argparse.Namespace or a dataclass, not {type(config).__name__}."
    )


def _item(config: Mapping[str, Any], key: str) -> Any:
    """OmegaConf raises for a `???`, and for an interpolation that fails."""
    try:
        return config[key]
    except Exception:
        return "???"


def new_id() -> str:
    """Longer than the ids of forks, for whose settings `init` would wait out an outage."""
    return secrets.token_hex(8)


def rank() -> int:
    """As torch has it, or else the launcher."""
    if group := _process_group():
        return int(group.get_rank())
    return next(
        (int(text) for name in ("RANK", "LOCAL_RANK") if (text := os.environ.get(name, "")).isdecimal() and int(text)),
        0,
    )


def world_size() -> int:
    size = os.environ.get("WORLD_SIZE", "")
    return int(group.get_world_size()) if (group := _process_group()) else int(size) if size.isdecimal() else 1


def _process_group() -> Any:
    distributed: Any = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def is_first_node() -> bool:
    """Also true outside a job."""
    return not epochal.Settings().job or os.environ.get("NODE_RANK", "0") == "0"


def require_one_training(is_distributed: bool, remedy: str) -> None:
    """The first node may train alone, after the others have finished."""
    if not is_distributed and not is_first_node():
        raise epochal.UsageError(f"The job has several nodes, but each would train a copy of its own. {remedy}")


def open_run(options: Mapping[str, Any], rank: int = 0, size: int = 1) -> "epochal.Run":
    run: epochal.Run | None = options.get("run")
    arguments: dict[str, Any] = {"resume": "allow" if "id" in options else "never", **options, "config": None}
    # The framework knows the ranks. Lightning's own launcher and Slurm do not set the variables that `init` reads.
    return run or epochal.init(**arguments, rank=rank, world_size=size)


def configure(
    run: "epochal.Run", own: object, found: Mapping[str, Any], can_change: Callable[[str], bool]
) -> dict[str, Any]:
    """Record the script's config and the framework's. Returns the framework's values that a job or a fork replaces.

    The model has been built by now, so a setting that would not take effect any more ends the run.
    """
    config = dict(found)
    try:
        changed = run.update_config(own, built=True)
        replaced = run.update_config(config, built=True)
        if late := [path for path in dict.fromkeys(changed + replaced) if path not in replaced or not can_change(path)]:
            raise epochal.UsageError(
                f"Run {run.id} sets {', '.join(late)}, but the script has already built its model or trainer with"
                " another value. In a job, pass the settings in the command: {overrides} for Hydra, or {flags} for"
                " argparse. Or call run = epochal.init(config=...) first, and give run=run to the callback."
            )
    except epochal.UsageError as error:
        end_run(run, error)
        raise
    return {key: config[key] for key in found if any(f"{path}.".startswith(f"{key}.") for path in replaced)}


def end_run(run: "epochal.Run", error: BaseException) -> None:
    if isinstance(error, Stopped):
        run.__exit__(None, None, None)
    else:
        run.__exit__(type(error), error, error.__traceback__)


def scratch_folder(root: str, run: "epochal.Run") -> Path:
    """The same for all ranks, because each may write or read a shard."""
    return Path("." if "://" in root else root, f".epochal-{run.id}")


def check_version(version: object, path: Path) -> None:
    if version != 1:
        raise epochal.CheckpointError(f"{path.name} has version {version}, and this release reads 1. Upgrade epochal.")


def show_progress(run: "epochal.Run") -> None:
    """An evaluation logs only at its end, and is no stall. It may come after the run has finished."""
    with suppress(epochal.UsageError):
        run.log({})
