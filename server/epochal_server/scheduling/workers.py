"""Registering workers and keeping track of them."""

from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from epochal.protocol import jobs as wire
from epochal.protocol.runs import FinishAttempt
from epochal_server import audit
from epochal_server.auth import tokens
from epochal_server.auth.access import Principal, require, require_run
from epochal_server.db import lock, notify, now
from epochal_server.errors import Conflict, Forbidden, NotFound, Unavailable
from epochal_server.lifecycle import attempts, nodes
from epochal_server.models import Allocation, Attempt, Project, Run, Worker
from epochal_server.placement import recipes
from epochal_server.projects import lookup


def get(session: Session, who: Principal, worker_id: str) -> Worker:
    require(who, "work")
    worker = session.get(Worker, worker_id)
    if worker is None or worker.forgotten:
        raise NotFound(f"There is no worker {worker_id!r}. `epochal workers` lists them.", code="unknown_worker")
    if worker.user != who.user and not who.is_admin:
        raise Forbidden(
            f"Worker {worker.name} belongs to {worker.user}. Only they or the server's admin may do this, or hand it"
            f" over with `epochal forget {worker.name}`."
        )
    return worker


def _adopt(session: Session, who: Principal, worker: Worker) -> None:
    """A worker that was forgotten, or first started with the admin's token, passes to whoever registers it."""
    if worker.user == "admin" != who.user and worker.online_until > now(session):
        raise Unavailable(
            f"Worker {worker.name} was started with the admin's token, and may still be running. It can go on with"
            f" this token in {worker.online_until - now(session):.0f} s."
        )
    held = select(Project.name).join(Run).where(Run.id.in_([run_id for run_id, _ in _given(session, worker)]))
    if worker.forgotten or (worker.user == "admin" and all(map(who.sees, session.scalars(held)))):
        worker.user, worker.forgotten = who.user, None


def forget(session: Session, who: Principal, worker_id: str) -> None:
    worker = get(session, who, worker_id)
    if worker.online_until > now(session) or _open(session, worker, Allocation.lease_expires.is_not(None)):
        raise Conflict(f"Worker {worker.name} is online, or its jobs still are. Stop it first.", field="worker_id")
    audit.note(session, audit.Target("worker", worker.id, worker.name))
    _release(session, worker, [])
    notify(session)
    worker.forgotten, worker.recipes, worker.recipe_names, worker.holding = now(session), {}, [], []


def register(session: Session, who: Principal, worker_id: str, request: wire.RegisterWorker, lease: float) -> Worker:
    require(who, "work")
    recipes.check_schemas(request.recipes)
    known = session.get(Worker, worker_id)
    was = _audited(known if known and not known.forgotten else None)
    if known:
        _adopt(session, who, known)
    worker = get(session, who, worker_id) if known else Worker(id=worker_id, user=who.user)
    worker.name, worker.host, worker.slots = request.name, request.host, request.slots
    worker.release = request.release
    worker.scheduler, worker.projects = request.scheduler, projects_of(who)
    worker.queues = list(dict.fromkeys([*request.queues, request.name]))
    worker.gpus = [gpu.model_dump() for gpu in request.gpus]
    worker.recipes = {name: recipe.model_dump() for name, recipe in request.recipes.items()}
    worker.recipe_names = sorted(request.recipes)
    worker.splits_slots, worker.draining = request.splits_slots, False
    beat(session, worker, wire.WorkerBeat(holding=request.holding), lease)
    session.add(worker)
    session.flush()
    changes: dict[str, Any] = {name: audit.Change(was[name], value) for name, value in _audited(worker).items()}
    audit.note(session, audit.Target("worker", worker.id, worker.name), **changes)
    _release(session, worker, request.holding)
    notify(session)
    tokens.adopt_jobs(session, who, _open(session, worker))
    return worker


def renew_job_token(session: Session, who: Principal, worker_id: str, request: wire.RenewJobToken) -> str:
    worker = get(session, who, worker_id)
    given = (Allocation.worker_id == worker.id, Allocation.attempt == request.attempt)
    run = lookup.find_locked(session, Run.id == request.run)
    if not run or not session.scalar(select(Allocation.attempt).where(Allocation.run_pk == run.pk, *given).limit(1)):
        raise NotFound(f"Worker {worker.name} was not given attempt {request.attempt} of that run.", field="run")
    require_run(who, run, "write")
    return tokens.issue_for_job(session, who, run, again_for=request.attempt)


def projects_of(who: Principal) -> list[str] | None:
    return None if who.projects is None else sorted(who.projects)


def _audited(worker: Worker | None) -> dict[str, object]:
    """A worker that only starts again adds no entry."""
    return {name: getattr(worker, name, None) for name in ("user", "host", "queues", "slots")}


def _reported(request: wire.WorkerBeat) -> dict[str, Any]:
    return request.model_dump(exclude={"leaving"})


def has_changed(worker: Worker, request: wire.WorkerBeat) -> bool:
    return request.leaving or any(getattr(worker, name) != value for name, value in _reported(request).items())


def is_news(session: Session, worker: Worker, request: wire.WorkerBeat, lease: float) -> bool:
    """Whether a heartbeat is worth a write."""
    return has_changed(worker, request) or worker.online_until - now(session) < lease * 3 / 4


def beat(session: Session, worker: Worker, request: wire.WorkerBeat, lease: float) -> None:
    if has_changed(worker, request):
        notify(session)
    worker.last_seen = now(session)
    worker.online_until = now(session) + (0 if request.leaving else lease)
    for name, value in _reported(request).items():
        setattr(worker, name, value)
    if request.leaving:
        worker.draining = True  # A long poll that is still open must not claim for it.
        _release(session, worker, request.holding)


def _open(session: Session, worker: Worker, *only: ColumnElement[bool]) -> dict[tuple[str, int], str]:
    """The state of each of its attempts that has not ended, by run and number."""
    query = select(Run.id, Attempt.number, Attempt.state).join(Attempt).join(Allocation).where(*only)
    query = query.where(Attempt.state.in_(["pending", "running", "expired"]), Allocation.worker_id == worker.id)
    return {(run_id, number): state for run_id, number, state in session.execute(query)}


def _given(session: Session, worker: Worker) -> set[tuple[str, int]]:
    """Its attempts that keep their jobs from other workers. An expired attempt does so only in a scheduler."""
    return set(_open(session, worker, (Attempt.state != "expired") | Allocation.scheduler.is_not(None)))


def _release(session: Session, worker: Worker, holding: list[wire.Holding]) -> None:
    """Queue again, without waiting for their leases, the jobs that the worker was given but does not have."""
    report = FinishAttempt(outcome="interrupted", cause="worker_stopped", error="Its worker stopped.")
    lock(session, f"claim {worker.id}")  # A claim in flight commits first, or sees that the worker drains.
    for run_id, number in sorted(_given(session, worker) - {(held.run, held.attempt) for held in holding}):
        if run := lookup.find_locked(session, Run.id == run_id):
            attempt = attempts.get(session, run, number)
            if attempt.state == "expired":
                attempts.retire(session, run)
            elif attempt.state != "ended":
                own = next(own for own in attempt.allocations if own.worker_id == worker.id)
                nodes.end(session, run, attempt, own, report)


def orders(session: Session, who: Principal, worker: Worker, lease: float) -> wire.WorkerOrders:
    (described,) = describe(session, who, [worker], lease)
    # An attempt that is running hears of a cancel by its own heartbeat, and gets its grace.
    held = {(held["run"], held["attempt"]) for held in worker.holding}
    unwanted = sorted(held - _open(session, worker).keys()) if worker.scheduler else []
    return wire.WorkerOrders(**dict(described), withdraw=unwanted)


def describe(session: Session, who: Principal, workers: list[Worker], lease: float) -> list[wire.Worker]:
    session.flush()
    indexes = {(held["run"], held["attempt"]): held["gpus"] for worker in workers for held in worker.holding}
    jobs: dict[str | None, list[wire.WorkerJob]] = {worker.id: [] for worker in workers}
    query = (
        select(Allocation.worker_id, Run.id, Allocation.attempt, Allocation.node, Project.name, Allocation.gpus)
        .join(Run, Run.pk == Allocation.run_pk)
        .join(Project)
        .where(Allocation.lease_expires > 0, Allocation.worker_id.in_(list(jobs)))
    )
    for worker_id, run_id, number, node, project, count in sorted(session.execute(query)):
        shown = run_id if who.sees(project) else None
        jobs[worker_id].append(
            wire.WorkerJob(
                run=shown, node=node, gpu_count=wire.whole_if_so(count), gpus=indexes.get((run_id, number), [])
            )
        )
    return [
        worker.as_reply(
            wire.Worker,
            recipes=worker.recipe_names,
            online=worker.online_until > now(session),
            running=list(dict.fromkeys(job.run for job in jobs[worker.id] if job.run)),
            jobs=jobs[worker.id],
            pending=sum(held["waiting"] is not None for held in worker.holding),
            failed_runs=[one["run"] for one in worker.strikes if worker.set_aside and who.sees(one["project"])],
            lease_seconds=lease,
            manageable=who.has("work") and (worker.user == who.user or who.is_admin),
        )
        for worker in workers
    ]


def all_workers(session: Session, who: Principal) -> list[Worker]:
    require(who, "read")
    known = select(Worker).where(Worker.forgotten.is_(None))
    return list(session.scalars(known.order_by(Worker.name, Worker.last_seen.desc())))
