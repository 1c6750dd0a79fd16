"""Registering workers and keeping track of them."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import jobs as wire
from epochal.protocol.runs import FinishAttempt
from epochal_server.auth.access import Principal, require
from epochal_server.database import now
from epochal_server.errors import Forbidden, NotFound
from epochal_server.projects.tables import Project
from epochal_server.runs import attempts, lookup
from epochal_server.runs.tables import Attempt, Run
from epochal_server.workers import recipes
from epochal_server.workers.tables import Worker


def get(session: Session, who: Principal, worker_id: str) -> Worker:
    require(who, "work")
    worker = session.get(Worker, worker_id)
    if worker is None:
        raise NotFound(f"There is no worker {worker_id!r}. `epochal workers` lists them.", code="unknown_worker")
    if worker.user != who.user and not (who.has("admin") and who.projects is None):
        raise Forbidden(f"Worker {worker.name} belongs to {worker.user}. Only they or the server's admin may do this.")
    return worker


def register(session: Session, who: Principal, worker_id: str, request: wire.RegisterWorker, lease: float) -> Worker:
    require(who, "work")
    recipes.check_schemas(request.recipes)
    worker = get(session, who, worker_id) if session.get(Worker, worker_id) else Worker(id=worker_id, user=who.user)
    worker.name, worker.host, worker.slots = request.name, request.host, request.slots
    worker.queues = list(dict.fromkeys([*request.queues, request.name]))
    worker.gpus = [gpu.model_dump() for gpu in request.gpus]
    worker.recipes = {name: recipe.model_dump() for name, recipe in request.recipes.items()}
    worker.recipe_names = sorted(request.recipes)
    worker.draining = False
    beat(session, worker, wire.WorkerBeat(), lease)
    session.add(worker)
    session.flush()
    _release(session, worker, {(held.run, held.attempt) for held in request.holding})
    return worker


def beat(session: Session, worker: Worker, request: wire.WorkerBeat, lease: float) -> None:
    worker.last_seen = now(session)
    worker.online_until = now(session) + (0 if request.leaving else lease)
    worker.paused, worker.occupied = request.paused, request.occupied
    if request.leaving:
        worker.draining = True  # A long poll that is still open must not claim for it.
        _release(session, worker, {(held.run, held.attempt) for held in request.holding})


def _release(session: Session, worker: Worker, holding: set[tuple[str, int]]) -> None:
    """Queue again, without waiting for their leases, the jobs that the worker was given but does not have."""
    report = FinishAttempt(outcome="interrupted", cause="worker_stopped", error="Its worker stopped.")
    for run_id, number in sorted(set(attempts.live_on_worker(session, worker.id)) - holding):
        run = lookup.find_locked(session, Run.id == run_id)
        if run and (attempt := attempts.get(session, run, number)).ended is None:
            attempts.end(session, run, attempt, report)


def describe(session: Session, who: Principal, workers: list[Worker], lease: float) -> list[wire.Worker]:
    running: dict[str | None, list[str]] = {}
    query = select(Attempt.worker_id, Run.id, Project.name).select_from(Attempt).join(Run).join(Project)
    for worker_id, run_id, project in session.execute(query.where(Attempt.lease_expires.is_not(None))):
        if who.sees(project):
            running.setdefault(worker_id, []).append(run_id)
    copied = ("id", "name", "host", "queues", "slots", "gpus", "occupied", "draining", "paused", "last_seen")
    return [
        wire.Worker(
            **{name: getattr(worker, name) for name in copied},
            recipes=worker.recipe_names,
            online=worker.online_until > now(session),
            running=running.get(worker.id, []),
            lease_seconds=lease,
        )
        for worker in workers
    ]


def all_workers(session: Session, who: Principal) -> list[Worker]:
    require(who, "read")
    return list(session.scalars(select(Worker).order_by(Worker.name, Worker.last_seen.desc())))
