"""Logged rows in memory, packed as they arrive, so that no Python object is made for a point."""

import struct
import threading
from collections.abc import Iterable, Sequence
from time import time_ns

import numpy as np

from epochal._tracking.values import DeviceValue
from epochal.protocol import limits
from epochal.protocol.batch import Group

FULL_BYTES = 2 * limits.MIB
_MOST_LAYOUTS = 1024


class Layout:
    """The rows that have the same names. Each is its record number, step and time, then its values."""

    __slots__ = ("awaited", "names", "pack", "rows", "size")

    def __init__(self, names: tuple[str, ...]) -> None:
        packer = struct.Struct(f"<3q{len(names)}d")
        self.names, self.pack, self.size = names, packer.pack, packer.size
        self.rows = bytearray()
        self.awaited: list[tuple[int, DeviceValue]] = []


class Rows:
    def __init__(self) -> None:
        self.layouts: dict[tuple[str, ...], Layout] = {}
        """Those whose names have been checked."""
        self._lock = threading.RLock()  # A signal handler may log.
        self._filled: list[Layout] = []
        self._records = 0
        self._bytes = 0

    def layout(self, names: tuple[str, ...]) -> Layout:
        if (layout := self.layouts.get(names)) is None:
            if len(self.layouts) >= _MOST_LAYOUTS:
                self.layouts.clear()
            layout = self.layouts[names] = Layout(names)
        return layout

    def add(self, layout: Layout, step: int, values: Iterable[float]) -> bool:
        """Returns whether it is time to `take`."""
        with self._lock:
            self._records += 1
            row = layout.pack(self._records, step, time_ns() // 1000, *values)
            if not layout.rows:
                self._filled.append(layout)
                self._bytes += 4 * sum(map(len, layout.names))
            layout.rows += row
            self._bytes += layout.size
            return self._bytes >= FULL_BYTES

    def add_awaited(self, layout: Layout, step: int, values: Sequence[float | DeviceValue]) -> bool:
        if DeviceValue not in map(type, values):
            return self.add(layout, step, values)  # type: ignore[arg-type]
        with self._lock:
            start = len(layout.rows) + 24
            layout.awaited += [(start + 8 * i, v) for i, v in enumerate(values) if isinstance(v, DeviceValue)]
            return self.add(layout, step, [0.0 if isinstance(v, DeviceValue) else v for v in values])

    def take(self) -> list[Group]:
        with self._lock:
            taken = [(layout.names, layout.rows, layout.awaited) for layout in self._filled]
            for layout in self._filled:
                layout.rows, layout.awaited = bytearray(), []
            self._filled, self._bytes = [], 0
        groups = []
        for names, rows, awaited in taken:
            lost = []
            for offset, value in awaited:
                try:
                    struct.pack_into("<d", rows, offset, float(value))
                except RuntimeError:  # A CUDA error, which the script meets too. The other rows show what led to it.
                    lost.append(offset // (8 * (3 + len(names))))
            table = np.frombuffer(rows, "<i8").reshape(-1, 3 + len(names))
            if lost:
                table = np.delete(table, lost, axis=0)
            if len(table):
                groups.append(Group(names, table[:, 0], table[:, 1], table[:, 2], table[:, 3:].view("<f8")))
        return groups
