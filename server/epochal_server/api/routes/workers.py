from typing import Annotated

from fastapi import Path

from epochal.protocol.base import Identifier, Page
from epochal.protocol.jobs import (
    DrainWorker,
    JobToken,
    Recipe,
    RegisterWorker,
    RenewJobToken,
    Worker,
    WorkerBeat,
    WorkerOrders,
)
from epochal_server import audit
from epochal_server.api import permits
from epochal_server.api.params import Segment
from epochal_server.api.routing import Ctx, Reading, Who, Writing, api_router
from epochal_server.auth.access import require_scope
from epochal_server.db import notify
from epochal_server.lifecycle import blame
from epochal_server.placement import recipes
from epochal_server.scheduling import workers

router = api_router("workers")


@router.get("/workers")
def list_workers(ctx: Ctx, session: Reading, who: Who) -> Page[Worker]:
    return Page(items=workers.describe(session, who, workers.all_workers(session, who), ctx.settings.lease_seconds))


@router.put("/workers/{worker_id}")
@permits.needs("work")
def register_worker(
    ctx: Ctx, session: Writing, who: Who, worker_id: Annotated[Identifier, Path()], body: RegisterWorker
) -> Worker:
    lease = ctx.settings.lease_seconds
    return workers.describe(session, who, [workers.register(session, who, worker_id, body, lease)], lease)[0]


@router.post("/workers/{worker_id}/heartbeat")
@permits.needs("work")
def report_worker(ctx: Ctx, who: Who, worker_id: Segment, body: WorkerBeat) -> WorkerOrders:
    """Send this when something has changed, and otherwise three times a lease."""
    lease = ctx.settings.lease_seconds
    with ctx.db.read() as session:
        worker = workers.get(session, who, worker_id)
        if not workers.is_news(session, worker, body, lease) and worker.projects == workers.projects_of(who):
            return workers.orders(session, who, worker, lease)
    with ctx.db.write() as session:
        worker = workers.get(session, who, worker_id)
        worker.projects = workers.projects_of(who)  # Its account may have joined or left some.
        workers.beat(session, worker, body, lease)
        return workers.orders(session, who, worker, lease)


@router.post("/workers/{worker_id}/tokens")
@permits.needs("work")
def renew_job_token(session: Writing, who: Who, worker_id: Segment, body: RenewJobToken) -> JobToken:
    """A token for an attempt that this worker was given, with which to deliver what its job has left."""
    return JobToken(token=workers.renew_job_token(session, who, worker_id, body))


@router.post("/workers/{worker_id}/drain")
@permits.needs("work")
def drain_worker(ctx: Ctx, session: Writing, who: Who, worker_id: Segment, body: DrainWorker | None = None) -> Worker:
    """Let the worker finish what it has and take nothing new, until it restarts or `drain` is set to false."""
    worker = workers.get(session, who, worker_id)
    was, worker.draining = worker.draining, body is None or body.drain
    audit.note(session, audit.Target("worker", worker.id, worker.name), draining=audit.Change(was, worker.draining))
    notify(session)
    return workers.describe(session, who, [worker], ctx.settings.lease_seconds)[0]


@router.post("/workers/{worker_id}/clear")
@permits.needs("work")
def clear_worker(ctx: Ctx, session: Writing, who: Who, worker_id: Segment) -> Worker:
    """Let a worker that was set aside for failing jobs take jobs again."""
    worker = workers.get(session, who, worker_id)
    audit.note(session, audit.Target("worker", worker.id, worker.name))
    if not worker.set_aside and not worker.strikes:
        audit.skip(session)
    blame.clear(session, worker)
    return workers.describe(session, who, [worker], ctx.settings.lease_seconds)[0]


@router.delete("/workers/{worker_id}", status_code=204)
def forget_worker(session: Writing, who: Who, worker_id: Segment) -> None:
    """Take a worker that is gone off the list, with its recipes. What it held is queued again."""
    workers.forget(session, who, worker_id)


@router.get("/recipes")
def list_recipes(session: Reading, who: Who) -> Page[Recipe]:
    """The recipes that workers offer, each with the JSON schema of its config."""
    require_scope(who, "read", "submit")
    newest = {recipe.name: recipe for recipe in reversed(recipes.offered(session))}
    return Page(items=[newest[name] for name in sorted(newest)])
