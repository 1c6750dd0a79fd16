from typing import Annotated

from fastapi import Query

from epochal.protocol.base import Page, ProjectName
from epochal.protocol.runs import EditRun, ForkRun, Run, StartedRun, StartRun, Status
from epochal_server.http.params import Ctx, IdempotencyKey, NumberCursor, Segment, Who, api_router
from epochal_server.runs import forks, lookup, repeats, search, service, views

router = api_router("runs")


@router.post("/runs", status_code=201)
def start_run(ctx: Ctx, who: Who, body: StartRun, idempotency_key: IdempotencyKey = None) -> StartedRun:
    """Create a run, or with `resume` open one again, and start an attempt. Renew its lease with heartbeats."""
    lease = ctx.settings.lease_seconds
    with ctx.db.write() as session:
        run, attempt = repeats.once(
            session, who, idempotency_key, "start", body, lambda: service.start(session, who, body, lease)
        )
        return views.started(session, run, attempt, lease)


@router.get("/runs")
def list_runs(
    ctx: Ctx,
    who: Who,
    project: Annotated[ProjectName | None, Query()] = None,
    status: Annotated[list[Status] | None, Query()] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: NumberCursor = None,
) -> Page[Run]:
    """Runs, the newest first."""
    with ctx.db.read() as session:
        runs, next_cursor = search.search(session, who, project, status or [], cursor, limit)
        return Page(items=views.many(session, runs), next_cursor=next_cursor)


@router.get("/runs/{run_id}")
def get_run(ctx: Ctx, who: Who, run_id: Segment) -> Run:
    with ctx.db.read() as session:
        return views.one(session, lookup.get(session, who, run_id))


@router.patch("/runs/{run_id}")
def edit_run(ctx: Ctx, who: Who, run_id: Segment, body: EditRun) -> Run:
    with ctx.db.write() as session:
        run = lookup.lock(session, who, run_id, "manage")
        service.edit(run, body)
        return views.one(session, run)


@router.post("/runs/{run_id}/cancel")
def cancel_run(ctx: Ctx, who: Who, run_id: Segment) -> Run:
    """Tell the run to stop. A job becomes `cancelled` once its processes are gone. An ended run is unchanged."""
    with ctx.db.write() as session:
        run = lookup.lock(session, who, run_id, "manage")
        service.cancel(session, run)
        return views.one(session, run)


@router.post("/runs/{run_id}/resume")
def resume_run(ctx: Ctx, who: Who, run_id: Segment, idempotency_key: IdempotencyKey = None) -> Run:
    """Queue an ended job again. For a run that is no job, start a new attempt for the caller to write to."""
    with ctx.db.write() as session:
        run = lookup.lock(session, who, run_id, "manage")
        lease = ctx.settings.lease_seconds
        repeats.once(
            session, who, idempotency_key, f"resume {run_id}", None, lambda: service.resume(session, run, lease)
        )
        reply = views.one(session, run)
    ctx.doorbell.ring()
    return reply


@router.post("/runs/{run_id}/fork", status_code=201)
def fork_run(
    ctx: Ctx, who: Who, run_id: Segment, body: ForkRun | None = None, idempotency_key: IdempotencyKey = None
) -> Run:
    """Make a run that starts from a checkpoint, with the history up to there. The fork of a job is a job."""
    request = body or ForkRun()
    with ctx.db.write() as session:
        fork, _ = repeats.once(
            session,
            who,
            idempotency_key,
            f"fork {run_id}",
            request,
            lambda: forks.from_checkpoint(session, who, run_id, request),
        )
        reply = views.one(session, fork)
    ctx.doorbell.ring()
    return reply
