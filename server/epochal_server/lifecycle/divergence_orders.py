"""Judges what a live attempt has just sent. A job that acts on a divergence is stopped, or asked for its weights."""

from dataclasses import replace

from sqlalchemy.orm import Session

from epochal_server.lifecycle import attempts, divergence, orders
from epochal_server.models import Checkpoint, Run
from epochal_server.scalars import nonfinite, streaks


def after_points(session: Session, run: Run) -> None:
    if run.watched:
        _judge(session, run, None)


def after_declaration(session: Session, run: Run, checkpoint_id: str) -> None:
    checkpoint = session.get_one(Checkpoint, checkpoint_id)
    if checkpoint.diverged and not checkpoint.superseded and checkpoint.attempt == run.attempt:
        _judge(session, run, checkpoint)
    else:
        after_points(session, run)  # Its metrics have been logged.


def _judge(session: Session, run: Run, diverged: Checkpoint | None) -> None:
    if divergence.of_newest_attempt(run):
        return
    attempt, known = attempts.get(session, run, run.attempt), nonfinite.of(run)
    if attempt.state != "running":
        return
    if diverged or streaks.has_diverged(known):
        found = divergence.confirm(session, run, attempt, streaks.involved(known), diverged)
        if found.is_open:
            orders.stop(session, run, "diverged", found.reason)
    elif (doubted := streaks.in_doubt(known)) and divergence.acts(session, run, attempt):
        orders.ask(session, run, "save")
        nonfinite.store(run, known | {name: replace(known[name], asked=known[name].alone) for name in doubted})
