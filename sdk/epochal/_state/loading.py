"""Loads a checkpoint made by `save` into a script's parts."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from safetensors import safe_open

from epochal._errors import CheckpointError, UsageError
from epochal._notices import warn
from epochal._state import modules, randomness, tree
from epochal._state.snapshot import INDEX, VERSION
from epochal.protocol.base import suggest

Provide = Callable[[list[str]], Path]
"""Makes the named files available, verified, and returns their folder."""


def check_state(state: object) -> None:
    if not isinstance(state, Mapping):
        raise UsageError(f'state must be a dict of parts, such as {{"model": model}}, not {type(state).__name__}.')


def load(
    state: MutableMapping[str, Any],
    provide: Provide,
    *,
    only: Collection[str] | None = None,
    config: Mapping[str, Any] | None = None,
    rank: int = 0,
    world_size: int = 1,
) -> None:
    """Nothing is changed until every file needed is here. With `config`, this resumes: random generators load too.

    Rank 0 asks for the files of all `world_size` ranks, and is the one to warn.
    """
    index = json.loads((provide([INDEX]) / INDEX).read_bytes())
    if index.get("version") != VERSION:
        raise CheckpointError(f"The checkpoint has format {index.get('version')}, from a newer Epochal. Upgrade it.")
    parts = index["parts"]
    saved_names = [name for name in parts if not name.startswith("epochal.")]
    names = [name for name in state if only is None or name in only]
    for name in (*names, *(only or ())):
        if name not in saved_names:
            raise CheckpointError(f"The checkpoint has no part {name!r}. {suggest(str(name), saved_names)}")
    resumes = config is not None and only is None
    generators = [name for name in parts if resumes and name.startswith(randomness.PREFIX)]
    folder = provide([file for name in names + generators if (file := parts[name]["file"])])

    changed = dict(_changed_numbers(index["config"], config or {})) if rank == 0 else {}
    for name in names:
        before = _settings(state[name])
        try:
            # A module copies what it is given. Anything else may keep it, and must not be left with a mapped file.
            saved = _read(folder, parts[name], copy=not modules.is_module(state[name]))
            if (filled := tree.fill(state[name], saved, name)) is not state[name]:
                state[name] = filled
        except Exception as error:
            raise CheckpointError(f"Cannot load the part {name!r}: {str(error).rstrip('.')}.") from error
        _warn_of_overridden(name, before, _settings(state[name]), changed)
    if (own := f"{randomness.PREFIX}{rank}") in generators:
        randomness.put(_read(folder, _without_unused_torch(parts[own]), copy=True))
    if resumes and rank == 0 and len(generators) != world_size:
        warn(
            f"The world size was {len(generators)} at the checkpoint, and is {world_size} now. Training goes on, but"
            " not as it would have: a rank that is new keeps its own random state."
        )


def _read(folder: Path, part: Mapping[str, Any], copy: bool) -> Any:
    with ExitStack() as stack:
        files: dict[str, Any] = {}

        def fetch(name: str, framework: str) -> Any:
            if framework not in files:
                opened: Any = safe_open(folder / part["file"], framework)
                files[framework] = stack.enter_context(opened)
            tensor = files[framework].get_tensor(name)
            return (tensor.clone() if framework == "pt" else tensor.copy()) if copy else tensor

        return tree.build(part["tree"], fetch)


def _without_unused_torch(part: Mapping[str, Any]) -> Mapping[str, Any]:
    if modules.loaded_torch():
        return part
    return {**part, "tree": {"dict": [pair for pair in part["tree"]["dict"] if pair[0] not in ("torch", "cuda")]}}


def _changed_numbers(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in new.items():
        if isinstance(value, Mapping) and isinstance(old.get(key), Mapping):
            yield from _changed_numbers(old[key], value, f"{prefix}{key}.")
        elif isinstance(value, int | float | list) and not isinstance(value, bool) and old.get(key) != value:
            yield prefix + key, value


def _settings(part: object) -> list[dict[str, Any]]:
    """An optimizer's settings for each group. Under a scheduler, the configured rate is `initial_lr`."""
    groups = []
    for group in getattr(part, "param_groups", ()):
        group = {**group, "lr": group.get("initial_lr", group.get("lr"))}
        plain = {key: value for key, value in group.items() if type(value) in (int, float, tuple)}
        groups.append({k: list(v) if isinstance(v, tuple) else v for k, v in plain.items() if k != "initial_lr"})
    return groups


def _warn_of_overridden(
    name: str, before: list[dict[str, Any]], after: list[dict[str, Any]], changed: Mapping[str, Any]
) -> None:
    overridden = {
        key: (setting, value, loaded[setting])
        for own, loaded in zip(before, after, strict=False)
        for setting, value in own.items()
        for key, configured in changed.items()
        if configured == value != loaded.get(setting, value)
    }
    for key, (setting, value, loaded_value) in overridden.items():
        warn(
            f"The config's {key} is now {value}, but restoring {name!r} overrides its {setting} with {loaded_value}."
            f" Set it again after restore(), or fork with parts that leave {name!r} out."
        )
