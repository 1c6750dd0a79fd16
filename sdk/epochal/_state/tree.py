"""A part is stored as its tensors and a JSON tree of everything else. This puts the two together again.

In a tree, null, booleans, integers, finite floats, strings and lists stand for themselves. Everything else is an
object with one key, which names its type: `{"tuple": [...]}`, `{"tensor": "its name in the safetensors file"}`.
"""

import base64
import enum
import importlib
import random
from collections import Counter, deque
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from epochal import _masking
from epochal._config import fields_of, has_fields, is_omegaconf, plain
from epochal._overriding import writable
from epochal._state import modules
from epochal._state.per_rank import PerRank
from epochal.protocol.secrets import MASK, is_secret

SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def accessors(value: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    """How to get the state of an object that has methods for it, and how to put it back."""
    torch = modules.loaded_torch()
    if modules.is_module(value):
        return lambda: modules.module_state(value), lambda state: modules.load_module(value, state)
    if torch and isinstance(value, torch.optim.Optimizer):
        return value.state_dict, lambda state: modules.load_optimizer(value, state)
    # A dict with attribute access has any name, or raises.
    owner = type(value) if isinstance(value, Mapping) else value
    if callable(getattr(owner, "state_dict", None)) and not isinstance(value, type):
        return value.state_dict, lambda state: value.load_state_dict(state)
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, lambda state: setattr(value.bit_generator, "state", state)
    if isinstance(value, np.random.RandomState):
        return lambda: value.get_state(legacy=False), value.set_state
    if torch and isinstance(value, torch.Generator):
        return value.get_state, value.set_state
    return None


def masked(text: str, path: tuple[str, ...]) -> str:
    """Only what this process knows for a secret. Anything else may be state that a resume needs."""
    if text in _masking.known and path and is_secret(path[-1], text):
        return MASK
    for secret in _masking.distinct([secret for secret in _masking.known.copy() if secret in text]):
        text = text.replace(secret, MASK)
    return text


Fetch = Callable[[Any], Any]
"""Gives a tensor or an array by what the tree calls it."""


def build(tree: Any, fetch: Fetch) -> Any:
    if isinstance(tree, list):
        return [build(item, fetch) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, content),) = tree.items()
    match tag:
        case "tensor" | "array":
            return fetch(content)
        case "dict" | "counter":
            pairs = {build(key, fetch): build(item, fetch) for key, item in content}
            return pairs if tag == "dict" else Counter(pairs)
        case "tuple" | "set" | "frozenset":
            return SEQUENCES[tag](build(content, fetch))
        case "deque":
            return deque(build(content[0], fetch), content[1])
        case "float":
            return float(content)
        case "complex":
            return complex(float(content[0]), float(content[1]))
        case "bytes":
            return base64.b64decode(content)
        case "path":
            return Path(content)
        case "scalar":
            return np.frombuffer(base64.b64decode(content[1]), content[0])[0]
        case "raw":
            dtype = np.lib.format.descr_to_dtype(build(content[1], fetch))
            return fetch(content[0]).view(dtype).reshape(content[2])
    return _build_torch(tag, content, fetch)


def _build_torch(tag: str, content: Any, fetch: Fetch) -> Any:
    torch = importlib.import_module("torch")
    match tag:
        case "sparse":
            return torch.sparse_coo_tensor(*build(content, fetch), check_invariants=True)
        case "pairs":
            return torch.view_as_complex(build(content, fetch))
        case "device":
            return torch.device(content)
        case "dtype" if isinstance(dtype := getattr(torch, content, None), torch.dtype):
            return dtype
    raise ValueError(f"it holds a {tag!r}, which this release does not know. Upgrade Epochal")


def fill(target: Any, saved: Any, place: str) -> Any:
    """Put `saved` into `target` wherever that can be done in place. Returns what should now stand there."""
    if saved is target:
        return target
    if isinstance(target, PerRank):
        target.value = fill(target.value, saved, place)
    elif methods := accessors(target):
        _, put = methods
        put(saved)
    elif modules.is_tensor(target) or isinstance(target, np.ndarray):
        if (shape := getattr(saved, "shape", None)) is None or tuple(shape) != tuple(target.shape):
            raise ValueError(
                f"{place} has the shape {tuple(target.shape)}, but was saved with {shape and tuple(shape)}"
            )
        if isinstance(target, np.ndarray):
            target[...] = saved
        else:
            target.detach().copy_(modules.loaded_torch().as_tensor(saved))
    elif is_omegaconf(target) and isinstance(saved, dict | list):
        return _fill_omegaconf(target, saved, place)
    elif isinstance(saved, str) and MASK in saved and isinstance(target, str) and saved in (MASK, masked(target, ())):
        return target
    elif isinstance(target, MutableMapping) and isinstance(saved, dict):
        filled = {key: fill(target.get(key), item, f"{place}.{key}") for key, item in saved.items()}
        target.clear()
        for key, item in filled.items():
            target[key] = item
    elif has_fields(target) and isinstance(saved, dict):
        for key, item in saved.items():
            object.__setattr__(target, key, fill(getattr(target, key, None), item, f"{place}.{key}"))
    elif isinstance(target, list | tuple) and isinstance(saved, list | tuple):
        if len(target) == len(saved):
            saved = [fill(old, new, f"{place}.{i}") for i, (old, new) in enumerate(zip(target, saved, strict=True))]
        if isinstance(target, tuple):
            return getattr(target, "_make", tuple)(saved)
        target[:] = saved
    elif isinstance(target, enum.Enum) and saved is not None:
        return type(target)(saved)
    elif isinstance(target, deque) and isinstance(saved, deque):
        target.clear()
        target.extend(saved)
    else:
        return saved
    return target


def _fill_omegaconf(target: Any, saved: Any, place: str) -> Any:
    """Only what differs is written, so that interpolations stay."""
    fields = fields_of(target)
    if fields is None or not isinstance(saved, dict):
        return target if plain(target) == saved else saved
    with writable(target):
        for key, item in saved.items():
            old = fields.get(key)
            if (new := fill(old, item, f"{place}.{key}")) is not old and (key not in fields or new != old):
                target[key] = new
    return target
