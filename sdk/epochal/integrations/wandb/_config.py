"""`wandb.config`, which stands for `Run.config`."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import epochal
from epochal.integrations._common import fields
from epochal.integrations.wandb._values import plain


class ConfigError(epochal.UsageError):
    """The script changes a value that it has set, without `allow_val_change`."""


def given(config: Any) -> Any:
    """What the SDK can read, and where possible the script's own object, so that a job's overrides reach it."""
    if config is None or isinstance(config, NoConfig):
        return {}
    if isinstance(config, str | os.PathLike):
        return _read_yaml(Path(config))
    if isinstance(config, Config):
        return config.as_dict()
    if isinstance(config, Mapping | argparse.Namespace | SimpleNamespace):
        return config
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        return config
    if hasattr(config, "flag_values_dict"):  # These are Abseil's flags.
        return config.flag_values_dict()
    if not hasattr(config, "__dict__"):
        raise TypeError(f"config must be a dict or have attributes, and a {type(config).__name__} has none.")
    own = vars(config)
    return own if isinstance(own, dict) else {key: value for key, value in own.items() if not key.startswith("__")}


def _read_yaml(path: Path) -> dict[str, Any]:
    from ruamel.yaml import YAML

    found = YAML(typ="safe").load(path.read_text(encoding="utf-8")) or {}
    found.pop("wandb_version", None)
    return {key: item["value"] if isinstance(item, dict) and "value" in item else item for key, item in found.items()}


def parse_config(params: Any, exclude: Any = None, include: Any = None) -> dict[str, Any]:
    found = fields(given(params))
    return {key: value for key, value in found.items() if key not in (exclude or ()) and key in (include or found)}


def _spelt(config: object) -> dict[str, Any]:
    """OmegaConf's values are all plain, and may be missing, so the SDK's reading of them holds."""
    return {str(key): plain(value) for key, value in fields(config).items() if not _is_omegaconf(value)}


def _is_omegaconf(value: object) -> bool:
    return type(value).__module__.startswith("omegaconf.")


def _is_spelt_otherwise(value: Any) -> bool:
    """Whether it holds what W&B and the SDK write differently: an enum, a function, a date, bytes or a range."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = fields(value)
    if isinstance(value, dict | list | tuple):
        return any(map(_is_spelt_otherwise, value.values() if isinstance(value, dict) else value))
    kinds = {kind.__name__ for kind in type(value).__mro__}
    return hasattr(value, "__qualname__") or bool(kinds & {"Enum", "date", "bytes", "range", "slice"})


class Config:
    """Its keys are attributes too. What a job, a sweep or a fork has set wins over whatever the script sets."""

    _run: "epochal.Run"
    _own: dict[str, Any]
    _may_change: bool

    def __init__(self, run: "epochal.Run", first: object, may_change: bool) -> None:
        is_notebook = "ipykernel" in sys.modules
        vars(self).update(_run=run, _own={}, _may_change=may_change or is_notebook)
        self._note(first)

    def _note(self, config: object) -> None:
        self._own.update(_spelt(config))
        for key, value in fields(config).items():
            if _is_spelt_otherwise(value) and str(key) in self._run.config:
                self._run.config[str(key)] = plain(value)

    def update(self, d: Any = None, allow_val_change: bool | None = None) -> None:
        """Add keys. As in W&B, to change a value that the script has set needs `allow_val_change`."""
        config = given(d)
        if not (allow_val_change or self._may_change):
            for key, value in _spelt(config).items():
                if key in self._own and not _same(value, self._own[key]) and not self._is_overridden(key, value):
                    raise ConfigError(
                        f"The config has {key}={self._own[key]!r}. To change it to {value!r}, call"
                        " config.update(..., allow_val_change=True)."
                    )
        self._run.update_config(config)
        self._note(config)

    def _is_overridden(self, key: str, value: Any) -> bool:
        """Only an update tells, so this undoes one that has got through."""
        before = self._run.config[key]
        if _same(value, before) or self._run.update_config({key: value}):
            return True
        self._run.config[key] = before
        return False

    def setdefaults(self, d: Any) -> None:
        """Add the keys that the script has not set."""
        self.update({key: value for key, value in fields(given(d)).items() if key not in self._own})

    def persist(self) -> None:
        """Changes, also inside a value, are recorded without it."""

    def __getitem__(self, key: str) -> Any:
        return self._run.config[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getattr__(self, key: str) -> Any:
        if "_run" not in vars(self) or key not in self._run.config:
            raise AttributeError(f"wandb.config has no key {key!r}.")
        return self._run.config[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self._run.config.get(key, default)

    def keys(self) -> list[str]:
        return [key for key in self._run.config if not key.startswith("_")]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self.keys()]

    def as_dict(self) -> dict[str, Any]:
        return dict(self.items())

    _as_dict = as_dict

    @property
    def _items(self) -> dict[str, Any]:
        """Scripts read this of W&B's config, to get a plain dict."""
        return self._run.config

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.config)

    def __contains__(self, key: object) -> bool:
        return key in self._run.config

    def __reduce__(self) -> tuple[Any, ...]:
        """A config that is saved with a model must not bring a live run along."""
        return Values, (self.as_dict(),)

    def __repr__(self) -> str:
        return repr(self.as_dict())


def _same(one: object, other: object) -> bool:
    return one == other or repr(one) == repr(other)


class Values(dict[str, Any]):
    """A copy of a config, whose keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"The config has no key {key!r}.") from None

    __setattr__ = dict.__setitem__

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class NoConfig:
    """`wandb.config` or `wandb.summary` while there is no run."""

    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def _refuse(self, key: str, *_: object) -> Any:
        raise epochal.UsageError(f"Call wandb.init() before using wandb.{self._name}[{key!r}].")

    __getitem__ = __setitem__ = __setattr__ = _refuse

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self._refuse(key)
