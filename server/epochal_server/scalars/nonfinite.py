"""Follows the series of a run that have been NaN or infinite. A write that touches none of them never comes here."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

import numpy as np
from sqlalchemy.orm import Session

from epochal.protocol import SYSTEM_PREFIX
from epochal.protocol.batch import NO_STEP, Group
from epochal_server.db import now
from epochal_server.models import Place, Run
from epochal_server.projects import events
from epochal_server.scalars import streaks, tail
from epochal_server.scalars.points import SIDE, STEP, Points, Summary, count_on
from epochal_server.scalars.streaks import Streak, Streaks

_MOST = 100
"""How many series are followed. As many losses may come on top."""
_ANY_LOSS = ""


def matter(watched: str | None, names: Collection[str], groups: Sequence[Group]) -> bool:
    """Whether a request has to be taken in. `watched` is the run's."""
    if not all(np.isfinite(group.values).all() for group in groups):
        return True
    wanted = json.loads(watched) if watched else ()
    return any(name in names for name in wanted) or (_ANY_LOSS in wanted and any(map(streaks.is_loss, names)))


def of(run: Run) -> dict[str, Streak]:
    return {name: Streak(**fields) for name, fields in (run.streaks or {}).items()}


def store(run: Run, known: Streaks) -> None:
    run.streaks = {name: asdict(streak) for name, streak in known.items()} or None
    watched = [name for name, streak in known.items() if streak.count]
    watched += [_ANY_LOSS] * any(streak.alone for streak in known.values())
    run.watched = json.dumps(watched) if watched else None


def forget_after(run: Run, place: Place) -> None:
    store(run, {name: one.closed() if (one.attempt, one.position) > place else one for name, one in of(run).items()})


def take(session: Session, run: Run, attempt: int, groups: Sequence[Group]) -> None:
    """Call it before the points are stored."""
    broken = {
        group.names[column]
        for group in groups
        for column in np.flatnonzero(~np.isfinite(group.values).all(axis=0))
        if not group.names[column].startswith(SYSTEM_PREFIX)
    }
    untold = events.not_yet_diverged(session, run, broken) if broken else []
    known = {} if attempt == SIDE else of(run)
    losses = {name for group in groups for name in group.names if streaks.is_loss(name)}
    new = [] if attempt == SIDE else sorted(broken - known.keys(), key=lambda name: (name not in losses, name))
    new = [name for count, name in enumerate(new, len(known)) if count < _MOST * (1 + (name in losses))]
    arrived = tail.split([(attempt, groups)], {*untold, *known, *new, *losses})

    unplaced = [name for name in broken & arrived.keys() if arrived[name].steps.min() == NO_STEP]
    needed = {*new, *(name for name in unplaced if name in untold or not known.get(name, Streak()).count)}
    before = {name: one.summary for name, one in tail.read(session, run.pk, sorted(needed)).items()} if needed else {}
    for name in unplaced:
        last = before[name].last_step if name in before else known[name].last_step if name in known else None
        arrived[name].table[STEP] = count_on(arrived[name].steps, last)
    if untold:
        _tell(session, run, {name: arrived[name] for name in untold})
    if attempt != SIDE:
        known |= {name: Streak(was_finite=_has_finite(before.get(name, Summary()))) for name in new}
        finite_loss = streaks.last_finite_loss(arrived)
        store(run, {name: streaks.advance(one, arrived.get(name), finite_loss) for name, one in known.items()})
    session.flush()


def note_healthy_weights(run: Run) -> None:
    store(run, {name: replace(streak, cleared=streak.count) for name, streak in of(run).items()})


def moment(session: Session, run: Run, time: float) -> float:
    """A point's time is the client's word, and one from before the run would make an event too old for an alert."""
    return min(max(time, run.created), now(session))


def _has_finite(summary: Summary) -> bool:
    return any(value is not None and math.isfinite(value) for value in (summary.min, summary.max))


def _tell(session: Session, run: Run, arrived: dict[str, Points]) -> None:
    firsts = {name: int(np.isfinite(points.values).argmin()) for name, points in arrived.items()}
    steps = {name: int(arrived[name].steps[first]) for name, first in firsts.items()}
    time = min(int(arrived[name].times[first]) for name, first in firsts.items()) / 1e6
    names = sorted(steps, key=steps.__getitem__)
    events.record(session, run, "diverged", moment(session, run, time), metrics=names, step=steps[names[0]])
