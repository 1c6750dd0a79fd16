"""Finds where each saved tensor of a part goes, and refuses what does not fit. It changes nothing in the part.

The result is a tree whose tensors are numbers in `values`. Those are the part's own tensors wherever reading into them
is the same as loading them, and otherwise new ones, sharded like the ones that they stand for.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epochal._config import fields_of, has_fields, is_omegaconf
from epochal._state import boxes, layout, merging, modules, optimizers, regrouping, shards, tree
from epochal._state.merging import inside
from epochal._state.parameters import Parameters
from epochal._state.per_rank import PerRank
from epochal._state.reading import Read, Stored

_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")
"""In torch's optimizers, these have their parameter's shape."""


@dataclass
class Context:
    """What the parts of one load have in common."""

    stored: Callable[[str, str], Stored]
    """By file and name."""
    known: Parameters
    tied: Mapping[str, str]
    own: Mapping[str, Any] | None
    """This rank's part of what is `per_rank`."""
    is_sharded: bool
    """Whether the state holds a DTensor."""


class Matcher:
    def __init__(self, name: str, part: Mapping[str, Any], context: Context) -> None:
        self.name, self._part, self._context = name, part, context
        self._file = part["file"]
        self.values: list[Any] = []
        self.reads: dict[object, Read] = {}
        self.left_out: list[str] = []
        """What the checkpoint has and this rank does not. Another rank must hold it."""
        self.kept: list[str] = []
        """What is `per_rank`, and was not saved for this rank."""
        self.regrouped: list[str] = []
        """Where an optimizer has other groups than rank 0's had at the save."""
        self.own: list[str] = []
        """What is `per_rank`, and was saved for this rank."""
        self.is_doubtful = False
        """Whether only the part's own loading code can tell if it fits."""
        self.layers: list[Any] = []
        self.overwritten: list[Any] = []
        """The modules that are loaded, and the part's own tensors and arrays that may change."""

    def match(self, saved: Any, target: Any, place: str = "", in_place: bool = True) -> Any:
        """Without `in_place`, the target only shows how the tensors are sharded."""
        if not isinstance(saved, dict | list) and isinstance(target, int | float | str | None):
            return saved
        if isinstance(saved, dict) and "per_rank" in saved:
            return self._per_rank(saved["per_rank"], target, place, in_place)
        if isinstance(target, PerRank):
            return self.match(saved, target.value, place, in_place)
        if modules.holds_layers(target):
            return self._layers(saved, target, place, in_place)
        if optimizers.is_optimizer(target) and merging.is_optimizer(saved):
            return self._optimizer(saved, target, place, in_place)
        if methods := tree.accessors(target):
            return self._object(saved, target, methods[0], place)
        is_array = modules.is_tensor(target) or isinstance(target, np.ndarray)
        if is_array and (in_place or shards.is_dtensor(target)) and (shape := self._shape(saved)) != target.shape:
            raise ValueError(f"{self._place(place)} has the shape {tuple(target.shape)}, but was saved with {shape}")
        if not isinstance(saved, dict | list):
            return saved
        if (items := merging.items(saved)) is not None:
            targets = target if isinstance(target, list | tuple) and len(target) == len(items) else [None] * len(items)
            if targets is not target and isinstance(target, list | tuple) and any(map(_holds_shards, target)):
                raise ValueError(f"{self._place(place)} has {len(target)} items, but was saved with {len(items)}")
            found = [
                self.match(*pair, inside(place, i), in_place) for i, pair in enumerate(zip(items, targets, strict=True))
            ]
            return found if isinstance(saved, list) else {"tuple": found}
        ((tag, content),) = saved.items()  # type: ignore[union-attr]
        match tag:
            case "tensor" | "array":
                return self._tensor(tag, content, target if is_array else None, place, in_place)
            case "dict" | "counter":
                return {tag: self._pairs(saved, content, target, place, in_place)}
            case "raw":
                return {tag: [self._tensor("array", content[0], None, place, False)["array"], *content[1:]]}
        return {tag: self.match(content, None, place)}

    def _place(self, place: str) -> str:
        return f"{self.name}.{place}" if place else self.name

    def _stored(self, saved: Any) -> Stored | None:
        name = saved.get("tensor", saved.get("array")) if isinstance(saved, dict) else None
        return None if name is None else self._context.stored(self._file, name)

    def _shape(self, saved: Any) -> tuple[int, ...] | None:
        if stored := self._stored(saved):
            return stored.spec.shape
        match saved:
            case {"raw": [_, _, shape]} | {"sparse": [_, _, shape]}:
                return tuple(shape)
            case {"pairs": inner}:
                return (self._shape(inner) or ())[:-1]
        return () if isinstance(saved, dict) and "scalar" in saved else None

    def _value(self, tag: str, value: Any) -> dict[str, int]:
        self.values.append(value)
        return {tag: len(self.values) - 1}

    def _tensor(self, tag: str, name: str, target: Any, place: str, in_place: bool) -> dict[str, int]:
        stored = self._context.stored(self._file, name)
        code, _, shape = stored.spec
        box: boxes.Box | None = boxes.whole(shape)
        if in_place and getattr(target, "is_meta", False):
            raise ValueError(f"{self._place(place)} is on the meta device. Call to_empty on its module first")
        if shards.is_dtensor(target):
            value = target if in_place else shards.empty_beside(target, shape, _dtype(code))
            try:
                box = shards.shard_of(value).box
            except ValueError as error:
                raise ValueError(f"{self._place(place)} {error}") from None
        elif in_place and _can_take(target, code):
            value = target
        elif tag == "array":
            value = np.empty(shape, layout.DTYPES[code])
        else:
            value = importlib.import_module("torch").empty(shape, dtype=_dtype(code), device="cpu")
        if box is not None and boxes.count(box):
            into = value if isinstance(value, np.ndarray) else shards.local(value).detach()
            self.reads[modules.identity(into)] = Read(stored, box, into)  # Tied weights are read once.
            self.overwritten += [into] if value is target else []
        return self._value(tag, value)

    def _per_rank(self, saved_at: str, target: Any, place: str, in_place: bool) -> Any:
        own = self._context.own
        if own is None or saved_at not in (places := merging.fields(own["tree"])):
            self.kept.append(self._place(place))
            return self._value("tensor", target.value if isinstance(target, PerRank) else target)
        self.own.append(self._place(place))
        file, self._file = self._file, own["file"]
        try:
            return self.match(places[saved_at], target, place, in_place)
        finally:
            self._file = file

    def _pairs(self, saved: Any, pairs: list[Any], target: Any, place: str, in_place: bool) -> list[Any]:
        is_dict = not is_omegaconf(target) and (isinstance(target, Mapping) or has_fields(target))
        own = (fields_of(target) or {}) if is_dict else {}
        if merging.is_optimizer(saved) and optimizers.is_state_dict(target):
            pairs = self._optimizer_dict(saved, target, place)["dict"]
        elif own and (place in self._part.get("joined", ()) or any(map(shards.is_dtensor, own.values()))):
            names = merging.fields(saved)
            if missing := next((key for key, item in own.items() if key not in names and _holds_shards(item)), None):
                raise ValueError(f"the checkpoint has no {self._place(inside(place, missing))}")
            others = {key for key, item in names.items() if key not in own and merging.holds_state(item)}
            self.left_out += [self._place(inside(place, key)) for key in others]
            pairs = [pair for pair in pairs if not isinstance(pair[0], str | int) or pair[0] not in others]
        found = []
        for key, item in pairs:
            built = tree.build(key := self.match(key, None), self.values.__getitem__)
            found.append([key, self.match(item, own.get(built), inside(place, built), in_place)])
        return found

    def _layers(self, saved: Any, target: Any, place: str, in_place: bool) -> Any:
        if merging.pairs(saved) is None:
            raise ValueError(f"{self._place(place)} is a module, but was not saved as one")
        is_whole = modules.is_module(target)
        self.layers += [target] if is_whole else []
        own = modules.module_state(target) if is_whole else target.state_dict()
        custom = modules.custom_prefixes(target) if is_whole else ()
        # Release 0.1.0 left some wrappers in the names.
        plain = modules.plain_names(target if is_whole else target.module, map(str, entries := merging.fields(saved)))
        entries = {key if key in own or plain[str(key)] not in own else plain[key]: one for key, one in entries.items()}
        for key in own:
            if key not in entries and not key.startswith(custom):
                raise ValueError(f"the checkpoint has no parameter {key}")
        found = []
        for key, item in entries.items():
            like, is_custom = own.get(key), str(key).startswith(custom)
            if key not in own and (not is_custom or place in self._part.get("joined", ())):
                self.left_out.append(self._place(inside(place, key)))
                continue
            is_copied = not is_custom and not str(key).endswith("_extra_state")
            if is_copied and getattr(like, "shape", None) == () and self._shape(item) == (1,):
                like = None  # torch takes it.
            self.is_doubtful |= is_custom and (not modules.has_shape(like) or own[key].shape != self._shape(item))
            found.append([key, self.match(item, like, inside(place, key), in_place and is_copied)])
        self.is_doubtful |= len(found) != len(own)
        may_rename = not entries.keys() <= own.keys()
        self.overwritten += [
            one for key, one in own.items() if modules.has_shape(one) and (may_rename or key in entries)
        ]
        return {"dict": found}

    def _object(self, saved: Any, target: Any, get: Callable[[], Any], place: str) -> Any:
        """Its `state_dict` may have effects, so it is only called to see how the object is split among ranks."""
        is_split = self._part.get("sharded") and shards.torch_ranks()[1] > 1
        is_split = is_split or any(True for _ in merging.leaves(saved, "per_rank"))
        if not merging.holds_state(saved) or not (is_split or (self._context.is_sharded and _holds_shards(target))):
            return self.match(saved, None, place)
        like = _with_optimizers(get(), [driven.optimizer for driven in optimizers.find([target])])
        return self.match(saved, like, place, False)

    def _regroup(self, saved: Any, groups: list[list[list[str]]], keys: list[Any], place: str) -> Any:
        names = self._part.get("parameters", {}).get(place)
        regrouped, left_out = regrouping.regroup(saved, names, self._context.tied, groups, keys)
        self.left_out += [f"{self._place(place)} of {name}" for name in left_out]
        if left_out or regrouping.settings(regrouped) != regrouping.settings(saved):
            self.regrouped.append(self._place(place))
        return regrouped

    def _optimizer_dict(self, saved: Any, target: Any, place: str) -> Any:
        """What `get_state_dict` gives is keyed by name, and has its moments already."""
        keys = [key for group in target["param_groups"] for key in group["params"]]
        if keys and all(isinstance(key, str) for key in keys):
            return self._regroup(
                saved, [[[key] for key in one["params"]] for one in target["param_groups"]], keys, place
            )
        if self._context.is_sharded and not target["state"] and merging.holds_state(merging.fields(saved)["state"]):
            raise ValueError(
                f"{self._place(place)} does not show how its moments are sharded. Pass the optimizer itself"
            )
        return saved

    def _optimizer(self, saved: Any, optimizer: Any, place: str, in_place: bool) -> Any:
        torch = modules.loaded_torch()
        is_plain = type(optimizer).load_state_dict is torch.optim.Optimizer.load_state_dict
        is_plain = is_plain and not getattr(optimizer, "_optimizer_load_state_dict_pre_hooks", None)
        held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        groups = [[self._context.known.names(one) for one in group["params"]] for group in optimizer.param_groups]
        try:
            saved = self._regroup(saved, groups, list(range(len(held))), place)
        except ValueError:
            if is_plain:
                raise
            self.is_doubtful = True
            return self.match(saved, None, place)
        state = []
        for key, moments in merging.fields(saved)["state"]["dict"]:
            at = inside(place, f"state.{key}")
            if isinstance(key, int) and key < len(held) and merging.pairs(moments) is not None:
                old = optimizer.state.get(held[key], {}) if in_place and is_plain else {}
                strict = type(optimizer).__module__.startswith("torch.optim.") and is_plain
                pairs = [
                    [name, self._moment(name, item, held[key], old, inside(at, name), is_plain, strict)]
                    for name, item in moments["dict"]
                ]
                state.append([key, {"dict": pairs}])
            else:
                state.append([key, self.match(moments, None, at)])
        return merging.replaced(self.match(merging.replaced(saved, state=None), None, place), state={"dict": state})

    def _moment(self, name: Any, saved: Any, parameter: Any, old: Any, place: str, is_plain: bool, strict: bool) -> Any:
        stored = self._stored(saved) if isinstance(saved, dict) and "tensor" in saved else None
        if stored is None or name == "step" or not modules.has_shape(parameter):
            return self.match(saved, None, place)
        shape, dtype, like = stored.spec.shape, _dtype(stored.spec.code), old.get(name)
        if strict and name in _MOMENTS and shape != parameter.shape:
            raise ValueError(f"{self._place(place)} has the shape {tuple(parameter.shape)}, but was saved with {shape}")
        is_factor = len(shape) == parameter.dim() and all(
            a in (1, b) for a, b in zip(shape, parameter.shape, strict=True)
        )
        if not is_factor or (shape != parameter.shape and not shards.is_dtensor(parameter)):
            like = None
        elif modules.is_tensor(like) and (like.shape, like.dtype) == (shape, dtype):
            pass
        elif shards.is_dtensor(parameter):
            like = shards.empty_beside(parameter, shape, dtype)
        else:
            like = (
                modules.loaded_torch().empty_like(parameter, dtype=dtype)
                if is_plain and _can_take(parameter, "")
                else None
            )
        return self.match(saved, like, place)


def _dtype(code: str) -> Any:
    return getattr(importlib.import_module("torch"), layout.DTYPES[code])


def _can_take(target: Any, code: str) -> bool:
    if type(target) is np.ndarray:
        is_same = target.dtype.isnative and layout.dtype_code(target) == code
        return is_same and target.flags.c_contiguous and target.flags.writeable
    torch = modules.loaded_torch()
    is_plain = torch is not None and type(target) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and target.layout == torch.strided and not target.is_quantized


def _holds_shards(value: Any) -> bool:
    def is_sharded(one: Any) -> bool:
        if modules.holds_layers(one):
            module = one.module if isinstance(one, modules.Trainable) else one
            return any(map(shards.is_dtensor, modules.named_parameters(module).values()))
        if optimizers.is_optimizer(one):
            return any(shards.is_dtensor(parameter) for group in one.param_groups for parameter in group["params"])
        if isinstance(one, dict | list | tuple):  # `walk` passes over long ones.
            return any(map(shards.is_dtensor, one.values() if isinstance(one, dict) else one))
        return shards.is_dtensor(one)

    return shards.is_in_use() and any(True for _ in optimizers.walk(value, is_sharded))


def context_of(
    state: Mapping[str, Any], index: Mapping[str, Any], own: Any, stored: Callable[[str, str], Stored]
) -> Context:
    return Context(stored, Parameters(state), index.get("tied", {}), own, _holds_shards(dict(state)))


def _with_optimizers(state: Any, found: list[Any]) -> Any:
    """An object's state has no moments before the first step. Its optimizers themselves show how they will be."""
    if optimizers.is_state_dict(state):
        fitting = [one for one in found if one.state_dict()["param_groups"] == state["param_groups"]]
        if fitting:
            found.remove(fitting[0])
            return fitting[0]
    elif type(state) is dict:
        return {key: _with_optimizers(item, found) for key, item in state.items()}
    elif type(state) in (list, tuple):
        return [_with_optimizers(item, found) for item in state]
    return state
