"""Configs as scripts have them (dicts, namespaces, dataclasses), and as the server stores them."""

import argparse
import dataclasses
import enum
import os
from collections.abc import Mapping, MutableMapping
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from epochal._errors import UsageError
from epochal.protocol import limits


def fields_of(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return vars(value)
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def to_json(config: object) -> dict[str, Any]:
    if config is None:
        return {}
    if fields_of(config) is None:
        raise UsageError(f"config must be a dict, an argparse.Namespace or a dataclass, not {type(config).__name__}.")
    plain: dict[str, Any] = _plain(config, 0)
    return plain


def valid_text(text: str) -> str:
    """Undecodable file names and arguments reach Python as lone surrogates, which JSON cannot carry."""
    return text.encode(errors="replace").decode()


def _plain(value: Any, depth: int) -> Any:
    if depth > limits.CONFIG_DEPTH:
        raise UsageError(f"config: a config is at most {limits.CONFIG_DEPTH} levels deep, and cannot contain itself.")
    if isinstance(value, enum.Enum):
        return _plain(value.value, depth + 1)
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float):
        return value
    if (fields := fields_of(value)) is not None:
        return {valid_text(str(key)): _plain(item, depth + 1) for key, item in fields.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return [_plain(item, depth + 1) for item in items]
    return valid_text(str(os.fspath(value) if isinstance(value, os.PathLike) else value))


def override(config: Any, overrides: Mapping[str, Any]) -> None:
    """Change the script's own config object key by key, keeping the types that JSON cannot express."""
    fields = fields_of(config)
    if fields is None:
        return
    for key, value in overrides.items():
        old = fields.get(key)
        if isinstance(value, dict) and fields_of(old) is not None:
            override(old, value)
        elif isinstance(config, MutableMapping):
            config[key] = _like(old, value)
        elif hasattr(config, key) or isinstance(config, argparse.Namespace | SimpleNamespace):
            object.__setattr__(config, key, _like(old, value))  # Frozen dataclasses too.


def _like(old: object, value: Any) -> Any:
    if isinstance(old, enum.Enum):
        return next((member for member in type(old) if member.value == value), value)
    if isinstance(old, PurePath) and isinstance(value, str):
        return type(old)(value)
    if isinstance(old, tuple) and isinstance(value, list):
        return tuple(value)
    if isinstance(old, float) and (type(value) is int or value in ("NaN", "Infinity", "-Infinity")):
        return float(value)
    return value
