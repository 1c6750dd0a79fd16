"""Fits an optimizer's saved state to an optimizer that may drive other layers, or the same ones in another order."""

from collections.abc import Mapping
from typing import Any

from epochal._state.merging import fields, replaced

_NOT_SETTINGS = ("params", "param_names")


def regroup(
    saved: Any, names: list[str] | None, tied: Mapping[str, str], groups: list[list[list[str]]], keys: list[Any]
) -> tuple[Any, list[str]]:
    """Returns the tree for the optimizer, and the names of the saved parameters that it does not drive.

    Args:
        saved: The saved tree.
        names: The names of its parameters by position, if it is keyed so and they are known.
        tied: The first name of each parameter that had several.
        groups: All names of each parameter in each of the optimizer's groups.
        keys: What the optimizer calls each parameter.
    """
    saved_groups = fields(saved)["param_groups"]
    saved_keys = [key for group in saved_groups for key in fields(group)["params"]]
    if is_by_name := all(isinstance(key, str) for key in saved_keys):
        names = saved_keys
    by_name = dict(zip(names or (), saved_keys, strict=False))
    by_name |= {alias: by_name[first] for alias, first in tied.items() if first in by_name and alias not in by_name}
    matches = [[_find(aliases, by_name) for aliases in group] for group in groups] if len(by_name) else None
    if matches is None or not all(found for group in matches for found in group):
        matches = _without_places(groups, by_name)
    if matches is None:
        sizes, own = [len(fields(group)["params"]) for group in saved_groups], [len(group) for group in groups]
        if sizes != own or (is_by_name and saved_keys and any(all(group) for group in groups)):
            unknown = next((one[0] for group in groups for one in group if one and not _find(one, by_name)), None)
            if by_name and unknown:
                raise ValueError(f"the checkpoint's optimizer does not drive {unknown}")
            raise ValueError(f"the optimizer has groups of {own} parameters, but was saved with {sizes}")
        matches = [[[key] for key in fields(group)["params"]] for group in saved_groups]

    group_of = {key: group for group in saved_groups for key in fields(group)["params"]}
    set_as = dict(zip(map(id, saved_groups), settings(saved), strict=True))
    moments, own_keys = fields(fields(saved)["state"]), iter(keys)
    state = [
        pair for pair in fields(saved)["state"]["dict"] if not isinstance(pair[0], str | int) or pair[0] not in group_of
    ]
    new_groups = []
    for index, group in enumerate(matches):
        old = [found[0] for found in group]
        origin = group_of[old[0]] if old else saved_groups[min(index, len(saved_groups) - 1)]
        if any(set_as[id(group_of[key])] != set_as[id(origin)] for key in old):
            raise ValueError(f"the parameters of the optimizer's group {index} were saved with different settings")
        new = [next(own_keys) for _ in old]
        state += [[key, moments[was]] for key, was in zip(new, old, strict=True) if was in moments]
        pairs = replaced(origin, params=new)["dict"]
        is_same = old == fields(origin)["params"] and not is_by_name
        new_groups.append({"dict": [pair for pair in pairs if is_same or pair[0] != "param_names"]})
    taken = {key for group in matches for found in group for key in found}
    left_out = [name for name, key in zip(names or (), saved_keys, strict=False) if key not in taken]
    return replaced(saved, state={"dict": state}, param_groups=new_groups), left_out


def settings(tree: Any) -> list[dict[str, Any]]:
    """Of each of an optimizer's groups."""
    groups = map(fields, fields(tree)["param_groups"])
    return [{key: item for key, item in group.items() if key not in _NOT_SETTINGS} for group in groups]


def _find(aliases: list[str], by_name: Mapping[str, Any]) -> list[Any]:
    return [by_name[name] for name in aliases if name in by_name]


def _without_places(groups: list[list[list[str]]], by_name: Mapping[str, Any]) -> list[list[list[Any]]] | None:
    """`get_state_dict` names a parameter without its module's place in the state."""
    short = {name.rpartition(":")[2]: key for name, key in by_name.items()}
    matches = [[_find([name.rpartition(":")[2] for name in one], short) for one in group] for group in groups]
    found = [one for group in matches for one in group]
    is_clear = len(short) == len(by_name) and all(found) and len({one[0] for one in found}) == len(found)
    return matches if short and is_clear else None
