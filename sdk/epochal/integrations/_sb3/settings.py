"""A model's hyperparameters as a run's config, and those of a job or a fork back in the model."""

import enum
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.utils import FloatSchedule

_NO_SETTINGS = frozenset({"self", "policy", "env", "verbose", "tensorboard_log", "device", "_init_setup_model"})
_SCHEDULES = frozenset({"learning_rate", "clip_range", "clip_range_vf"})
_ON_POLICY = frozenset(
    {"ent_coef", "vf_coef", "n_epochs", "target_kl", "normalize_advantage", "gamma", "gae_lambda", "clip_range"}
)
_OFF_POLICY = frozenset({"tau", "gamma", "learning_starts", "gradient_steps", "target_update_interval", "policy_delay"})


def of(model: Any) -> dict[str, Any]:
    """Under the names of the constructor's arguments."""
    found = {
        "algorithm": type(model).__name__,
        "policy": type(model.policy).__name__,
        "n_envs": model.n_envs,
        "total_timesteps": model._total_timesteps,
    }
    if model.env.has_attr("spec") and (spec := model.env.get_attr("spec", [0])[0]):
        found["env"] = spec.id
    classes = [one for one in type(model).__mro__ if "__init__" in vars(one)]
    for one in classes:
        parameters = inspect.signature(vars(one)["__init__"]).parameters
        for name in parameters:
            if name not in _NO_SETTINGS and hasattr(model, name):
                value = getattr(model, name)
                found[name] = _schedule(value) if name in _SCHEDULES and callable(value) else _plain(value)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return found


def _schedule(function: Any) -> float | str:
    values = [float(function(remaining)) for remaining in (1, 0.75, 0.5, 0.25, 0)]
    return values[0] if len(set(values)) == 1 else f"schedule from {values[0]:g} to {values[-1]:g}"


def _plain(value: Any) -> Any:
    """A class or an object by its name, since its `repr` may hold an address that differs at every start."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if isinstance(value, str | int | float | None) else getattr(value, "__name__", type(value).__name__)


def changeable(model: Any) -> frozenset[str]:
    """The settings that training has yet to read."""
    own = _ON_POLICY if hasattr(model, "rollout_buffer") else _OFF_POLICY
    if getattr(getattr(model, "replay_buffer", None), "gamma", None) is not None:
        own -= {"gamma"}
    return own | {"learning_rate", "batch_size", "max_grad_norm"}


def replace(model: Any, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        setattr(model, name, FloatSchedule(value) if name == "clip_range" else value)
        if name in ("gamma", "gae_lambda") and hasattr(model, "rollout_buffer"):
            setattr(model.rollout_buffer, name, value)
    if "learning_rate" in changes:
        model._setup_lr_schedule()
