"""Makes a run on the server equal to a staged one, by sending only what it lacks.

No state is kept on this machine. A run's id follows from where its source is, and the server's points say how far
earlier imports came. If each series there is the start of the source's, the rest is added. Otherwise a new attempt
supersedes them all.
"""

import gc
import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochal._config import to_json
from epochal._errors import NotFoundError
from epochal._transport import Transport, route
from epochal.importers.sources import Source
from epochal.importers.staging import Block, Stage, StagedRun, UnreadableError
from epochal.protocol import SYSTEM_PREFIX, batch
from epochal.protocol.base import check_config, merge_config
from epochal.protocol.batch import Floats, Ints
from epochal.protocol.checkpoints import Rewind
from epochal.protocol.runs import FinishAttempt, ReportAttempt, Run, Settings, StartRun

_WRITER = "import"
_TAG = "imported"
_SIDE_WRITER = -1
_BATCH_POINTS = 200_000
_BATCH_SERIES = 5_000
_LARGE_POINTS = 50_000


@dataclass(frozen=True)
class Sent:
    id: str
    name: str
    series: int
    points: int
    new: int
    replaced: bool


def run_id(project: str, source: Source, key: str) -> str:
    """Changing this would make every source that has been imported a second run."""
    parts = (project.encode(), os.fsencode(source.place), key.encode(errors="replace"))
    return "import-" + hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def send(
    transport: Transport, project: str, source: Source, stage: Stage, key: str, advance: Callable[[int], None]
) -> Sent:
    staged = stage.runs[key]
    id_ = run_id(project, source, key)
    config = _valid_config(staged, stage)
    run = _existing(transport, id_)
    held = None if run is None else _held(transport, run, stage, staged)
    replaced = run is not None and held is None
    if run is None or held is None:
        name = run.name if run else re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", key or source.name)[-256:]
        start = StartRun(project=project, id=id_, name=name, config=config, tags=[_TAG], resume="allow")
        run = Run.model_validate(transport.call("POST", "/runs", start, key=secrets.token_hex(16)))
        held = np.zeros(len(staged.series), np.int64)
    attempt = route("runs", id_, "attempts", run.attempt)
    if replaced:
        transport.call("POST", f"{attempt}/rewind", Rewind(checkpoint=None))
    if merge_config(run.config, config) != run.config:
        transport.call("PATCH", attempt, ReportAttempt(settings=Settings(config=config)))

    # Records are numbered on from the points held, so the server ignores a killed import's request that arrives late.
    record = before = int(held.sum())
    names = list(staged.series)
    filled = held > 0
    missing = (block[~old] for block, old in _split(stage.blocks(staged), held))
    for block in _batches(missing):
        body = batch.encode(list(_groups(block, names, record)))
        params = {"writer": _WRITER, "attempt": run.attempt}
        transport.call("POST", route("runs", id_, "scalars", "batch"), params=params, content=body, timeout=300)
        _release(len(block))
        record += len(block)
        filled[block["series"]] = True
        advance(len(block))
    if run.status in ("running", "lost"):
        transport.call("POST", f"{attempt}/finish", FinishAttempt(), timeout=300)
    return Sent(id_, run.name, int(filled.sum()), record, record - before, replaced)


def _release(points: int) -> None:
    """httpx keeps bodies in reference cycles, and an import makes too few objects to start the collector."""
    if points >= _LARGE_POINTS:
        gc.collect()


def _valid_config(staged: StagedRun, stage: Stage) -> dict[str, Any]:
    try:
        return check_config(to_json(staged.config))
    except ValueError as error:
        stage.note(f"Skipped the config: {str(error).rstrip('.')}.")
        return {}


def _existing(transport: Transport, id_: str) -> Run | None:
    try:
        run = Run.model_validate(transport.call("GET", route("runs", id_)))
    except NotFoundError as error:
        if error.code == "not_found":
            return None
        raise
    if run.attempt > 1 and any(each["environment"] for each in transport.items(route("runs", id_, "attempts"))):
        raise UnreadableError(f"A script has continued its run {id_}, which is left alone. Use another project.")
    return run


def _held(transport: Transport, run: Run, stage: Stage, staged: StagedRun) -> Ints | None:
    """How many points of each series the server has, or None unless they are the source's first."""
    counts = np.zeros(len(staged.series), np.int64)
    theirs, ours = np.zeros((2, len(staged.series)), np.uint64)
    for name in run.summary:
        for page in transport.pages(route("runs", run.id, "scalars"), {"name": name}):
            attempts = np.array(page["attempts"], np.int64)
            _release(len(attempts))
            current = attempts == run.attempt
            # No rewind reaches system series, so theirs may be left from a source that has been replaced.
            if (~current & (attempts != _SIDE_WRITER)).any() and not name.startswith(SYSTEM_PREFIX):
                return None
            if not current.any():
                continue
            if (series := staged.series.get(name)) is None:
                return None
            hashes = _hashes(np.array(page["steps"], np.int64), np.array(page["values"], np.float64))[current]
            counts[series] += len(hashes)
            theirs[series : series + 1] += hashes.sum()
    now = Run.model_validate(transport.call("GET", route("runs", run.id)))
    if _progress(now) != _progress(run):
        raise UnreadableError(f"Something else is writing to its run {run.id}. Import it again once that has ended.")
    for block, old in _split(stage.blocks(staged), counts):
        np.add.at(ours, block["series"][old], _hashes(block["step"][old], block["value"][old]))
    return counts if np.array_equal(ours, theirs) else None


def _progress(run: Run) -> tuple[int, int]:
    return run.attempt, sum(summary.count for summary in run.summary.values())


def _hashes(steps: Ints, values: Floats) -> NDArray[np.uint64]:
    """One for each point. Their sum ignores order, which lets a file's order be compared with the server's by step."""

    def mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
        bits = bits + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return bits

    return mix(mix(steps.astype(np.uint64)) ^ np.where(np.isnan(values), np.nan, values).view(np.uint64))


def _by_series(block: Block) -> Iterator[tuple[int, NDArray[np.intp]]]:
    order = np.argsort(block["series"], kind="stable")
    series, starts = np.unique(block["series"][order], return_index=True)
    return zip(series.tolist(), np.split(order, starts[1:]), strict=False)


def _split(blocks: Iterable[Block], counts: Ints) -> Iterator[tuple[Block, NDArray[np.bool_]]]:
    """Each block, and which of its points are among the first `counts` of their series."""
    left = counts.copy()
    for block in blocks:
        old = np.zeros(len(block), bool)
        for series, rows in _by_series(block) if left.any() else ():
            old[rows[: left[series]]] = True
            left[series] = max(0, left[series] - len(rows))
        yield block, old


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
    for series, rows in _by_series(block):
        points = block[rows]
        times = np.rint(points["time"] * 1e6).astype(np.int64)
        yield batch.Group((names[series],), first + rows, points["step"], times, points["value"][:, None])
