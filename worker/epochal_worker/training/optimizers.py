"""Optimizers chosen by name, with groups of parameters chosen by pattern."""

import inspect
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch
from torch import nn

from epochal_worker.training.rmsprop import DeepMindRMSProp

OptimizerName = Literal["sgd", "adam", "adamw", "adamax", "rmsprop", "deepmind_rmsprop"]

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adamax": torch.optim.Adamax,
    "rmsprop": torch.optim.RMSprop,
    "deepmind_rmsprop": DeepMindRMSProp,
}


def make_optimizer(
    model: nn.Module, name: OptimizerName, groups: Mapping[str, Mapping[str, Any]] | None = None, **settings: Any
) -> torch.optim.Optimizer:
    """An optimizer for the parameters that need gradients, with `settings` as its own constructor takes them.

    `groups` maps a pattern for parameters' names to the settings that differ, as in `{"*bias": {"weight_decay": 0}}`.
    A parameter joins the first pattern that matches it. Those that match none come first in `param_groups`.
    """
    if name not in _OPTIMIZERS:
        raise ValueError(f"There is no optimizer {name!r}. Use one of: {', '.join(_OPTIMIZERS)}.")
    groups = groups or {}
    known = set(inspect.signature(_OPTIMIZERS[name]).parameters) - {"params"}
    # torch ignores a key that it does not know in a group.
    if unknown := set(settings).union(*groups.values()) - known:
        raise ValueError(f"{name} has no setting {min(unknown)!r}. Use one of: {', '.join(sorted(known))}.")

    members: dict[str | None, list[nn.Parameter]] = {pattern: [] for pattern in (None, *groups)}
    named = {key: parameter for key, parameter in model.named_parameters() if parameter.requires_grad}
    for key, parameter in named.items():
        members[next((pattern for pattern in groups if fnmatchcase(key, pattern)), None)].append(parameter)
    for pattern in groups:
        if not members[pattern]:
            raise ValueError(f"The pattern {pattern!r} gets no parameter. They have names such as {list(named)[:4]}.")
    chosen = [{**groups.get(pattern or "", {}), "params": found} for pattern, found in members.items() if found]
    return _OPTIMIZERS[name](chosen, **settings)


def keep_settings(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """Make a restore load only what the optimizer has learnt, so that a fork's rate and decay take effect."""

    def keep(_: object, state: dict[str, Any]) -> dict[str, Any]:
        groups = zip(optimizer.param_groups, state["param_groups"], strict=True)
        return {**state, "param_groups": [{**own, "params": saved["params"]} for own, saved in groups]}

    optimizer.register_load_state_dict_pre_hook(keep)
    return optimizer
