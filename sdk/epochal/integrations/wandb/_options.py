"""What `wandb.init` is asked for: by its arguments, then its `settings`, then the `WANDB_*` variables."""

import configparser
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import epochal
from epochal.integrations.wandb._lacking import ignore_arguments, refuse

Mode = Literal["online", "offline", "disabled"]
_MODES: dict[str, Mode] = {
    "online": "online",
    "run": "online",
    "shared": "online",
    "offline": "offline",
    "dryrun": "offline",
    "disabled": "disabled",
}
_SOURCES = {
    "project": ("project", "WANDB_PROJECT"),
    "entity": ("entity", "WANDB_ENTITY"),
    "id": ("run_id", "WANDB_RUN_ID"),
    "name": ("run_name", "WANDB_NAME"),
    "notes": ("run_notes", "WANDB_NOTES"),
    "tags": ("run_tags", "WANDB_TAGS"),
    "group": ("run_group", "WANDB_RUN_GROUP"),
    "job_type": ("run_job_type", "WANDB_JOB_TYPE"),
    "dir": ("root_dir", "WANDB_DIR"),
    "resume": ("resume", "WANDB_RESUME"),
    "reinit": ("reinit", "WANDB_REINIT"),
    "sync_tensorboard": ("sync_tensorboard", "WANDB_SYNC_TENSORBOARD"),
    "resume_from": ("resume_from", "WANDB_RESUME_FROM"),
    "fork_from": ("fork_from", "WANDB_FORK_FROM"),
}
"""Each argument's name among the settings, and its variable."""
_WORDS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class Settings(SimpleNamespace):
    """W&B's settings. `init` takes those that stand for its arguments, and names the others."""


@dataclass
class Options:
    project: str | None
    entity: str | None
    id: str | None
    name: str | None
    notes: str | None
    tags: list[str]
    group: str | None
    job_type: str | None
    root: Path
    """The folder that holds the runs' folders."""
    resume: str | None
    reinit: str
    sync_tensorboard: bool
    mode: Mode


def read(arguments: Mapping[str, Any], settings: Settings | Mapping[str, Any] | None) -> Options:
    rest = dict(vars(settings) if isinstance(settings, SimpleNamespace) else settings or {})
    found = {}
    for name, (setting, variable) in _SOURCES.items():
        choices = arguments.get(name), rest.pop(setting, None), os.environ.get(variable)
        found[name] = next((one for one in choices if one is not None and one != ""), None)
    for name in ("resume_from", "fork_from"):
        if found.pop(name):
            refuse(f"wandb.init({name}=...)", "Epochal goes back to a checkpoint: see `epochal fork`.")
    root = Path(found.pop("dir") or ".").expanduser().absolute() / "wandb"
    mode = _mode([arguments.get("mode"), rest.pop("mode", None)], root)
    ignore_arguments("wandb.Settings", rest)
    ignore_arguments("wandb.init", {"entity": found["entity"]})
    tags = found.pop("tags") or []
    resume = _choice("resume", found.pop("resume"), "auto", None, ("allow", "never", "must", "auto"))
    ways = ("default", "return_previous", "finish_previous", "create_new")
    reinit = _choice("reinit", found.pop("reinit"), "finish_previous", "return_previous", ways)
    syncs = found.pop("sync_tensorboard")
    return Options(
        **{name: None if value is None else str(value) for name, value in found.items()},
        tags=[str(tag) for tag in (tags.split(",") if isinstance(tags, str) else tags) if tag != ""],
        root=root,
        resume=resume,
        reinit=reinit or "default",
        sync_tensorboard=_WORDS.get(str(syncs).lower(), False),
        mode=mode,
    )


def _choice(name: str, value: object, if_true: str, if_false: str | None, choices: tuple[str, ...]) -> str | None:
    if (word := str(value).lower()) in _WORDS:
        return if_true if _WORDS[word] else if_false
    if value is not None and word not in choices:
        raise epochal.UsageError(f"wandb.init has no {name}={value!r}. Use one of: {', '.join(choices)}.")
    return None if value is None else word


def _mode(asked: list[Any], root: Path) -> Mode:
    """The one that records least holds, so that no script can send what its user has turned off."""
    asked += [os.environ.get("WANDB_MODE"), epochal.Settings().mode]
    if _WORDS.get(os.environ.get("WANDB_DISABLED", "").lower()):
        asked.append("disabled")
    with suppress(configparser.Error, OSError, UnicodeError):  # `wandb offline` and `wandb disabled` write this file.
        (stored := configparser.ConfigParser()).read(root / "settings")
        asked.append(stored.get("default", "mode", fallback=None))
    words = [str(word).strip().lower() for word in asked if word]
    for word in words:
        if word not in _MODES:
            raise epochal.UsageError(f"W&B's mode is {word!r}. Use one of: online, offline, disabled.")
    modes = [_MODES[word] for word in words]
    return "disabled" if "disabled" in modes else "offline" if "offline" in modes else "online"
