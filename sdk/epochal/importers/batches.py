"""Sends staged points in requests of a bounded size."""

from collections.abc import Iterable, Iterator

import numpy as np

from epochal._transport import Transport, route
from epochal.importers.comparing import by_series, release
from epochal.importers.report import Advance
from epochal.importers.staging import Block
from epochal.protocol import batch
from epochal.protocol.runs import Run

_WRITER = "import"
_BATCH_POINTS = 200_000
_BATCH_SERIES = 5_000


def send(
    transport: Transport, run: Run, names: list[str], blocks: Iterable[Block], held: int, advance: Advance
) -> None:
    """Records are numbered on from the attempt's `held` points, so a killed import's late request is ignored."""
    params = {"writer": _WRITER, "attempt": run.attempt}
    for block in _batches(blocks):
        body = batch.encode(list(_groups(block, names, held)))
        transport.call("POST", route("runs", run.id, "scalars", "batch"), params=params, content=body, timeout=300)
        release(len(block))
        held += len(block)
        advance(len(block))


def _batches(blocks: Iterable[Block]) -> Iterator[Block]:
    waiting: list[Block] = []
    count = 0
    for block in filter(len, blocks):
        waiting.append(block)
        count += len(block)
        if count >= _BATCH_POINTS:
            yield from _narrow(np.concatenate(waiting))
            waiting, count = [], 0
    if waiting:
        yield from _narrow(np.concatenate(waiting))


def _narrow(block: Block) -> list[Block]:
    """Many long names would take a request past the limit on its size."""
    if len(np.unique(block["series"])) <= _BATCH_SERIES:
        return [block]
    return np.array_split(block, len(block) // _BATCH_SERIES + 1)


def _groups(block: Block, names: list[str], first: int) -> Iterator[batch.Group]:
    for series, rows in by_series(block):
        points = block[rows]
        times = np.rint(points["time"] * 1e6).astype(np.int64)
        yield batch.Group((names[series],), first + rows, points["step"], times, points["value"][:, None])
