"""Moves every sweep on. It remembers nothing, so any number of servers may run it, and be killed at any point.

A plan is made from a snapshot, holding no lock, because sampling can be slow. It is applied in one transaction, and
only if the sweep's revision is still the one that the plan was made from.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError
from sqlalchemy import select, union, update
from sqlalchemy.orm import Session

from epochal.protocol.base import describe_errors
from epochal.protocol.policy import Mode
from epochal.protocol.runs import ENDED
from epochal.protocol.sweeps import Halving, StartSweep, SweepStatus
from epochal_server.db import Database
from epochal_server.db.sealed import unreadable
from epochal_server.errors import ApiError
from epochal_server.lifecycle import unsealing
from epochal_server.models import Job, Run, Sweep, Trial
from epochal_server.scalars import reads, tail
from epochal_server.scheduling.sweeps import halving, sampling, sweeps

_NEW_TRIALS_A_ROUND = 20
_OBSERVED = ("live", "attempt", "logged", "score", "rungs")


@dataclass
class _Plan:
    sweep: Sweep
    spec: StartSweep
    trials: list[Trial] = field(default_factory=list)
    """As they are now. Changing them writes nothing, since their session only read."""
    changed: list[Trial] = field(default_factory=list)
    stops: dict[int, str] = field(default_factory=dict)
    """Reasons, by run."""
    history: list[sampling.Tried] = field(default_factory=list)
    new: dict[int, dict[str, Any]] = field(default_factory=dict)
    note: str | None = None
    end: SweepStatus | None = None
    refusal: dict[str, Any] | None = None
    """Why a trial could not be started."""
    lack: unsealing.Lack | None = None

    @property
    def has_begun(self) -> bool:
        return any(trial.attempt for trial in self.trials)


def advance_all(db: Database) -> None:
    with db.read() as session:
        # A trial of a sweep that has ended can be resumed, and its score should follow.
        busy = union(
            select(Sweep.pk).where(Sweep.status == "running"),
            select(Trial.sweep_pk).where(Trial.live == True),  # noqa: E712 - SQLite uses the index only for this form
            select(Trial.sweep_pk).join(Run).where(Run.status.in_(("queued", "running"))),
        )
        sweep_pks = sorted(session.scalars(busy))
    errors = []
    for sweep_pk in sweep_pks:
        try:
            _advance(db, sweep_pk)
        except Exception as error:  # One sweep's trouble must not hold up the others.
            errors.append(error)
    if errors:
        raise errors[0]


def _advance(db: Database, sweep_pk: int) -> None:
    with db.read() as session:
        if (sweep := session.get(Sweep, sweep_pk)) is None:
            return
        plan = _Plan(sweep, sweeps.spec_of(sweep), note=sweep.note)
        plan.lack = unsealing.explain(session, unreadable(sweep.spec))
        _observe(session, plan)
        session.expunge_all()
    if sweep.status == "running":
        _decide(plan)
    if plan.changed or plan.new or plan.end or plan.note != sweep.note:
        with db.write() as session:
            _apply(session, plan)


def _observe(session: Session, plan: _Plan) -> None:
    query = (
        select(Trial, Run.status, Run.attempt, Run.cancel_requested, Job.refusal)
        .select_from(Trial)
        .outerjoin(Run)
        .outerjoin(Job)
    )
    rows = session.execute(query.where(Trial.sweep_pk == plan.sweep.pk).order_by(Trial.number)).all()
    plan.trials = [row[0] for row in rows]
    for trial, status, attempt, is_stopping, refusal in rows:
        plan.refusal = plan.refusal or refusal
        before = [getattr(trial, name) for name in _OBSERVED]
        is_live = trial.run_pk is not None and status not in ENDED
        if trial.run_pk is not None and (is_live or trial.live or attempt != trial.attempt):
            trial.attempt = attempt
            _measure(session, plan, trial, trial.run_pk, may_stop=is_live and not is_stopping)
        trial.live = is_live
        if before != [getattr(trial, name) for name in _OBSERVED]:
            plan.changed.append(trial)
        # That someone cancelled or deleted a trial says nothing against its parameters.
        if is_live or trial.logged or trial.refused or status == "failed":
            plan.history.append(sampling.Tried(trial.parameters, trial.score, is_live))


def _measure(session: Session, plan: _Plan, trial: Trial, run_pk: int, may_stop: bool) -> None:
    spec = plan.spec
    if (series := tail.read(session, run_pk, [spec.metric]).get(spec.metric)) is None:
        return
    trial.logged, trial.score = True, score(session, series, spec.mode)
    if spec.halving is None or trial.stopped or plan.sweep.status != "running":
        return
    for value in _rung_values(session, series, spec.halving, len(trial.rungs)):
        trial.rungs = [*trial.rungs, value]
        others = (other.rungs for other in plan.trials if other is not trial)
        if may_stop and (reason := halving.verdict(spec.halving, spec.metric, spec.mode, trial.rungs, others)):
            plan.stops[run_pk] = reason
            return


def score(session: Session, series: tail.Merged, mode: Mode) -> float | None:
    """The best finite value."""
    best = series.summary.min if mode == "min" else series.summary.max
    if best is None or math.isfinite(best):
        return best
    pick = min if mode == "min" else max
    pieces = (points.live().values for points in reads.scan(session, series))
    finite = (values[np.isfinite(values)].tolist() for values in pieces)
    return pick((pick(values) for values in finite if values), default=None)


def _rung_values(session: Session, series: tail.Merged, rule: Halving, rung: int) -> Iterator[float | None]:
    """For each rung from `rung` on that the series has reached, the first value at its step or after."""
    while (step := halving.rung_step(rule, rung)) and step <= (series.summary.last_step or 0):
        pieces = (points.live() for points in reads.scan(session, series, step))
        value = float(next(points for points in pieces if len(points)).values[0])
        yield value if math.isfinite(value) else None
        rung += 1


def _decide(plan: _Plan) -> None:
    sweep, spec = plan.sweep, plan.spec
    made, live = len(plan.trials), sum(trial.live for trial in plan.trials)
    if plan.refusal and not plan.has_begun and not sweep.cancel_requested:
        if not live:  # Every further trial would meet the same predecessors and inputs.
            plan.end = "cancelled" if plan.refusal["cause"] == "predecessor" else "failed"
            plan.note = plan.refusal["error"]
    elif made == sweep.total and not sweep.cancel_requested:
        if not live:
            plan.end = "finished" if any(trial.score is not None for trial in plan.trials) else "failed"
    elif sweep.cancel_requested:
        plan.end = None if live else "cancelled"
    elif sweep.project.deleted is not None:
        plan.end, plan.note = "cancelled", "It was cancelled because its project went to the trash."
    elif plan.lack:
        plan.note = f"No trial can be made. {plan.lack.reason}"
        plan.end = "failed" if plan.lack.is_final and not live else None
    elif not sampling.can_sample(spec):
        plan.note = f"No trial can be made: {sampling.NO_OPTUNA}"
    else:
        plan.note = None
        room = min(spec.parallel - live, sweep.total - made, _NEW_TRIALS_A_ROUND)
        for number in range(made + 1, made + 1 + room):
            plan.new[number] = sampling.choose(spec, number, plan.history)
            plan.history.append(sampling.Tried(plan.new[number], None, live=True))


def _apply(session: Session, plan: _Plan) -> None:
    sweep = sweeps.find_locked(session, plan.sweep.pk, plan.sweep.project_pk)
    if sweep is None or sweep.revision != plan.sweep.revision:
        return
    sweep.revision += 1
    sweep.note = plan.note
    stopped = sweeps.stop_runs(session, plan.stops)
    for number, parameters in plan.new.items():
        if not _add_trial(session, sweep, plan, number, parameters):
            break
    if plan.end:
        sweeps.end(session, sweep, plan.end)
    for trial in plan.changed:
        values = {name: getattr(trial, name) for name in _OBSERVED}
        if trial.run_pk in stopped:
            values["stopped"] = plan.stops[trial.run_pk]
        session.execute(update(Trial).where(Trial.sweep_pk == sweep.pk, Trial.number == trial.number).values(values))


def _add_trial(session: Session, sweep: Sweep, plan: _Plan, number: int, parameters: dict[str, Any]) -> bool:
    """Refused parameters fail their trial. Any other refusal would meet every trial, so the sweep waits."""
    trial = Trial(sweep_pk=sweep.pk, number=number, parameters=parameters, live=False)
    try:
        with session.begin_nested():
            run = sweeps.submit_trial(session, sweep, plan.spec, number, parameters, waits=not plan.has_begun)
            trial.run_pk, trial.live = run.pk, True
    except ValidationError as error:
        trial.refused = describe_errors(error.errors())
    except ApiError as error:
        if not (error.field or "").startswith("config"):
            sweep.note = f"No trial can be made: {error.detail}"
            return False
        trial.refused = error.detail
    session.add(trial)
    return True
