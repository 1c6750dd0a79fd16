"""The runs that a job comes after. They are only ever read, so a job's lock never waits for theirs."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, delete, exists, select, union
from sqlalchemy.orm import Session, aliased

from epochal.protocol.runs import Status
from epochal_server.auth.access import Principal, require_run
from epochal_server.db import Clock, batches, lock
from epochal_server.errors import Invalid, NotFound
from epochal_server.lifecycle.status import LOST_SECONDS, may_yet_finish
from epochal_server.models import Checkpoint, Input, Job, Predecessor, Run
from epochal_server.projects import naming

_NAMED = 3
_FATES = {"failed": "failed", "cancelled": "was cancelled", "lost": "was lost", None: "was purged unfinished"}


class Pending(NamedTuple):
    """A predecessor that has not finished."""

    pk: int
    id: str
    name: str | None
    status: Status | None
    """None once it has been purged."""
    ended: float | None
    deleted: float | None

    def __str__(self) -> str:
        return f"{self.id} ({self.name})" if self.name else self.id


def find(session: Session, who: Principal, project: str, word: str, field: str) -> Run:
    """The run that a job of `project` names. Nobody is there to notice if it reads `exp10` for `exp1`."""
    run = naming.resolve(session, who, word, project=project, strict=True, field=field)
    require_run(who, run, "read")
    if run.deleted is not None:
        raise NotFound(f"Run {run.id} is in the trash. `epochal undelete` brings it back.", field=field, code="trashed")
    return run


def replace(session: Session, job: Job, runs: Sequence[Run]) -> None:
    ids = {run.pk: run.id for run in runs}
    forget(session, job)
    job.after = list(ids.values())
    session.add_all(Predecessor(run_pk=job.run_pk, after_pk=pk, after_id=id_) for pk, id_ in ids.items())


def forget(session: Session, job: Job) -> None:
    if job.after:
        session.execute(delete(Predecessor).where(Predecessor.run_pk == job.run_pk))


def before_purge(session: Session, run: Run) -> None:
    """A predecessor that is missing counts as one that did not finish."""
    if run.status == "finished":
        session.execute(delete(Predecessor).where(Predecessor.after_pk == run.pk))


def unfinished(session: Session, job_pks: Sequence[int]) -> dict[int, list[Pending]]:
    """By job."""
    job, other = aliased(Run), aliased(Run)
    # Those who read about the job may not see the other's project.
    name = case(((other.project_pk == job.project_pk) & (other.name != other.id), other.name))
    query = select(job.pk, Predecessor.after_pk, Predecessor.after_id, name, other.status, other.ended, other.deleted)
    query = query.join_from(Predecessor, job, job.pk == Predecessor.run_pk)
    query = query.outerjoin(other, other.pk == Predecessor.after_pk).order_by(Predecessor.after_pk)
    found: dict[int, list[Pending]] = {pk: [] for pk in job_pks}
    for pk, *fields in session.execute(query.where(job.pk.in_(job_pks), other.status.is_distinct_from("finished"))):
        found[pk].append(Pending._make(fields))
    return found


def why_hopeless(pending: Sequence[Pending], moment: float) -> str | None:
    for run in pending:
        if run.status is None or not may_yet_finish(run.status, run.ended, run.deleted, moment):
            return f"It was to start after run {run}, which {_FATES[run.status]}."
    return None


def why_waiting(pending: Sequence[Pending]) -> str:
    if not pending:
        return "The runs that it comes after have just finished."
    states = {"lost": "lost, and may come back", None: "purged"}
    listed = "; ".join(f"{run}, which is {states.get(run.status, run.status)}" for run in pending[:_NAMED])
    more = f"; and {len(pending) - _NAMED} more" * (len(pending) > _NAMED)
    return f"Waiting for the end of {'run' if len(pending) == 1 else 'runs'} {listed}{more}."


def lock_dependents(session: Session, run: Run, most: int) -> Sequence[Run]:
    """The queued jobs that come after a run, without those that another transaction has locked."""
    waiting = Run.pk.in_(select(Predecessor.run_pk).where(Predecessor.after_pk == run.pk))
    # The concatenation keeps the database from walking the whole queue by the index of statuses.
    query = select(Run).where(waiting, Run.status + "" == "queued").order_by(Run.pk).limit(most)
    query = query.with_for_update(of=Run, key_share=True, skip_locked=True)
    return session.scalars(query.execution_options(populate_existing=True)).all()


def are_decided() -> ColumnElement[bool]:
    """Whether a job need wait for them no longer: all have finished, or one never will."""
    other = aliased(Run)
    own = select(Predecessor.run_pk).outerjoin(other, other.pk == Predecessor.after_pk)
    own = own.where(Predecessor.run_pk == Job.run_pk, other.status.is_distinct_from("finished"))
    given_up = (other.status == "lost") & (other.deleted.is_not(None) | (other.ended <= Clock() - LOST_SECONDS))
    return ~exists(own) | exists(own.where(other.pk.is_(None) | other.status.in_(("failed", "cancelled")) | given_up))


def refuse_cycle(session: Session, run: Run, field: str) -> None:
    """Only a change to a job can close one, since nothing waits for a new job."""
    lock(session, "cycles")
    waited_for_by: dict[int, int] = {}
    level = [run.pk]
    while level and run.pk not in waited_for_by:
        found = [edge for some in batches(level) for edge in _edges(session, some)]
        reached = {later: earlier for earlier, later in found if later not in waited_for_by}
        waited_for_by |= reached
        level = list(reached)
    if run.pk in waited_for_by:
        cycle = [waited_for_by[run.pk]]
        while cycle[-1] != run.pk:
            cycle.append(waited_for_by[cycle[-1]])
        ids = [session.get_one(Run, pk).id for pk in cycle[-2::-1][:10]] + ["others"] * (len(cycle) > 11)
        way = ", which waits for ".join([*ids, run.id])
        raise Invalid(field, f"this makes a cycle, in which no job could start: {run.id} would wait for {way}.")


def _edges(session: Session, pks: Sequence[int]) -> list[tuple[int, int]]:
    """Each of the jobs with each run that it waits for. A run that lacks the checkpoint has yet to save it."""
    after = select(Predecessor.run_pk, Predecessor.after_pk).where(Predecessor.run_pk.in_(pks))
    reading = select(Input.run_pk, Run.pk).join(Run, Run.pk == Input.source_pk)
    fits = Input.step.is_(None) | (Checkpoint.step == Input.step)
    is_there = exists().where(Checkpoint.run_pk == Input.source_pk, Checkpoint.state == "kept", fits)
    reading = reading.where(Input.run_pk.in_(pks), Input.checkpoint_id.is_(None), ~is_there)
    return [(job, other) for job, other in session.execute(union(after, reading))]
