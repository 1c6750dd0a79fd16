"""Handing queued jobs to workers, each job to exactly one, or to as many at once as it has nodes."""

from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.jobs import Assignment, Claim
from epochal.protocol.packages import Packages
from epochal.protocol.runs import FinishAttempt
from epochal_server import audit
from epochal_server.auth import tokens
from epochal_server.auth.access import Principal, require_run
from epochal_server.db import Database, lock
from epochal_server.errors import Unavailable
from epochal_server.lifecycle import attempts, job_secrets, nodes, run_replies, unsealing
from epochal_server.models import UNCLAIMED, Allocation, Attempt, Job, Run, Worker
from epochal_server.placement import queues
from epochal_server.placement.offers import Offer
from epochal_server.placement.rules import Cluster
from epochal_server.projects import lookup
from epochal_server.scheduling import snapshots, starting, workers
from epochal_server.scheduling.wakeups import Poll

Nothing = Literal["nothing", "stale"]
"""A claim is stale, and waits no longer, once its worker has reported a newer state than the one it claimed with."""


def poll(who: Principal, worker_id: str, request: Claim) -> Poll:
    return Poll(worker_id, request.revision, request.free_gpus, who.projects, request.free_share)


def claim(db: Database, who: Principal, worker_id: str, request: Claim, lease: float) -> Assignment | Nothing:
    asking = poll(who, worker_id, request)
    # A claim that gets nothing should not take the write lock.
    with db.read() as session:
        worker = workers.get(session, who, worker_id)
        cluster = queues.load_heads(session)
        first = asking.choose(cluster)
        if not _claimed(session, worker, request.key):
            if worker.revision > request.revision:
                return "stale"
            if not first and worker_id not in cluster.assigned:
                return "nothing"

    with db.write() as session:
        locked = _lock_workers(session, worker_id, cluster.nodes_for(asking.offer(cluster), first) if first else [])
        worker = workers.get(session, who, worker_id)
        repeated = _claimed(session, worker, request.key)
        allocation = repeated or _pick_up(session, worker, request.key, lease)
        if allocation is None and not worker.draining:
            if len(locked) > 1:  # The others may have taken jobs before they were locked.
                cluster = queues.load_heads(session)
            allocation = _start_next(session, cluster, asking, locked, request.key, lease)
        if allocation is None:
            return "nothing"
        run = session.get_one(Run, allocation.run_pk)
        require_run(who, run, "write")  # A node may have been given to it before it left the project.
        job = session.get_one(Job, run.pk)
        if secret := unsealing.lacking(session, run, job):  # A server that had the key began this attempt.
            raise Unavailable(f"This server lacks the key {secret.key_id}, which seals the secrets of run {run.id}.")
        stored = job_secrets.read(session, run, job)
        if stored.lack:  # It has gone since the attempt began, with another node's claim or one whose reply was lost.
            _take_back(session, run.pk, allocation.attempt, stored.lack)
            return "nothing"
        assignment = Assignment(
            run=run_replies.started(session, run, run.attempt, lease),
            job=run_replies.job_spec(job),
            node=allocation.node,
            code=snapshots.of_job(session, job),
            packages=Packages.model_validate(job.packages) if job.packages else None,
            secrets=job.secrets | stored.values,
            token=tokens.issue_for_job(session, who, run),
        )
        if assignment.secrets and not repeated:
            names = sorted(assignment.secrets)
            audit.record(session, "claim_job", run, secrets=names, worker=worker.name, attempt=run.attempt)
        return assignment


def _take_back(session: Session, run_pk: int, number: int, reason: str) -> None:
    if (run := lookup.find_locked(session, Run.pk == run_pk)) and run.attempt == number:
        attempt = attempts.get(session, run, number)
        session.refresh(attempt)
        if attempt.ended is None:
            report = FinishAttempt(outcome="interrupted", cause="secret", error=reason)
            attempts.end(session, run, attempt, report, is_final=True)


def _lock_workers(session: Session, own: str, team: list[Offer]) -> set[str]:
    """A claim for several workers first keeps out others of its kind, so that no two wait for each other."""
    wanted = {own, *(worker.id for worker in team)}
    if len(wanted) > 1:
        lock(session, "claim for several")
    for worker_id in wanted:
        lock(session, f"claim {worker_id}")
    return wanted


def _claimed(session: Session, worker: Worker, key: str) -> Allocation | None:
    """What this claim got before, if its reply was lost."""
    mine = (Allocation.claim_key == key, Allocation.worker_id == worker.id, Attempt.ended.is_(None))
    return session.scalar(select(Allocation).join(Attempt).where(*mine).order_by(Allocation.node))


def _pick_up(session: Session, worker: Worker, key: str, lease: float) -> Allocation | None:
    """A node that another worker's claim gave to this one."""
    mine = (Allocation.claim_key == UNCLAIMED, Allocation.worker_id == worker.id, Allocation.lease_expires.is_not(None))
    for run_pk in session.scalars(select(Allocation.run_pk).where(*mine)).all():
        lookup.find_locked(session, Run.pk == run_pk)
        if allocation := session.scalar(select(Allocation).where(*mine, Allocation.run_pk == run_pk)):
            nodes.pick_up(session, allocation, key, lease)
            return allocation
    return None


def _start_next(
    session: Session, cluster: Cluster, asking: Poll, locked: set[str], key: str, lease: float
) -> Allocation | None:
    """The cluster was read before this transaction, so others may have taken or changed some of its jobs."""
    taken: set[int] = set()
    while queued := asking.choose(cluster, taken):
        team = [worker.id for worker in cluster.nodes_for(asking.offer(cluster), queued)]
        if not locked.issuperset(team):
            return None
        query = select(Run).where(Run.pk == queued.pk, Run.status == "queued", Run.attempt == queued.attempt)
        run = session.scalar(query.with_for_update(of=Run, key_share=True, skip_locked=True))
        job = session.get(Job, run.pk) if run else None
        if run and job and queues.is_as_read(job, queued) and starting.prepare(session, run, job):
            job.fills_for = cluster.fills_for(asking.offer(cluster), queued)
            return _assign(session, [session.get_one(Worker, worker_id) for worker_id in team], run, job, key, lease)
        taken.add(queued.pk)
    return None


def _assign(session: Session, team: list[Worker], run: Run, job: Job, key: str, lease: float) -> Allocation:
    """The first worker is the one that claims. If it has a scheduler, it answers for all the nodes."""
    allocations = [
        Allocation(
            node=node,
            worker_id=worker.id,
            scheduler=worker.scheduler,
            claim_key=key if worker is team[0] else UNCLAIMED,
            host=None if worker.scheduler else worker.host,
            gpus=job.gpus,
        )
        for node, worker in enumerate(team * job.nodes if team[0].scheduler else team)
    ]
    attempt = attempts.start(session, run, lease, on=allocations)
    nodes.await_pick_up(session, attempt, lease)
    if job.git:
        attempt.environment, attempt.commit = {"git": job.git}, job.git["commit"]
    return allocations[0]
