"""Makes a run on the server equal to a staged one, by sending only what it lacks.

What the server has says how far earlier imports came. If each series there is the start of the source's, and the source
has all its media and histograms, the rest is added, and otherwise they are all rewound.
An attempt that has ended cannot end again at a later time, so each
import that changes a run is an attempt of its own.
"""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import numpy as np

from epochal import NotFoundError
from epochal._config import to_json
from epochal._transport import Transport, route
from epochal.importers import comparing, describing
from epochal.importers.comparing import ContinuedError, Held
from epochal.importers.histograms import Histograms
from epochal.importers.media import Items
from epochal.importers.report import Advance, Sent
from epochal.importers.staging import Block, Stage, StagedRun
from epochal.protocol import batch, limits
from epochal.protocol import runs as wire
from epochal.protocol.base import check_config, merge_config
from epochal.protocol.checkpoints import Rewind
from epochal.protocol.runs import Attempt, Outcome, Run, Source
from epochal.protocol.secrets import mask_config

TAG = "imported"
_COMMAND = ["epochal", "import"]
_LONGEST_SECONDS = 1e9
_WRITER = "import"
_BATCH_POINTS = 200_000
_BATCH_SERIES = 5_000


@dataclass(frozen=True)
class Target:
    """The run that a source becomes."""

    id: str
    project: str
    name: str
    origin: str
    """The path or the address that it comes from."""
    started: float
    ended: float
    outcome: Outcome = "finished"
    cause: str | None = None
    tags: tuple[str, ...] = ()
    group: str | None = None
    notes: str = ""
    git: Source | None = None

    @property
    def duration(self) -> float:
        return min(max(0, self.ended - self.started), _LONGEST_SECONDS)


def run_id(project: str, origin: bytes, key: str) -> str:
    """Changing this would make every source that has been imported a second run."""
    parts = (project.encode(), origin, key.encode(errors="replace"))
    return "import-" + hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def find(transport: Transport, id_: str) -> Run | None:
    try:
        return Run.model_validate(transport.call("GET", route("runs", id_)))
    except NotFoundError as error:
        if error.code == "not_found":
            return None
        raise


def was_imported(transport: Transport, run: Run) -> bool:
    return TAG in run.tags or any(map(_imported, _attempts(transport, run)))


def send(transport: Transport, target: Target, stage: Stage, staged: StagedRun, advance: Advance) -> tuple[Sent, Run]:
    """Returns what was sent, and the run as it is afterwards."""
    config = _valid_config(staged, stage)
    items, histograms = Items(transport, stage, staged), Histograms(transport, stage, staged)
    if (run := find(transport, target.id)) is None:
        run, held, replaced = _create(transport, target, config), Held.nothing(staged), False
    else:
        run, found = _continue(transport, target, run, stage, staged, (items, histograms))
        held, replaced = found or Held.nothing(staged), found is None
    if merge_config(run.config, mask_config(config)) != run.config:
        transport.call("PATCH", _attempt_route(run), wire.ReportAttempt(settings=wire.Settings(config=config)))
    _describe(transport, target, run)

    totals = np.zeros(len(staged.series), np.int64)

    def wanted() -> Iterator[Block]:
        for block, old in comparing.split(stage.blocks(staged), held.counts):
            np.add.at(totals, block["series"], 1)
            # A later attempt's point supersedes those at its step, so they are sent again with it.
            again = not held.by_one_attempt and block["step"] >= held.lowest_missing[block["series"]]
            yield block[~old | again]

    before = int(held.counts.sum())
    _send_points(transport, run, list(staged.series), wanted(), before if held.by_one_attempt else 0, advance)
    new_histograms, new_items = histograms.send(run, advance), items.send(run, advance)
    describing.send_description(transport, run, stage, staged)
    describing.send_console(transport, run, stage, staged)
    if _is_open(run):
        earlier = sum(each.duration for each in _attempts(transport, run)[:-1]) if run.attempt > 1 else 0
        ending = wire.FinishAttempt(
            outcome=target.outcome,
            cause=target.cause,
            ended=_moment(target.ended),
            duration=max(0, target.duration - earlier),
        )
        run = Run.model_validate(transport.call("POST", f"{_attempt_route(run)}/finish", ending, timeout=300))
    points = int(totals.sum())
    others = items.count, new_items, histograms.count, new_histograms
    series = int(np.count_nonzero(totals))
    return Sent(run.id, run.name, run.project, series, points, points - before, replaced, *others), run


def _send_points(
    transport: Transport, run: Run, names: list[str], blocks: Iterable[Block], held: int, advance: Advance
) -> None:
    """Records are numbered on from the attempt's `held` points, so a killed import's late request is ignored."""
    params = {"writer": _WRITER, "attempt": run.attempt}
    for block in _batches(blocks):
        body = batch.encode(list(_groups(block, names, held)))
        transport.call("POST", route("runs", run.id, "scalars", "batch"), params=params, content=body, timeout=300)
        comparing.release(len(block))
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
    for series, rows in comparing.by_series(block):
        points = block[rows]
        times = np.rint(points["time"] * 1e6).astype(np.int64)
        yield batch.Group((names[series],), first + rows, points["step"], times, points["value"][:, None])


def _create(transport: Transport, target: Target, config: dict[str, Any]) -> Run:
    start = wire.StartRun(
        project=target.project,
        id=target.id,
        name=target.name,
        config=config,
        tags=[TAG, *target.tags],
        group=target.group,
        created=_moment(target.started),
    )
    run = Run.model_validate(transport.call("POST", "/runs", start, key=secrets.token_hex(16)))
    _mark(transport, target, run)
    return run


def _continue(
    transport: Transport,
    target: Target,
    run: Run,
    stage: Stage,
    staged: StagedRun,
    others: Sequence[Items | Histograms],
) -> tuple[Run, Held | None]:
    """Leaves the run with an open attempt if anything is to change, and rewound if nothing that it holds can stay."""
    attempts = _attempts(transport, run)
    # A script's attempt has an environment, or through MLflow's protocol only an end. An import marks its own first.
    if any(
        not _imported(each) and (each.environment or each.outcome not in (None, "interrupted")) for each in attempts
    ):
        raise ContinuedError(run)
    imports = [each.number for each in attempts if _imported(each)]
    held = comparing.held(transport, run, imports, stage, staged)
    if not (held and all(other.compare(run) for other in others)):
        held = None
        for other in others:
            other.forget()
    if _is_open(run) and run.attempt not in imports:
        if run.attempt > 1:  # If an import that was killed began it, the key gives it back. A script's is refused.
            run = _start(transport, run, run.attempt + (run.status != "running"))
        _mark(transport, target, run)
    if held and _can_stay(run, target, held) and (_is_open(run) or not any(other.has_news() for other in others)):
        return run, held
    if _is_open(run):  # Taken over instead, it would count all the time since the log's start as its duration.
        transport.call("POST", f"{_attempt_route(run)}/finish", wire.FinishAttempt(duration=0), timeout=300)
    run = _start(transport, run, run.attempt + 1)
    _mark(transport, target, run)
    if held is None:
        transport.call("POST", f"{_attempt_route(run)}/rewind", Rewind(checkpoint=None), timeout=300)
        return run, None
    return run, Held(held.counts, held.lowest_missing, by_one_attempt=False)


def _can_stay(run: Run, target: Target, held: Held) -> bool:
    """Whether the run needs no new attempt."""
    if _is_open(run):
        return held.complete or held.by_one_attempt
    return held.complete and target.outcome in (run.status, "interrupted") and target.duration < run.duration + 1


def _start(transport: Transport, run: Run, number: int) -> Run:
    start = wire.StartRun(project=run.project, id=run.id, resume="must", takeover=False)
    return Run.model_validate(transport.call("POST", "/runs", start, key=f"import-{run.id}-{number}"))


def _mark(transport: Transport, target: Target, run: Run) -> None:
    """Comes before an attempt's points, and tells it from a script's."""
    environment = wire.Environment(command=[*_COMMAND, target.origin], git=target.git)
    transport.call("PATCH", _attempt_route(run), wire.ReportAttempt(environment=environment))


def _imported(attempt: Attempt) -> bool:
    return bool((attempt.environment or {}).get("command", [])[: len(_COMMAND)] == _COMMAND)


def _describe(transport: Transport, target: Target, run: Run) -> None:
    """What was edited here stays, but for a tag `key=value` to which the source has given another value."""
    keys = {tag.partition("=")[0] for tag in target.tags}
    kept = [tag for tag in run.tags if tag in target.tags or tag.partition("=")[0] not in keys or tag == TAG]
    tags = list(dict.fromkeys([*kept, *target.tags]))[: limits.TAGS_PER_RUN]
    wanted = {"tags": tags, "group": run.group or target.group, "notes": run.notes or target.notes}
    if changes := {name: value for name, value in wanted.items() if value != getattr(run, name)}:
        transport.call("PATCH", route("runs", run.id), wire.EditRun.model_validate(changes))


def _is_open(run: Run) -> bool:
    return run.status == "running" or (run.status == "lost" and run.cause == "lease_expired")


def _attempts(transport: Transport, run: Run) -> list[Attempt]:
    return [Attempt.model_validate(item) for item in transport.items(route("runs", run.id, "attempts"))]


def _attempt_route(run: Run) -> str:
    return route("runs", run.id, "attempts", run.attempt)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, 0), limits.TIME_MAGNITUDE), timezone.utc)


def _valid_config(staged: StagedRun, stage: Stage) -> dict[str, Any]:
    try:
        return check_config(to_json(staged.config))
    except ValueError as error:
        stage.note(f"Skipped the config: {str(error).rstrip('.')}.")
        return {}
