"""Sweeps as the API shows them."""

from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import sweeps as wire
from epochal.protocol.base import suggest
from epochal.protocol.checkpoints import Checkpoint
from epochal.protocol.runs import ENDED
from epochal.protocol.secrets import mask_command, mask_config, mask_parameter
from epochal_server.checkpoints import checkpoint_replies, selectors
from epochal_server.errors import NotFound
from epochal_server.lifecycle import run_replies
from epochal_server.models import NEWEST_ATTEMPT, Attempt, Run, Series, Sweep, Trial
from epochal_server.scalars import tail
from epochal_server.scheduling.sweeps import controller, sweeps

_COPIED = ("id", "name", "owner", "status", "cancel_requested", "total", "created", "ended")
_STATE = (Trial.score, Trial.stopped, Trial.refused, Run.status, Run.deleted)
_REASON_CHARS = 300


def summary(session: Session, sweep: Sweep) -> wire.SweepSummary:
    rows = session.execute(select(*_STATE).select_from(Trial).outerjoin(Run).where(Trial.sweep_pk == sweep.pk)).all()
    return wire.SweepSummary(**_summary(sweep, rows))


def one(session: Session, sweep: Sweep) -> wire.Sweep:
    spec = sweeps.spec_of(sweep)
    of_trial = (Trial.number, Trial.parameters, Trial.logged, Trial.live, Trial.attempt, Trial.run_pk)
    query = (
        select(*_STATE, *of_trial, Run.id, Run.name, Run.color, Attempt.cause, Attempt.error)
        .add_columns(Run.attempt.label("run_attempt"))
        .select_from(Trial)
        .outerjoin(Run)
        .outerjoin(Attempt, NEWEST_ATTEMPT)
    )
    found = session.execute(query.where(Trial.sweep_pk == sweep.pk).order_by(Trial.number)).all()
    rows = [_settled(session, spec, row) for row in found]
    queued = run_replies.many(session, [row.run_pk for row in rows if row.status == "queued"])
    waiting = {run["id"]: run["waiting"] for run in queued}
    best = _best(session, sweep, spec)
    return wire.Sweep(
        **_summary(sweep, rows),
        **spec.model_dump(include={"recipe", "parallel", "seed"}),
        command=spec.command and mask_command(spec.command),
        config=mask_config(spec.config),
        secrets=sorted(spec.secrets),
        stored_secrets=sweep.stored_secrets,
        parameters={
            name: mask_parameter(name, parameter.model_dump(exclude_none=True))
            for name, parameter in spec.parameters.items()
        },
        halving=spec.halving.model_dump(exclude_none=True) if spec.halving else None,
        filter=f'"{sweep.tag}" in tags',
        best=best,
        warnings=[text for text in (sweep.note, _warning(session, spec.metric, rows, best)) if text],
        trials=[
            wire.Trial(
                number=row.number,
                run=None if row.deleted is not None else row.id,
                name=row.name or sweep.trial_name(row.number),
                color=row.color,
                status=_status(row),
                parameters=mask_config(row.parameters),
                score=row.score,
                reason=waiting.get(row.id) or _reason(row, spec.metric),
            )
            for row in rows
        ],
    )


def _settled(session: Session, spec: wire.StartSweep, row: Any) -> Any:
    """A trial that has ended since the controller last looked is shown with its final score."""
    is_stale = row.status in ENDED and (row.live or row.attempt != row.run_attempt)
    if is_stale and (series := tail.read(session, row.run_pk, [spec.metric]).get(spec.metric)):
        score = controller.score(session, series, spec.mode)
        return SimpleNamespace(**row._asdict() | {"logged": True, "score": score})
    return row


def _summary(sweep: Sweep, rows: Sequence[Any]) -> dict[str, Any]:
    scores = [row.score for row in rows if row.score is not None and _status(row) != "deleted"]
    return {
        **{name: getattr(sweep, name) for name in _COPIED},
        **{name: sweep.spec[name] for name in ("metric", "mode", "method")},
        "project": sweep.project.name,
        "counts": Counter(map(_status, rows)),
        "score": (min if sweep.spec["mode"] == "min" else max)(scores, default=None),
    }


def _status(row: Any) -> wire.TrialStatus:
    if row.refused:
        return "failed"
    if row.status is None or row.deleted is not None:
        return "deleted"
    status: wire.TrialStatus = "stopped" if row.stopped and row.status == "cancelled" else row.status
    return status


def _reason(row: Any, metric: str) -> str | None:
    status = _status(row)
    if row.refused:
        return f"The job was refused: {row.refused}"
    if row.stopped and status in ("running", "stopped"):
        return str(row.stopped)
    if status in ("failed", "lost"):
        lines = (row.error or "").strip().splitlines()
        return lines[-1][:_REASON_CHARS] if lines else row.cause and row.cause.replace("_", " ")
    if status == "finished" and row.score is None:
        return f"No value of {metric} was finite." if row.logged else f"It did not log {metric}."
    return None


def _best(session: Session, sweep: Sweep, spec: wire.StartSweep) -> Checkpoint | None:
    among = (Run.pk.in_(select(Trial.run_pk).where(Trial.sweep_pk == sweep.pk)), Run.deleted.is_(None))
    try:
        found = selectors.select_in_project(session, sweep.project, "best", spec.metric, spec.mode, among)
    except NotFound:
        return None
    return checkpoint_replies.one(session, *found)


def _warning(session: Session, metric: str, rows: Sequence[Any], best: Checkpoint | None) -> str | None:
    finished = [row for row in rows if _status(row) == "finished"]
    if best or not finished:
        return None
    if not any(row.logged for row in rows):
        names = session.scalars(select(Series.name).where(Series.run_pk == finished[-1].run_pk).limit(1000)).all()
        hint = suggest(metric, names) if names else "Log it with run.log()."
        return f"No trial has logged the metric {metric!r}, so none has a score. {hint}"
    if all(row.score is None for row in rows):
        return f"No trial has logged a finite value of {metric!r}. Narrow the parameters' ranges."
    return f"No checkpoint has a score for {metric!r}. Pass it to save(), or log it with the checkpoint's step."
