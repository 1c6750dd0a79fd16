"""Describes and runs recipes. Internal: the agent runs this with the job's Python, which may not be its own.

python -m epochal_worker.launch --describe
python -m epochal_worker.launch [--ranks N [--several-nodes]] NAME CONFIG_JSON_FILE
"""

import importlib
import inspect
import json
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from epochal import EpochalError, UsageError
from epochal.protocol.base import describe_errors, suggest

ARGUMENTS = (
    "-c",
    "import sys; sys.path[:] = filter(None, sys.path);"
    " from epochal_worker.launch import main; sys.exit(main(sys.argv[1:]))",
)
"""As `-m`, less the working directory, whose files could hide a library. Python 3.10 has no `-P`."""
USAGE = "Usage: python -m epochal_worker.launch --describe | [--ranks N [--several-nodes]] NAME CONFIG_JSON_FILE"


def describe() -> dict[str, dict[str, Any]]:
    """Every recipe that this Python can run. One that it cannot must not hide the others."""
    described = {}
    for name, entry in sorted(_installed().items()):
        try:
            recipe = _load(entry)
            schema = recipe.Config.model_json_schema()
        except Exception as error:
            print(f"Skipping the recipe {name}: {_one_line(error)}", file=sys.stderr)
        else:
            text = inspect.getdoc(recipe) or ""
            described[name] = {"description": text, "config_schema": schema, "several_nodes": _spans_nodes(recipe)}
    return described


def launch(name: str, config_file: Path) -> None:
    entry, values = _find(name), _read_config(config_file)
    recipe = _load(entry)
    try:
        config = recipe.Config.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"Bad config for the recipe {name}: {describe_errors(error.errors())}") from None
    recipe.train(config)


def launch_ranks(count: int, name: str, config_file: str, several_nodes: bool = False) -> int:
    """Run the recipe under torchrun, and return the exit code that one process would have given.

    torchrun's own is 1 whatever happened, and its report would push the recipe's error out of the run's last lines.
    """
    if several_nodes and not _spans_nodes(_load(_find(name))):
        raise UsageError(f"The recipe {name} trains on one node. Submit it without --nodes.")
    try:
        torchrun = importlib.import_module("torch.distributed.run")
        from torch.distributed.elastic.multiprocessing.api import SignalException
        from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    except ImportError as error:
        raise UsageError(f"Several GPUs need torchrun, which {sys.executable} lacks ({error}). Use --gpus 1.") from None
    meeting = []  # Several nodes meet by the job's variables.
    if not several_nodes:
        if sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        # Port 0 is a free one, so that such jobs can share a host.
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    rank = [sys.executable, *ARGUMENTS, name, config_file]
    try:
        torchrun.run(torchrun.parse_args([*meeting, f"--nproc-per-node={count}", "--no-python", *rank]))
    except SignalException:
        return 128 + signal.SIGTERM
    except ChildFailedError as error:
        return exit_code([(failure.timestamp, failure.exitcode) for failure in error.failures.values()])
    return 0


def exit_code(failures: Sequence[tuple[float, int]]) -> int:
    """From when and how each rank failed. torchrun ends the survivors with SIGTERM, and much later with SIGKILL."""
    first = min(when for when, _ in failures)
    codes = [code for when, code in failures if when < first + 10]
    code = min(codes, key=lambda code: (code != -signal.SIGKILL, code == -signal.SIGTERM))
    return code if code > 0 else 128 - code


def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="epochal.recipes")}


def _find(name: str) -> EntryPoint:
    installed = _installed()
    if name not in installed:
        raise UsageError(f"There is no recipe {name!r} in {sys.executable}. {suggest(name, installed)}")
    return installed[name]


def _spans_nodes(recipe: ModuleType) -> bool:
    """A recipe has to say so, or each node could train a copy of its own."""
    return getattr(recipe, "SEVERAL_NODES", False) is True


def _load(entry: EntryPoint) -> ModuleType:
    try:
        recipe: ModuleType = entry.load()
    except ModuleNotFoundError as error:
        built_in = entry.module.startswith("epochal_worker.")
        remedy = 'Install epochal[recipes]; in a checkout: pip install ".[recipes]"' if built_in else "Install it."
        raise UsageError(
            f"The recipe {entry.name} needs {error.name}, which {sys.executable} lacks. {remedy}"
        ) from None
    for part in ("Config", "train"):
        if not hasattr(recipe, part):
            raise UsageError(f"{entry.value} has no `{part}`. A recipe is a module with `Config` and `train(config)`.")
    return recipe


def _read_config(file: Path) -> dict[str, Any]:
    try:
        values = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the config {file}: {error}. Give a file with a JSON object.") from None
    if not isinstance(values, dict):
        raise UsageError(f'The config {file} must be a JSON object, such as {{"seed": 1}}.')
    return values


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, EpochalError) else f"{type(error).__name__}: {text}"


def main(arguments: Sequence[str]) -> int:
    try:
        match arguments:
            case ["--describe"]:
                # Libraries print on import and at exit, some past `sys.stdout`, so the JSON gets the only way out.
                with os.fdopen(os.dup(1), "w") as stdout:
                    os.dup2(2, 1)
                    print(json.dumps(describe()), file=stdout)
            case ["--ranks", count, name, config_file] if count.isdecimal() and int(count):
                return launch_ranks(int(count), name, config_file)
            case ["--ranks", count, "--several-nodes", name, config_file] if count.isdecimal() and int(count):
                return launch_ranks(int(count), name, config_file, several_nodes=True)
            case [name, config_file]:
                launch(name, Path(config_file))
            case _:
                print(USAGE, file=sys.stderr)
                return 2
    except EpochalError as error:
        print(f"Error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
