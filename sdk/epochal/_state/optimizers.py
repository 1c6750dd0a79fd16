"""Finds the optimizers and schedulers in a state, and reads and writes their settings as plain data."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from epochal._config import has_fields
from epochal._state import modules

_DEPTH = 4
_LONGEST = 1000
"""A longer container is data, such as a replay buffer."""
_NOT_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
"""The last four choose a kernel, and the loaded moments are laid out for the saved choice."""
_PER_GROUP = ("base_lrs", "min_lrs", "max_lrs", "base_momentums", "max_momentums", "base_values", "warmup_steps")
"""In torch's schedulers and timm's."""


@dataclass
class Driven:
    """An optimizer, with the outermost of the schedulers that set its rates."""

    name: str
    optimizer: Any
    schedulers: list[Any] = field(default_factory=list)


def find(parts: object) -> list[Driven]:
    if not modules.loaded_torch():
        return []
    found: dict[int, Driven] = {}
    reached = sorted(
        walk(parts, lambda value: is_optimizer(value) or _is_scheduler(value)), key=lambda pair: _is_scheduler(pair[1])
    )
    inner = {id(child) for _, value in reached for child in members(value)[1:]}
    for name, value in reached:
        optimizer = _unwrap(value.optimizer if _is_scheduler(value) else value)
        driven = found.setdefault(id(optimizer), Driven(name, optimizer))
        if _is_scheduler(value) and id(value) not in inner:
            driven.schedulers.append(value)
    return list(found.values())


def walk(parts: object, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    pending: deque[tuple[tuple[str, ...], Any]] = deque([((), parts)])
    seen = set()
    while pending:
        path, value = pending.popleft()
        if value is None or isinstance(value, int | float | str) or id(value) in seen:
            continue
        seen.add(id(value))
        if is_wanted(value):
            yield ".".join(path), value
        elif len(path) < _DEPTH and not is_optimizer(value):
            # Printing a tensor is slow, and waits for its GPU.
            pending += [((*path, "" if modules.is_tensor(key) else str(key)), item) for key, item in _children(value)]


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return list(pairs) if len(value) <= _LONGEST else []
    holds_parts = has_fields(value) or (hasattr(type(value), "state_dict") and not modules.is_module(value))
    return list(getattr(value, "__dict__", {}).items()) if holds_parts else []


def is_optimizer(value: object) -> bool:
    return (torch := modules.loaded_torch()) is not None and isinstance(value, torch.optim.Optimizer)


def is_state_dict(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("state"), dict):
        return False
    groups = value.get("param_groups")
    return isinstance(groups, list) and all(
        isinstance(one, dict) and isinstance(one.get("params"), list) for one in groups
    )


def _is_scheduler(value: Any) -> bool:
    """Those of other libraries, such as timm's, have no base class in common with torch's."""
    named = any("scheduler" in f"{kind.__module__}.{kind.__name__}".lower() for kind in type(value).__mro__)
    usable = named and hasattr(value, "load_state_dict") and not is_optimizer(value)
    return usable and is_optimizer(getattr(value, "optimizer", None))


def _unwrap(optimizer: Any) -> Any:
    """Accelerate and Lightning wrap an optimizer in another, which shares its groups."""
    inner = getattr(optimizer, "optimizer", None)
    return _unwrap(inner) if inner is not None and is_optimizer(inner) else optimizer


def members(scheduler: Any) -> list[Any]:
    """The scheduler, and those that it chains or runs in sequence."""
    return [scheduler, *(member for child in getattr(scheduler, "_schedulers", ()) for member in members(child))]


@contextmanager
def fitting_schedulers(regrouped: list[Driven]) -> Iterator[None]:
    """Around a load. A scheduler keeps its rates by the position of a group, and was saved for other groups."""
    found = [member for driven in regrouped for scheduler in driven.schedulers for member in members(scheduler)]
    own = [
        {name: vars(member)[name] for name in _PER_GROUP if type(vars(member).get(name)) is list} for member in found
    ]
    yield
    for member, before in zip(found, own, strict=True):
        vars(member).update(before)
        groups = member.optimizer.param_groups
        for name, key in (("base_lrs", "initial_lr"), ("_last_lr", "lr")):
            if name in vars(member) and all(key in group for group in groups):
                setattr(member, name, [copied(group[key]) for group in groups])


def group_settings(optimizer: Any) -> list[dict[str, Any]]:
    return [{key: item for key, item in group.items() if key not in _NOT_SETTINGS} for group in optimizer.param_groups]


def copied(value: Any) -> Any:
    """Copies what a step changes in place. Other objects, such as functions, are shared."""
    if isinstance(value, dict):
        twin = value.copy()
        for key, item in value.items():
            twin[key] = copied(item)
        return twin
    if type(value) in (list, tuple):
        return type(value)(copied(item) for item in value)
    return value.detach().clone() if modules.is_tensor(value) and value.numel() == 1 else value


def plain(value: Any) -> Any:
    """As JSON, for comparing with another attempt. What JSON cannot hold is None."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1:
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value if type(value) in (bool, int, str) else None


def set_rate(group: dict[str, Any], rate: Any) -> None:
    if modules.is_tensor(group["lr"]):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = float(rate)


def add_missing_moments(optimizer: Any) -> None:
    """torch makes these at a parameter's first step only, so a setting that is turned on later would find none."""
    for group in optimizer.param_groups:
        for moments in (optimizer.state.get(parameter, {}) for parameter in group["params"]):
            if group.get("amsgrad") and "exp_avg_sq" in moments and "max_exp_avg_sq" not in moments:
                moments["max_exp_avg_sq"] = moments["exp_avg_sq"].clone()
            for setting, name in (("momentum", "momentum_buffer"), ("centered", "grad_avg")):
                if group.get(setting) and "square_avg" in moments and name not in moments:
                    moments[name] = modules.loaded_torch().zeros_like(moments["square_avg"])
