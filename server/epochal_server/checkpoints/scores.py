"""Finds the scores of checkpoints among logged values.

A checkpoint is scored by what its own attempt logged with its step given explicitly, and by what a side writer logs
at its step while it is the newest there. The metrics that the policy names are stored with the checkpoint as they
arrive; any other is looked up when someone asks for it.
"""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from epochal.protocol.base import spell
from epochal.protocol.batch import NO_STEP, Group
from epochal_server.checkpoints.tables import SAVE_ORDER, Checkpoint
from epochal_server.runs.tables import Attempt, Run
from epochal_server.scalars import reads
from epochal_server.scalars.points import EXPLICIT, SIDE

# Nobody can have evaluated a save that was given up before its commit.
_NOT_GIVEN_UP = or_(
    Checkpoint.pruned_why.is_(None),
    (Checkpoint.pruned_why != "abandoned") & ~Checkpoint.pruned_why.startswith("dropped:"),
)


def policy_metrics(run: Run) -> list[str]:
    policy = run.policy
    return list(dict.fromkeys(rule.metric for rule in policy.best)) if policy else []


def look_up(
    session: Session, run: Run, checkpoints: Sequence[Checkpoint], names: Sequence[str]
) -> dict[str, dict[str, float]]:
    """For each checkpoint's id, the logged scores among `names` that it does not have yet."""
    lacking = [c for c in checkpoints if not c.scores.keys() >= set(names)]
    points = reads.at_steps(session, run, names, [c.step for c in lacking])
    found: dict[str, dict[str, float]] = {c.id: {} for c in checkpoints}
    for checkpoint in lacking:
        for name in set(names) - checkpoint.scores.keys():
            if (here := points.get((name, checkpoint.step))) is None:
                continue
            here = here[here.flags & EXPLICIT != 0]
            values = here.values[here.attempts == checkpoint.attempt]
            if not len(values) and len(here) and _is_alone_at_its_step(session, checkpoint):
                values = here.values[here.attempts == SIDE]  # It arrived before the checkpoint did.
            if len(values):
                found[checkpoint.id][name] = float(values[-1])
    return found


def _is_alone_at_its_step(session: Session, checkpoint: Checkpoint) -> bool:
    same = (Checkpoint.run_pk == checkpoint.run_pk, Checkpoint.step == checkpoint.step, _NOT_GIVEN_UP)
    return session.scalar(select(func.count()).where(*same)) == 1


def fill(session: Session, run: Run, checkpoints: Sequence[Checkpoint]) -> None:
    """Store the scores that the policy needs from what has been logged so far."""
    found = look_up(session, run, checkpoints, policy_metrics(run))
    for checkpoint in checkpoints:
        if new := found[checkpoint.id]:
            checkpoint.logged_scores = checkpoint.logged_scores | {name: spell(value) for name, value in new.items()}


def take(session: Session, run: Run, attempt: Attempt | None, logged: Sequence[Group]) -> bool:
    """Score checkpoints by points that have just arrived. Returns whether any score changed."""
    wanted = set(policy_metrics(run)) if attempt else None
    groups = [g for g in logged if (wanted is None or not wanted.isdisjoint(g.names)) and g.steps.max() != NO_STEP]
    if not groups:
        return False
    steps = np.concatenate([group.steps for group in groups])
    steps = steps[steps != NO_STEP]
    query = select(Checkpoint).where(
        Checkpoint.run_pk == run.pk, Checkpoint.step.between(int(steps.min()), int(steps.max()))
    )
    if attempt:
        checkpoints = list(session.scalars(query.where(Checkpoint.attempt == attempt.number)))
    else:
        checkpoints = list(
            {c.step: c for c in session.scalars(query.where(_NOT_GIVEN_UP).order_by(*SAVE_ORDER))}.values()
        )

    changed = False
    for checkpoint in checkpoints:
        rows = [(int(g.records[i]), g, i) for g in groups for i in np.flatnonzero(g.steps == checkpoint.step)[-1:]]
        new = {
            name: spell(value)
            for _, group, row in sorted(rows, key=lambda found: found[0])
            for name, value in zip(group.names, group.values[row].tolist(), strict=True)
            if wanted is None or name in wanted
        }
        if new and attempt:
            checkpoint.logged_scores = checkpoint.logged_scores | new
        elif new:
            checkpoint.side_scores = checkpoint.side_scores | new
        changed |= bool(new)
    return changed
