"""A checkpoint's folder.

`model.zip` and `vecnormalize.pkl` are Stable-Baselines3's own, for people to load. They hold pickles, so a resume reads
`state.pt` and `epochal.json` instead.
"""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

import epochal
from epochal.integrations import _common
from epochal.integrations._sb3 import replay

FACTS = "epochal.json"
_COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls", "exploration_rate")
_WINDOWS = ("ep_info_buffer", "ep_success_buffer")
_OF_CALLBACKS = (
    "n_calls", "best_mean_reward", "last_mean_reward", "evaluations_results", "evaluations_timesteps",
    "evaluations_length", "evaluations_successes", "last_time_trigger", "last_best_mean_reward", "no_improvement_evals",
    "n_episodes",
)  # fmt: skip


def callbacks_under(root: Any) -> Iterator[Any]:
    if root is not None:
        yield root
        children = [getattr(root, name, None) for name in ("callback", "callback_on_new_best")]
        for child in (*getattr(root, "callbacks", ()), *children):
            yield from callbacks_under(child if hasattr(child, "n_calls") else None)


def _named(root: Any) -> Iterator[tuple[str, Any]]:
    seen = Counter[str]()
    for callback in callbacks_under(root):
        seen[kind := type(callback).__name__] += 1
        yield f"{kind}-{seen[kind]}", callback


def _best_model(callback: Any) -> Path | None:
    folder = getattr(callback, "best_model_save_path", None)
    return None if folder is None else Path(folder, "best_model.zip")


def _variables(model: Any) -> dict[str, Any]:
    """Tensors outside any module, such as SAC's entropy coefficient."""
    found = {name: reduce(getattr, name.split("."), model) for name in model._get_torch_save_params()[1]}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def _statistics(model: Any) -> dict[str, Any]:
    if (normalizer := model.get_vec_normalize_env()) is None:
        return {}
    observed = vars(normalizer).get("obs_rms", {})
    by_key = observed if isinstance(observed, dict) else {"": observed}
    return {"returns": normalizer.ret_rms} | {f"observations.{key}": one for key, one in by_key.items()}


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else None


def write(folder: Path, model: Any, root: Any, with_replay: bool, own: dict[str, Any]) -> None:
    model.save(folder / "model.zip")
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.save(str(folder / "vecnormalize.pkl"))
    statistics = {
        name: [torch.tensor(value, dtype=torch.float64) for value in (one.mean, one.var, one.count)]
        for name, one in _statistics(model).items()
    }
    tensors = {"variables": _variables(model), "statistics": statistics, "random": torch.get_rng_state()}
    torch.save({"model": model.get_parameters(), **tensors}, folder / "state.pt")
    for name, callback in _named(root):
        if (best := _best_model(callback)) and best.is_file():
            shutil.copyfile(best, folder / f"best-{name}.zip")
    facts = {
        "version": 1,
        **own,
        "counters": {name: getattr(model, name) for name in _COUNTERS if hasattr(model, name)},
        "windows": {name: list(getattr(model, name)) for name in _WINDOWS},
        "callbacks": {
            name: {key: getattr(callback, key) for key in _OF_CALLBACKS if hasattr(callback, key)}
            for name, callback in _named(root)
        },
        "random": np.random.get_state(),
        "replay": replay.write(model.replay_buffer, folder / "replay") if with_replay else None,
    }
    (folder / FACTS).write_text(json.dumps(facts, default=_listed))


def read_facts(folder: Path) -> dict[str, Any]:
    facts: dict[str, Any] = json.loads((folder / FACTS).read_text())
    _common.check_version(facts["version"], folder / FACTS)
    return facts


def read(folder: Path, facts: dict[str, Any], model: Any) -> None:
    """Fills the model but for its replay buffer."""
    tensors = torch.load(folder / "state.pt", map_location="cpu", weights_only=True)
    statistics = _statistics(model)
    if statistics.keys() != tensors["statistics"].keys():
        raise epochal.CheckpointError("The checkpoint was saved with another VecNormalize, or none. Use another id.")
    try:
        model.set_parameters(tensors["model"], exact_match=True)
        for name, variable in _variables(model).items():
            variable.data.copy_(tensors["variables"][name])
    except (KeyError, RuntimeError, ValueError) as error:
        raise epochal.CheckpointError(f"The checkpoint does not fit this model. Use another id. {error}") from None
    for name, one in statistics.items():
        mean, var, count = tensors["statistics"][name]
        one.mean, one.var, one.count = mean.numpy(), var.numpy(), count.item()
    vars(model).update({name: facts["counters"][name] for name in _COUNTERS if name in facts["counters"]})
    for name in _WINDOWS:
        getattr(model, name).clear()
        getattr(model, name).extend(facts["windows"][name])
    model._num_timesteps_at_start = model.num_timesteps
    model._update_current_progress_remaining(model.num_timesteps, max(model._total_timesteps, model.num_timesteps, 1))
    _start_episodes(model)
    torch.set_rng_state(tensors["random"])
    np.random.set_state(tuple(facts["random"]))


def _start_episodes(model: Any) -> None:
    """The first observations were normalised before the statistics came back."""
    if (normalizer := model.get_vec_normalize_env()) is not None:
        was_training, normalizer.training = normalizer.training, False
        model._last_obs, model._last_original_obs = model.env.reset(), normalizer.get_original_obs()
        model._last_episode_starts = np.ones(model.n_envs, bool)
        normalizer.training = was_training


def read_callbacks(folder: Path, facts: dict[str, Any], root: Any) -> None:
    """So that evaluations keep their rhythm, and `best_model.zip` is the best of the whole training."""
    for name, callback in _named(root):
        stored = facts["callbacks"].get(name, {})
        vars(callback).update({key: stored[key] for key in _OF_CALLBACKS if key in stored})
        if (best := _best_model(callback)) and (kept := folder / f"best-{name}.zip").is_file():
            shutil.copyfile(kept, best)
