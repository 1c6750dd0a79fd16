"""Takes a load back when a module's own loading code refuses it, which torch does only after copying what fits."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from epochal._state import modules, shards


class Backup:
    """Copies, on the host, of tensors and arrays, and which tensors the modules hold."""

    def __init__(self, layers: Iterable[Any], values: Iterable[Any]) -> None:
        children = [child for module in layers for child in module.modules()]
        # A hook may put other tensors in their place, or resize them.
        self._tables = [(table, dict(table)) for child in children for table in (child._parameters, child._buffers)]
        held = {modules.identity(one): one for _, table in self._tables for one in table.values()}
        self._copies = []
        for key, one in {modules.identity(one): one for one in map(shards.local, values)}.items():
            if isinstance(one, np.ndarray):
                self._copies.append((one, one.copy()))
            elif not one.is_meta:
                self._copies.append((held.get(key, one), one.detach().to("cpu", copy=True)))

    def put_back(self) -> None:
        for table, entries in self._tables:
            table.clear()
            table.update(entries)
        for one, before in self._copies:
            if isinstance(one, np.ndarray):
                one[...] = before
            elif one.shape == before.shape:
                one.detach().copy_(before)
            else:
                one.data = before.to(one.device)
