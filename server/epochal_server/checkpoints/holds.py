"""What keeps a checkpoint whatever the policy says."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from epochal_server.checkpoints import sound
from epochal_server.db import batches
from epochal_server.models import Alias, Checkpoint, Input, Run


class Holds(NamedTuple):
    reasons: list[str]
    by_guests: bool
    """Only colleagues hold it."""


def of(session: Session, run: Run, checkpoints: Sequence[Checkpoint]) -> dict[str, Holds]:
    """By checkpoint: a pin, an alias, a fork, an attempt or a rollback that may restore it, or a job that reads it."""
    reasons = {c.id: ["pinned"] * c.pinned + ["resume"] * c.awaits_restore for c in checkpoints}
    for checkpoint_id in sound.needed(session, run) & reasons.keys():
        reasons[checkpoint_id].append("healthy")
    for own in batches(list(reasons)):
        aliases = select(Alias.checkpoint_id, Alias.name).where(Alias.checkpoint_id.in_(own)).order_by(Alias.name)
        for named, name in session.execute(aliases):
            reasons[named or ""].append(f"alias:{name}")
        forks = select(Run.needs_checkpoint, Run.id).where(Run.needs_checkpoint.in_(own)).order_by(Run.pk)
        for needed, fork_id in session.execute(forks):
            reasons[needed or ""].append(f"fork:{fork_id}")

    readers: dict[object, dict[str, bool]] = {}
    query = select(Input.checkpoint_id, Input.step, Run.id, Input.privileged | (Run.owner == run.owner)).join(Run)
    for needed, step, job_id, is_owners in session.execute(
        query.where(Input.held == true(), Input.source_pk == run.pk).order_by(Run.pk)
    ):
        readers.setdefault(step if needed is None else needed, {})[job_id] = is_owners

    found = {}
    for c in checkpoints:
        jobs = readers.get(c.id, {}) | readers.get(c.step, {})
        by_guests = c.held_by_guest and not c.awaits_restore if reasons[c.id] else bool(jobs)
        found[c.id] = Holds(reasons[c.id] + [f"input:{id_}" for id_ in jobs], by_guests and not any(jobs.values()))
    return found
