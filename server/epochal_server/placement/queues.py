"""Reads the queue and the workers for placement."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from sqlalchemy import Text, bindparam, case, cast, exists, func, select
from sqlalchemy.orm import Session

from epochal.protocol.jobs import free_slots, is_slice, share_left
from epochal_server.db import now, raw_rows
from epochal_server.models import NEWEST_ATTEMPT, UNCLAIMED, Allocation, Attempt, Input, Job, Project, Run, Worker
from epochal_server.placement.offers import Needs, Offer, Queued, Running
from epochal_server.placement.rules import Cluster

_HEAD_JOBS = 64
_USUAL_ENVIRONMENTS = ("auto", "worker")
_LONGEST = Job.timeout + Job.grace
_HEALS = Job.preemptible | Job.stall.is_not(None) | (Job.on_nan != "continue")
_HAS_YIELDED = Attempt.stop_order.is_not(None) & (Attempt.cause == "preempted")
_SINCE = func.coalesce(Job.freed, case((_HAS_YIELDED, None), else_=Attempt.ended), Run.created)
"""A job that has yielded keeps the time that it had waited."""
_QUEUED = (
    select(Job.kind, Job.priority, Run.pk, _SINCE, Run.attempt)
    .add_columns(_LONGEST, Job.promised, cast(Job.blamed, Text), _HAS_YIELDED)
    .add_columns(Job.queue, Project.name, Job.recipe, Job.gpus, Job.nodes)
    .add_columns(_HEALS | Job.environment.not_in(_USUAL_ENVIRONMENTS) | exists().where(Input.run_pk == Job.run_pk))
    .add_columns(Run.owner, Job.preemptible)
    .select_from(Job)
    .join(Run)
    .join(Project)
    .outerjoin(Attempt, NEWEST_ATTEMPT)
    .where(Job.kind > bindparam("after", ""))
)
_HEAD = _QUEUED.order_by(Job.kind, Job.priority.desc(), Job.run_pk).limit(_HEAD_JOBS)
_IN_USE = (
    select(Allocation.worker_id, Run.id, Allocation.attempt, Allocation.gpus, Attempt.started + _LONGEST)
    .add_columns(Run.pk, Attempt.number, -Job.priority, Run.owner, Job.nodes, Attempt.started)
    .add_columns(Job.preemptible & Allocation.scheduler.is_(None), Job.fills_for)
    .add_columns(Run.cancel_requested | Attempt.stop_order.is_not(None))
    .select_from(Allocation)
    .join(Attempt)
    .join(Run)
    .join(Job)
    .where(Allocation.lease_expires > 0, Allocation.worker_id.is_not(None))
)
_ASSIGNED = select(Allocation.worker_id).where(Allocation.claim_key == UNCLAIMED, Allocation.lease_expires.is_not(None))
_COPIED: tuple[str, ...] = (
    "id",
    "name",
    "queues",
    "occupied",
    "projects",
    "scheduler",
    "draining",
    "paused",
    "revision",
)
_COPIED += ("set_aside", "splits_slots")
_WORKERS = select(
    *(getattr(Worker, name) for name in _COPIED),
    *(Worker.gpus, Worker.slots, Worker.recipe_names, Worker.online_until, Worker.holding),
    Worker.release,
).where(Worker.forgotten.is_(None))


def needs_of(job: Job, project: str, owner: str) -> Needs:
    heals = job.preemptible or job.stall is not None or job.on_nan != "continue"
    is_recent = heals or job.environment not in _USUAL_ENVIRONMENTS or bool(job.inputs)
    return Needs(job.queue, project, job.recipe, float(job.gpus), job.nodes, is_recent, owner, job.preemptible)


def is_as_read(job: Job, queued: Queued) -> bool:
    needs = queued.needs
    return job.kind is not None and job.priority == -queued.rank and needs_of(job, needs.project, needs.owner) == needs


def load(session: Session, only: list[int] | None = None) -> Cluster:
    return _cluster(session, raw_rows(session, _QUEUED if only is None else _QUEUED.where(Run.pk.in_(only))))


def load_for(session: Session, kinds: Iterable[Needs]) -> Cluster:
    """The workers, as if one job of each kind were all that is queued."""
    return Cluster(
        [Queued(0, pk, needs, now(session)) for pk, needs in enumerate(kinds)], _offers(session), now(session)
    )


def load_heads(session: Session) -> Cluster:
    """The first jobs of each kind, at a cost that does not grow with the queue. No later one can be chosen."""
    rows: list[Any] = []
    while page := raw_rows(session, _HEAD, after=rows[-1][0] if rows else ""):
        if len(page) < _HEAD_JOBS:
            return _cluster(session, rows + page)
        # The page's last kind may go on. Unless it fills the page, the next starts with it.
        rows += [row for row in page if row[0] != page[-1][0]] or page
    return _cluster(session, rows)


def _cluster(session: Session, rows: Sequence[Any]) -> Cluster:
    """While nothing is queued, the workers are not read."""
    jobs = [
        Queued(-priority, pk, Needs(*needs), since, attempt, longest or math.inf, *_past(promised, blamed), yielded)
        for _, priority, pk, since, attempt, longest, promised, blamed, yielded, *needs in rows
    ]
    assigned = {worker_id for (worker_id,) in raw_rows(session, _ASSIGNED)}
    return Cluster(jobs, _offers(session), now(session), assigned) if jobs else Cluster([], [], 0, assigned)


def _past(promised: str | None, blamed: str | None) -> tuple[tuple[str, ...], tuple[str, ...], float]:
    failures = json.loads(blamed) if blamed else {}
    latest = max((failure["time"] for failure in failures.values()), default=0)
    return tuple((promised or "").split()), tuple(failures), latest


def _offers(session: Session) -> list[Offer]:
    given: dict[str, dict[tuple[str, int], Running]] = defaultdict(dict)
    for worker_id, run_id, attempt, gpus, until, *facts in raw_rows(session, _IN_USE):
        # A scheduler's worker has a row for each node.
        gpus += earlier.gpus if (earlier := given[worker_id].get((run_id, attempt))) else 0
        given[worker_id][run_id, attempt] = Running(until or math.inf, gpus, 1, -1, *facts)
    return [_offer(row, given[row.id], now(session)) for row in session.connection().execute(_WORKERS)]


def _offer(row: Any, given: dict[tuple[str, int], Running], moment: float) -> Offer:
    """`given` has each attempt that the worker has a lease for.

    It may not have reported the newest of them yet, and may still hold others that it has lost.
    """
    holding = {(held["run"], held["attempt"]): held for held in row.holding}
    load: Counter[int] = Counter()
    running, unreported = [], []
    for key in given | holding:
        held = holding.get(key, {})
        if held.get("storing"):
            continue
        share, indexes = held.get("share", 1), held.get("gpus", ())
        job = given.get(key) or Running(moment, share * len(indexes), 1, is_leaving=True)
        job = job._replace(slots=job.gpus if row.splits_slots and 0 < job.gpus < 1 else 1)
        load.update(dict.fromkeys(indexes, share))
        if indexes or not job.gpus:
            running.append(job._replace(gpu=indexes[0]) if indexes else job)
        else:
            unreported.append(job)
    storing = sum(bool(held.get("storing")) for held in row.holding)
    offer = Offer(
        **dict(zip(_COPIED, row, strict=False)),
        gpus=len(row.gpus),
        slices=[gpu["index"] for gpu in row.gpus if is_slice(gpu["uuid"])],
        free_gpus=max(0, len(row.gpus) - len({*row.occupied, *load})),
        free_share=max(map(share_left, load.values()), default=0),
        free_slots=free_slots(row.slots, [job.slots for job in running], storing),
        running=running,
        is_outdated=row.release is None,
        recipes=row.recipe_names,
        online=row.online_until > moment,
    )
    return reduce(Offer.adding, sorted(unreported, key=lambda job: job.started), offer)
