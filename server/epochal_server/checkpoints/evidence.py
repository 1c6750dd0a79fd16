"""Learns from a run's history how its checkpoints get their scores, which tells what a missing one means."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.retention import MEETINGS, Evidence
from epochal_server.db import batches
from epochal_server.models import Checkpoint, Run
from epochal_server.scalars import reads, tail
from epochal_server.scalars.points import EXPLICIT


@dataclass
class Scoring:
    """What a run has shown of one metric. `Evidence` explains the fields."""

    matched: bool = False
    late: bool = False
    astray: bool = False
    skips: bool = False
    backlog: int | None = None
    met: list[int] = field(default_factory=list)
    """The steps of the first checkpoints that were scored while they were the newest."""


def of(run: Run, metric: str) -> Scoring:
    return Scoring(**run.scoring.get(metric, {}))


def note_late(run: Run, metric: str) -> None:
    run.scoring = run.scoring | {metric: asdict(of(run, metric)) | {"late": True}}


def gather(session: Session, run: Run, metric: str, checkpoints: Sequence[Checkpoint]) -> Evidence:
    known = of(run, metric)
    resumable = [c for c in checkpoints if not c.export and not c.superseded and (c.scores or not c.interim)]
    scored = [metric in c.verified or metric in c.cut_short for c in resumable]
    recent = resumable[-1:]
    if not known.matched and any(metric in c.verified or metric in c.cut_short for c in checkpoints):
        known.matched, known.backlog = True, max(c.step for c in checkpoints)
        recent = resumable[len(resumable) // 2 :]  # The policy may be new, and the scores old.
    if known.astray and _most_are_scored(resumable, metric):
        recent = resumable
    known.skips |= any(now and not before for before, now in pairwise(scored))
    known.met = sorted({*known.met, *(c.step for c in recent if metric in c.verified)})[:MEETINGS]
    if len(known.met) == MEETINGS:
        known.astray, known.backlog = False, known.backlog if known.late else None
    elif known.matched and not known.astray and scored.count(False) >= 2:
        known.astray = _is_logged_elsewhere(session, run, metric, resumable[-1].step)
    if known != of(run, metric):
        run.scoring = run.scoring | {metric: asdict(known)}
    return Evidence(known.matched, known.astray, known.late, not known.skips, known.backlog)


def _most_are_scored(checkpoints: Sequence[Checkpoint], metric: str) -> bool:
    """Late scores catch up. Steps that are counted in two ways meet at half of the checkpoints at most."""
    scored = [metric in c.verified for c in checkpoints if c.step]
    return scored.count(True) >= MEETINGS and scored.count(True) > 2 * scored.count(False)


def _is_logged_elsewhere(session: Session, run: Run, metric: str, before: int) -> bool:
    if (series := tail.read(session, run.pk, [metric]).get(metric)) is None:
        return False
    saved = select(Checkpoint.step).where(Checkpoint.run_pk == run.pk)
    return any(
        not set(session.scalars(saved.where(Checkpoint.step.in_(steps)))).issuperset(steps)
        for points in reads.scan(session, series, last=before)
        for steps in batches(points.steps[(points.flags & EXPLICIT != 0) & (points.attempts > 0)].tolist())
    )
