"""Splits a part into its tensors and a JSON tree of everything else. `tree` has the format."""

import base64
import enum
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from epochal._config import fields_of, has_fields, is_omegaconf, plain
from epochal._state import layout, modules, optimizers, shards, tree
from epochal._state.parameters import Parameters
from epochal._state.per_rank import PerRank
from epochal.protocol.base import spell

_MAX_DEPTH = 100
Path = tuple[str, ...]


class Splitter:
    def __init__(self, part: str, known: Parameters, own: "Splitter | None" = None) -> None:
        """`own` takes what is `per_rank`. Without it, this is the one that does."""
        self.part, self._known, self._own = part, known, own
        self.tensors: dict[str, Any] = {}
        self.shards: dict[str, shards.Shard] = {}
        self.has_weights = part == "model"
        self.optimizers: dict[str, list[str | None]] = {}
        """The names of the parameters of each optimizer that keys them by position."""
        self.per_rank: list[str] = []
        self.places: dict[str, Any] = {}
        """The trees of what other splitters found to be `per_rank`."""
        self._within: set[int] = set()

    def seek(self, value: Any, path: Path = ()) -> Any:
        """Like `split`, but None wherever a further rank has nothing to add to rank 0's state."""
        if value is None or isinstance(value, int | float | str) or id(value) in self._within or _is_zero(value):
            return None
        if (
            isinstance(value, PerRank)
            or shards.is_dtensor(value)
            or modules.holds_layers(value)
            or _is_state_dict(value)
        ):
            return self.split(value, path)
        if optimizers.is_optimizer(value):
            return self.split(value, path)
        self._within.add(id(value))
        try:
            return self._seek_inside(value, path)
        finally:
            self._within.remove(id(value))

    def _seek_inside(self, value: Any, path: Path) -> Any:
        if methods := tree.accessors(value):
            try:
                state = methods[0]()
            except Exception:  # It may work on rank 0 only. If it has shards, the plan will miss them.
                return None
            return self.seek(state, path)
        if not is_omegaconf(value) and (isinstance(value, Mapping) or has_fields(value)):
            found = {key: self.seek(item, (*path, str(key))) for key, item in (fields_of(value) or {}).items()}
            pairs = [[self.split(key, path), item] for key, item in found.items() if item is not None]
            return {"dict": pairs} if pairs else None
        if isinstance(value, list | tuple):
            items = [self.seek(item, (*path, str(index))) for index, item in enumerate(value)]
            if any(item is not None for item in items):
                return items if isinstance(value, list) else {"tuple": items}
        return None

    def split(self, value: Any, path: Path = ()) -> Any:
        """Raises ValueError, naming the place, for what cannot be stored without pickle."""
        if len(path) > _MAX_DEPTH:
            raise ValueError("it contains itself")
        if isinstance(value, enum.Enum):
            return self.split(value.value, path)
        if isinstance(value, np.generic) and not isinstance(value, str | bytes):
            return {"scalar": [value.dtype.str, base64.b64encode(value.tobytes()).decode()]}
        if isinstance(value, str):
            return tree.masked(value, path)
        if value is None or isinstance(value, bool | int):
            return value
        if is_omegaconf(value):
            return self.split(plain(value) if fields_of(value) is None else dict(fields_of(value) or {}), path)
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": spell(value)}
        if modules.is_tensor(value):
            return self._tensor(value, path)
        if isinstance(value, np.ndarray):
            return self._array(value, path)
        if isinstance(value, PerRank):
            return self._per_rank(value, path)
        if methods := tree.accessors(value):
            self.has_weights |= modules.holds_layers(value)
            return self._state_of(value, methods[0], path)
        if isinstance(value, Mapping) or has_fields(value):
            fields = fields_of(value) or {}
            if (positions := _positions(fields)) is not None:
                self.optimizers.setdefault(".".join(path), [None] * positions)
            pairs = [[self.split(key, path), self.split(item, (*path, str(key)))] for key, item in fields.items()]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if isinstance(value, list | tuple | set | frozenset | deque):
            items = [self.split(item, (*path, str(index))) for index, item in enumerate(value)]
            if isinstance(value, deque):
                return {"deque": [items, value.maxlen]}
            return next(({tag: items} for tag, kind in tree.SEQUENCES.items() if isinstance(value, kind)), items)
        if isinstance(value, bytes | bytearray):
            return {"bytes": base64.b64encode(value).decode()}
        if isinstance(value, complex):
            return {"complex": [spell(value.real), spell(value.imag)]}
        if isinstance(value, PurePath):
            return {"path": str(value)}
        if (torch := modules.loaded_torch()) and isinstance(value, torch.dtype | torch.device):
            return {type(value).__name__: str(value).removeprefix("torch.")}
        raise ValueError(
            f"{self._place(path)} is a {type(value).__name__}, which cannot be stored without pickle."
            " Give it state_dict and load_state_dict, or use save_files"
        )

    def _tensor(self, tensor: Any, path: Path) -> Any:
        torch = modules.loaded_torch()
        if type(tensor).__name__ == "ShardedTensor":
            raise ValueError(f"{self._place(path)} is a ShardedTensor. {modules.USE_FSDP2}")
        if shards.is_dtensor(tensor):
            return self._dtensor(tensor, path)
        tensor = tensor.detach()
        if tensor.layout == torch.sparse_coo:
            indices = self._tensor(tensor._indices(), (*path, "indices"))
            return {"sparse": [indices, self._tensor(tensor._values(), (*path, "values")), list(tensor.shape)]}
        if tensor.dtype == torch.complex128:
            return {"pairs": self._tensor(torch.view_as_real(tensor.resolve_conj()), path)}
        if tensor.is_meta or tensor.layout != torch.strided or layout.dtype_code(tensor) is None:
            kind = "meta" if tensor.is_meta else f"{tensor.dtype}, {tensor.layout}"
            raise ValueError(f"{self._place(path)} is a tensor ({kind}) that safetensors cannot hold. Use save_files")
        return {"tensor": self._add(tensor, path)}

    def _dtensor(self, tensor: Any, path: Path) -> Any:
        if self._own is None:
            raise ValueError(f"{self._place(path)} is a DTensor, which needs no per_rank. Leave that out")
        if tensor.is_meta or layout.dtype_code(tensor) is None:
            kind = "meta" if tensor.is_meta else tensor.dtype
            raise ValueError(f"{self._place(path)} is a tensor ({kind}) that safetensors cannot hold. Use save_files")
        name = self._add(tensor := shards.reduced(tensor), path)
        try:
            self.shards[name] = shards.shard_of(tensor)
        except ValueError as error:
            raise ValueError(f"{self._place(path)} {error}") from None
        return {"tensor": name}

    def _per_rank(self, marked: PerRank[Any], path: Path) -> Any:
        if self._own is None:
            return self.split(marked.value, path)
        place = self._place(path)
        while place in self._own.places:
            place += "_"
        self.per_rank.append(place)
        self._own.places[place] = self._own.split(marked.value, (self.part, *path))
        return {"per_rank": place}

    def _state_of(self, value: Any, get: Callable[[], Any], path: Path) -> Any:
        if not optimizers.is_optimizer(value):
            return self.split(get(), path)
        held = [parameter for group in value.param_groups for parameter in group["params"]]
        if any(hasattr(parameter, "_is_flat_param") or hasattr(parameter, "_fsdp_flattened") for parameter in held):
            raise ValueError(f"it is sharded with FullyShardedDataParallel. {modules.USE_FSDP2}")
        if _is_zero(value) and not value._all_state_dicts:
            raise ValueError(
                f"{self._place(path)} is a ZeroRedundancyOptimizer. Call its consolidate_state_dict before each save,"
                " or shard with fully_shard"
            )
        if _positions(state := get()) == len(held):
            self.optimizers[".".join(path)] = [next(iter(self._known.names(one)), None) for one in held]
        return self.split(state, path)

    def _array(self, array: Any, path: Path) -> Any:
        if array.dtype.hasobject:
            raise ValueError(f"{self._place(path)} is an array of Python objects. Give it a numeric dtype")
        if array.dtype.isnative and layout.dtype_code(array):
            return {"array": self._add(array, path)}
        raw = self._add(np.frombuffer(array.tobytes(), np.uint8), path)
        return {"raw": [raw, self.split(np.lib.format.dtype_to_descr(array.dtype), path), list(array.shape)]}

    def _add(self, tensor: Any, path: Path) -> str:
        name = ".".join(path) or self.part
        while name in self.tensors or name == "__metadata__":
            name += "_"
        self.tensors[name] = tensor
        return name

    def _place(self, path: Path) -> str:
        return ".".join(path if self._own is None else (self.part, *path))


def _is_zero(value: object) -> bool:
    return optimizers.is_optimizer(value) and hasattr(value, "_all_state_dicts")


def _is_state_dict(value: Any) -> bool:
    """Of a module or an optimizer."""
    if not isinstance(value, dict):
        return False
    is_named = any(isinstance(key, str) and "." in key and modules.is_tensor(item) for key, item in value.items())
    return is_named or optimizers.is_state_dict(value)


def _positions(state: Any) -> int | None:
    """How many parameters an optimizer's state dict has, if it is one and keys them by position."""
    if not optimizers.is_state_dict(state):
        return None
    keys = [key for group in state["param_groups"] for key in group["params"]]
    return len(keys) if all(type(key) is int for key in keys) and keys == list(range(len(keys))) else None
