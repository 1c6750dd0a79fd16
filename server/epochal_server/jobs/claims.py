"""Handing queued jobs to workers, each job to exactly one."""

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from epochal.protocol.jobs import Assignment, Claim
from epochal_server.auth import service as tokens
from epochal_server.auth.access import Principal
from epochal_server.database import Database, lock
from epochal_server.jobs import service
from epochal_server.jobs.tables import Job
from epochal_server.projects.tables import Project
from epochal_server.runs import attempts, views
from epochal_server.runs.tables import Attempt, Run
from epochal_server.workers import recipes
from epochal_server.workers import service as workers
from epochal_server.workers.tables import Worker


def claim(db: Database, who: Principal, worker_id: str, request: Claim, lease: float) -> Assignment | None:
    # Idle workers ask every second, and should not take the write lock to hear "nothing".
    with db.read() as session:
        worker = workers.get(session, who, worker_id)
        if not _claimed(session, worker, request) and not session.scalar(_next_job(session, who, worker, request)):
            return None

    with db.write() as session:
        lock(session, f"claim {worker_id}")
        worker = workers.get(session, who, worker_id)
        run = _claimed(session, worker, request)
        if run is None:
            query = _next_job(session, who, worker, request)
            run = session.scalar(query.with_for_update(of=Run, key_share=True, skip_locked=True))
            if run is None:
                return None
            attempt = attempts.start(session, run, lease)
            attempt.worker_id, attempt.claim_key, attempt.host = worker.id, request.key, worker.host
            if git := session.get_one(Job, run.pk).git:
                attempt.environment, attempt.commit = {"git": git}, git["commit"]
        job = session.get_one(Job, run.pk)
        return Assignment(
            run=views.started(session, run, run.attempt, lease),
            job=views.job_spec(job),
            code=service.code_file(session, job),
            secrets=job.secrets,
            token=tokens.issue_for_job(session, run),
        )


def _claimed(session: Session, worker: Worker, request: Claim) -> Run | None:
    """The job that this claim got before, if its reply was lost."""
    mine = (Attempt.claim_key == request.key, Attempt.worker_id == worker.id, Attempt.ended.is_(None))
    return session.scalar(select(Run).join(Attempt).where(*mine))


def _next_job(session: Session, who: Principal, worker: Worker, request: Claim) -> Select[Run]:
    # A recipe that no worker has was queued unchecked. Any worker may take it, to fail it with the reason.
    elsewhere = recipes.names(session) - set(worker.recipe_names)
    query = (
        select(Run)
        .join(Job)
        .where(
            Run.status == "queued",
            Job.queue.in_([] if worker.draining else worker.queues),
            Job.gpus <= request.free_gpus,
            or_(Job.recipe.is_(None), Job.recipe.not_in(elsewhere)),
        )
    )
    if who.projects is not None:
        query = query.where(Run.project_pk.in_(select(Project.pk).where(Project.name.in_(who.projects))))
    return query.order_by(Job.priority.desc(), Run.pk).limit(1)
