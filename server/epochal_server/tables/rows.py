"""Lines up the rows of tables, chooses and orders them, and fetches a page of them."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epochal.protocol import limits
from epochal.protocol.base import suggest
from epochal_server.errors import Invalid
from epochal_server.tables import filters, values
from epochal_server.tables.stored import StoredTable

Order = NDArray[np.int32]
"""For each table, the numbers of its rows in the order in which they are shown, with -1 for one that it lacks."""
_PAGE_BYTES = 8 * limits.MIB
_CACHED_BYTES = 32 * limits.MIB
_CACHED = 64
_SORTING = threading.Lock()
"""A sort or a key holds a whole column in memory, so they take turns. A filter holds only a group of rows."""


class NeedsScan(Exception):
    """The order is not remembered, and finding it reads every row."""


@dataclass(frozen=True)
class Choice:
    filter: str | None = None
    sort: str | None = None
    descending: bool = False
    sort_table: int = 0
    key: str | None = None
    differing: str | None = None

    @property
    def reads_all_rows(self) -> bool:
        return bool(self.filter) or (self.sort, self.key, self.differing) != (None, None, None)


class Orders:
    """Remembers the latest, so that only the first page of a sort or a filter reads the whole table."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[Hashable, Order] = OrderedDict()

    def get(self, tables: Sequence[StoredTable], choice: Choice, may_scan: bool) -> Order:
        key = (tuple(table.identity for table in tables), choice)
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        if not may_scan:
            raise NeedsScan
        found = _order(tables, choice)
        with self._lock:
            self._kept[key] = found
            while len(self._kept) > 1 and (len(self._kept) > _CACHED or self._bytes() > _CACHED_BYTES):
                self._kept.popitem(last=False)
        return found

    def _bytes(self) -> int:
        return sum(order.nbytes for order in self._kept.values())

    def window(
        self, tables: Sequence[StoredTable], choice: Choice, start: int, end: int, may_scan: bool
    ) -> tuple[Order, int]:
        """A part of the order, and the length of all of it."""
        if not choice.reads_all_rows:
            total = max(table.count for table in tables)
            return _by_position(tables, start, min(end, total)), total
        order = self.get(tables, choice, may_scan)
        return order[:, start:end], order.shape[1]


def _order(tables: Sequence[StoredTable], choice: Choice) -> Order:
    columns = {name for table in tables for name in table.columns}
    for field in ("key", "differing", "sort"):
        if (name := getattr(choice, field)) is not None and name not in columns:
            raise Invalid(field, f"there is no column {name!r}. {suggest(name, columns)}")
    if choice.sort_table >= len(tables):
        raise Invalid("sort_table", f"it counts from 0, and there are {len(tables)} tables.")
    condition = filters.parse(choice.filter, columns) if choice.filter and choice.filter.strip() else None
    if choice.key is None:
        order = _by_position(tables, 0, max(table.count for table in tables))
    else:
        with _SORTING:
            order = _by_key(tables, choice.key)
    # Each array that a row's number indexes gets one more item, which is what -1 finds.
    if condition is not None:
        matches, began = np.zeros(order.shape[1], bool), time.monotonic()
        for table, numbers in zip(tables, order, strict=True):
            own = np.fromiter(filters.matches(condition, table, began), bool)
            matches |= np.append(own, False)[numbers]
        order = order[:, matches]
    if choice.differing is not None:
        differs, first = np.zeros(order.shape[1], bool), None
        for table, numbers in zip(tables, order, strict=True):
            digests = np.append(values.digests(table.column(choice.differing)), b"")[numbers]
            first = digests if first is None else first
            differs |= digests != first
        order = order[:, differs]
    if choice.sort is not None:
        with _SORTING:
            ranks = values.ranks(tables[choice.sort_table].column(choice.sort), choice.descending)
        order = order[:, np.argsort(np.append(ranks, len(ranks))[order[choice.sort_table]], kind="stable")]
    return order


def _by_position(tables: Sequence[StoredTable], start: int, end: int) -> Order:
    numbers = np.arange(start, end, dtype=np.int32)
    return np.stack([np.where(numbers < table.count, numbers, np.int32(-1)) for table in tables])


def _by_key(tables: Sequence[StoredTable], key: str) -> Order:
    """Rows come in the first table's order, then those that it lacks. Rows with the same key pair off in turn."""
    for number, table in enumerate(tables):
        if key not in table.columns:
            raise Invalid("key", f"table {number + 1} has no column {key!r}. Choose one that all of them have.")
    counts = [table.count for table in tables]
    if sum(counts) > limits.TABLE_ROWS_KEYED:
        raise Invalid("key", f"a key lines up at most {limits.TABLE_ROWS_KEYED:,} rows. Compare fewer, or by position.")
    _, codes = np.unique(np.concatenate([values.digests(table.column(key)) for table in tables]), return_inverse=True)
    bounds = np.cumsum(counts)[:-1]
    turns = np.concatenate([_turns(own) for own in np.split(codes, bounds)])
    _, firsts, lines = np.unique(codes * (max(counts) + 1) + turns, return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(firsts))[lines]
    order = np.full((len(tables), len(firsts)), -1, np.int32)
    for numbers, own in zip(order, np.split(places, bounds), strict=True):
        numbers[own] = np.arange(len(own))
    return order


def _turns(codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """How often each code has come before."""
    order = np.argsort(codes, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return turns


def fetch(tables: Sequence[StoredTable], order: Order) -> list[list[bytes | None]]:
    """Each table's unparsed rows. They are the first of `order`, as many as fit in a page, and at least one."""
    end = order.shape[1]
    found: list[list[bytes | None]] = [[None] * end for _ in tables]
    sizes = np.zeros(end, np.int64)
    for table, numbers, lines in zip(tables, order, found, strict=True):
        groups = np.searchsorted(table.starts, numbers, side="right") - 1
        for group in np.unique(groups[groups >= 0]).tolist():
            if not len(places := np.flatnonzero(groups[:end] == group)):
                continue
            stored = table.lines(group)
            chosen = [stored[number] for number in (numbers[places] - table.starts[group]).tolist()]
            for place, line in zip(places.tolist(), chosen, strict=True):
                lines[place] = line
            sizes[places] += list(map(len, chosen))
            if sizes[:end].sum() > _PAGE_BYTES:
                end = max(1, int(np.searchsorted(np.cumsum(sizes[:end]), _PAGE_BYTES, side="right")))
                for own in found:
                    del own[end:]
    return found
