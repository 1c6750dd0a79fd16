"""Joins the trees of ranks that hold different layers into the tree that one process would have."""

from collections.abc import Iterator, Mapping
from typing import Any

Names = Mapping[str, list[str]]
"""The names of each optimizer's parameters by position, under the optimizer's place in its part."""


def inside(place: str, key: object) -> str:
    return f"{place}.{key}" if place else str(key)


def pairs(tree: Any) -> list[list[Any]] | None:
    return tree.get("dict") if isinstance(tree, dict) else None


def items(tree: Any) -> list[Any] | None:
    return tree if isinstance(tree, list) else tree.get("tuple") if isinstance(tree, dict) else None


def fields(tree: Any) -> dict[Any, Any]:
    """Those entries of a dict whose keys are plain."""
    return {key: item for key, item in pairs(tree) or () if isinstance(key, str | int)}


def is_optimizer(tree: Any) -> bool:
    groups = (found := fields(tree)).get("param_groups")
    has_groups = isinstance(groups, list) and all(isinstance(fields(one).get("params"), list) for one in groups)
    return has_groups and pairs(found.get("state")) is not None


def replaced(tree: Any, **changes: Any) -> Any:
    return {"dict": [[key, changes.get(key, item) if isinstance(key, str) else item] for key, item in tree["dict"]]}


def leaves(tree: Any, *tags: str) -> Iterator[Any]:
    if isinstance(tree, dict) and (tag := next(iter(tree))) in tags:
        yield tree[tag]
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item, *tags)


def tensor_name(name: str, optimizers: Names) -> str:
    for place, names in optimizers.items():
        prefix = inside(place, "state.")
        position, dot, rest = name.removeprefix(prefix).partition(".")
        if name.startswith(prefix) and position.isdigit():
            return f"{prefix}{names[int(position)]}{dot}{rest}"
    return name


def by_name(tree: Any, optimizers: Names, place: str = "") -> Any:
    """Keys these optimizers' state by their parameters' names."""
    if not optimizers or not isinstance(tree, dict | list):
        return tree
    if place in optimizers and is_optimizer(tree):
        names, found = optimizers[place], fields(tree)
        state = [[names[key] if isinstance(key, int) else key, item] for key, item in found["state"]["dict"]]
        groups = [replaced(one, params=[names[i] for i in fields(one)["params"]]) for one in found["param_groups"]]
        tree = replaced(tree, state={"dict": state}, param_groups=groups)
    if isinstance(tree, list):
        return [by_name(item, optimizers, inside(place, index)) for index, item in enumerate(tree)]
    ((tag, content),) = tree.items()
    if tag == "dict":
        return {tag: [[key, by_name(item, optimizers, inside(place, key))] for key, item in content]}
    if tag in ("tensor", "array"):
        return {tag: tensor_name(content, optimizers)}
    if tag == "raw":
        return {tag: [tensor_name(content[0], optimizers), *content[1:]]}
    return {tag: by_name(content, optimizers, place)}


def merge(base: Any, other: Any, joined: set[str], place: str = "") -> Any:
    """Adds what only `other` has. `joined` gets the places of the dicts that no one rank had whole."""
    if base is None or other is None:
        return other if base is None else base
    if (ours := pairs(base)) is not None and (theirs := pairs(other)) is not None:
        if is_optimizer(base) and is_optimizer(other):
            base, other = replaced(base, param_groups=_groups(base, other)), replaced(other, param_groups=None)
            ours, theirs = base["dict"], other["dict"]
        merged = {repr(key): [key, item] for key, item in ours}
        for key, item in theirs:
            if pair := merged.get(repr(key)):
                pair[1] = merge(pair[1], item, joined, inside(place, key))
            else:
                merged[repr(key)] = [key, item]
                joined.add(place)
        return {"dict": list(merged.values())}
    if (first := items(base)) is not None and (second := items(other)) is not None:
        both = [merge(a, b, joined, inside(place, i)) for i, (a, b) in enumerate(zip(first, second, strict=False))]
        both += first[len(both) :] or (second[len(both) :] if holds_state(second[len(both) :]) else [])
        return both if isinstance(base, list) else {"tuple": both}
    if base != other and ((holds_state(other) and not holds_state(base)) or "per_rank" in _tags(base, other)):
        raise ValueError(f"{place or 'it'} is not the same kind of thing on all ranks")
    return base


def holds_state(tree: Any) -> bool:
    return any(True for _ in leaves(tree, "tensor", "array", "per_rank"))


def _tags(*trees: Any) -> list[str]:
    return [next(iter(tree)) for tree in trees if isinstance(tree, dict)]


def _groups(base: Any, other: Any) -> list[Any]:
    """Each stage's groups stay groups of their own, since their settings may differ."""
    groups = list(fields(base)["param_groups"])
    known = {name for group in groups for name in fields(group)["params"]}
    for group in fields(other)["param_groups"]:
        if new := [name for name in fields(group)["params"] if name not in known and isinstance(name, str)]:
            groups.append(replaced(group, params=new))
    return groups
