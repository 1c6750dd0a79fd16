"""Finds how much of a staged run the server already has, by reading its points back."""

import gc
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epochal._transport import Transport, route
from epochal.importers.staging import Block, Stage, StagedRun, UnreadableError
from epochal.protocol import SYSTEM_PREFIX, limits
from epochal.protocol.batch import Floats, Ints
from epochal.protocol.runs import Run

_SIDE_WRITER = -1
_LARGE_POINTS = 50_000


class ContinuedError(UnreadableError):
    def __init__(self, run: Run) -> None:
        super().__init__(f"A script has continued its run {run.id}, which is left alone. Use another project.")


@dataclass(frozen=True)
class Held:
    """The server has the first `counts` points of each series."""

    counts: Ints
    lowest_missing: Ints
    """The lowest step among the rest of each series, or `STEP_MAGNITUDE` if there is no rest."""
    by_one_attempt: bool = True
    """Whether the newest attempt wrote them all."""

    @staticmethod
    def nothing(staged: StagedRun) -> "Held":
        return Held(np.zeros(len(staged.series), np.int64), np.full(len(staged.series), -limits.STEP_MAGNITUDE))

    @property
    def complete(self) -> bool:
        return bool((self.lowest_missing == limits.STEP_MAGNITUDE).all())


def held(transport: Transport, run: Run, imports: Collection[int], stage: Stage, staged: StagedRun) -> Held | None:
    """None unless each series on the server is the start of the source's. `imports` are the attempts that imported."""
    counts = np.zeros(len(staged.series), np.int64)
    theirs, ours = np.zeros((2, len(staged.series)), np.uint64)
    earliest, unknown = run.attempt, False
    for name in sorted(run.summary, key=lambda name: name.startswith(SYSTEM_PREFIX)):
        for page in transport.pages(route("runs", run.id, "scalars"), {"name": name}):
            attempts = np.array(page["attempts"], np.int64)
            release(len(attempts))
            if not np.isin(attempts, [_SIDE_WRITER, *imports]).all():
                raise ContinuedError(run)
            # No rewind reaches system series, so their older points may be from a source that has been replaced.
            counted = attempts >= (earliest if name.startswith(SYSTEM_PREFIX) else 1)
            if not counted.any():
                continue
            earliest = min(earliest, int(attempts[counted].min()))
            if (series := staged.series.get(name)) is None:
                unknown = True
                continue
            hashes = _hashes(np.array(page["steps"], np.int64), np.array(page["values"], np.float64))[counted]
            counts[series] += len(hashes)
            theirs[series : series + 1] += hashes.sum()
    if progress(Run.model_validate(transport.call("GET", route("runs", run.id)))) != progress(run):
        raise UnreadableError(f"Something else is writing to its run {run.id}. Import it again once that has ended.")
    lowest = np.full(len(staged.series), limits.STEP_MAGNITUDE)
    for block, old in split(stage.blocks(staged), counts):
        np.add.at(ours, block["series"][old], _hashes(block["step"][old], block["value"][old]))
        np.minimum.at(lowest, block["series"][~old], block["step"][~old])
    return Held(counts, lowest, earliest == run.attempt) if np.array_equal(ours, theirs) and not unknown else None


def progress(run: Run) -> tuple[int, int]:
    """Changes with every write of points."""
    return run.attempt, sum(summary.count for summary in run.summary.values())


def release(points: int) -> None:
    """httpx keeps bodies in reference cycles, and an import makes too few objects to start the collector."""
    if points >= _LARGE_POINTS:
        gc.collect()


def _hashes(steps: Ints, values: Floats) -> NDArray[np.uint64]:
    """One for each point. Their sum ignores order, which lets a file's order be compared with the server's by step."""

    def mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
        bits = bits + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return bits

    return mix(mix(steps.astype(np.uint64)) ^ np.where(np.isnan(values), np.nan, values).view(np.uint64))


def by_series(block: Block) -> Iterator[tuple[int, NDArray[np.intp]]]:
    order = np.argsort(block["series"], kind="stable")
    series, starts = np.unique(block["series"][order], return_index=True)
    return zip(series.tolist(), np.split(order, starts[1:]), strict=False)


def split(blocks: Iterable[Block], counts: Ints) -> Iterator[tuple[Block, NDArray[np.bool_]]]:
    """Each block, and which of its points are among the first `counts` of their series."""
    left = counts.copy()
    for block in blocks:
        old = np.zeros(len(block), bool)
        for series, rows in by_series(block) if left.any() else ():
            old[rows[: left[series]]] = True
            left[series] = max(0, left[series] - len(rows))
        yield block, old
