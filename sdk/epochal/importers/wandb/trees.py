"""A config, a summary or a row of history as a nested dict, from the items that W&B's records list."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

Tree = dict[str, Any]
STATISTICS = ("min", "max", "mean", "last", "first", "none")
_OWN_KEYS = frozenset({"_step", "_timestamp", "_runtime", "_wandb"})


def path_of(item: Any) -> Sequence[str]:
    return item.nested_key or [item.key]


def value_of(item: Any) -> Any:
    if text := item.value_json:
        return json.loads(text)
    typed = {field.name: value for field, value in item.ListFields()}
    return (
        json.loads(typed["json"])
        if "json" in typed
        else next((typed[key] for key in ("number", "integer", "boolean", "text") if key in typed), None)
    )


def put(tree: Tree, path: Sequence[str], value: Any) -> None:
    *above, last = path
    for key in above:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    tree[last] = value


def apply(tree: Tree, updates: Iterable[Any], removals: Iterable[Any]) -> None:
    for item in updates:
        if path_of(item)[0] not in _OWN_KEYS:
            put(tree, path_of(item), value_of(item))
    for item in removals:
        *above, last = path_of(item)
        with suppress(AttributeError, LookupError, TypeError):
            reduce(getitem, above, tree).pop(last)


def remove_logged(summary: Tree, key: str, value: Any) -> None:
    """A logged value takes the place of one that the script had set. W&B's own statistics of it stay."""
    held = summary[key]
    if isinstance(held, dict) and isinstance(value, dict):
        for inner in value.keys() & held.keys():
            remove_logged(held, inner, value[inner])
    elif not (isinstance(held, dict) and held.keys() <= {*STATISTICS, "best"}):
        del summary[key]


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys join with dots, as W&B shows them. A dict with a `_type` is a leaf."""
    for key, value in tree.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from leaves(value, f"{prefix}{key}.")
        elif prefix or key not in _OWN_KEYS:
            yield prefix + key, value
