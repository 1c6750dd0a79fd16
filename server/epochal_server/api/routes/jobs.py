import time
from functools import partial
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from epochal.protocol.base import ProjectName
from epochal.protocol.jobs import BeginAttempt, Claim, Claimed, CodeVersion, JobPage, RerunJob, SubmitJob
from epochal.protocol.runs import Lease, Run
from epochal_server.api import permits
from epochal_server.api.arrays import json_reply
from epochal_server.api.guard import authenticate
from epochal_server.api.params import AttemptSegment, IdempotencyKey, NumberCursor, Segment
from epochal_server.api.routing import Ctx, Reading, ReadRun, Who, Writing, api_router
from epochal_server.api.streams import BYTES_REPLY, file_reply
from epochal_server.auth.access import require
from epochal_server.errors import NotFound
from epochal_server.lifecycle import attempts, idempotency, run_replies
from epochal_server.projects import lookup
from epochal_server.scheduling import changes, claims, jobs, snapshots

router = api_router("jobs")

_OfAttempt = Annotated[int | None, Query(ge=1, lt=2**31, description="That attempt's, in place of the newest.")]


@router.post("/jobs", status_code=201)
@permits.needs("submit")
def submit_job(session: Writing, who: Who, body: SubmitJob, idempotency_key: IdempotencyKey = None) -> Run:
    """Queue a recipe, or a command in which `{config.KEY}` is filled in."""
    run, _ = idempotency.once(session, who, idempotency_key, "submit", body, lambda: jobs.submit(session, who, body))
    return run_replies.one(session, run)


@router.post("/runs/{run_id}/rerun", status_code=201)
@permits.needs("submit")
def rerun_job(
    session: Writing, who: Who, run_id: Segment, body: RerunJob | None = None, idempotency_key: IdempotencyKey = None
) -> Run:
    """Queue a new job with the same code, packages, secrets and settings, but for those given."""
    request = body or RerunJob()
    act = partial(changes.rerun, session, who, run_id, request)
    run, _ = idempotency.once(session, who, idempotency_key, f"rerun {run_id}", request, act)
    return run_replies.one(session, run)


@router.get("/jobs", response_model=JobPage)
def list_jobs(
    session: Reading,
    who: Who,
    status: Literal["queued", "running"] = "queued",
    project: Annotated[ProjectName | None, Query()] = None,
    cursor: NumberCursor = None,
) -> Response:
    """The highest priority first, then the oldest. At equal priority, workers take them fairly among owners."""
    total, pks = jobs.in_order(session, who, status, project, cursor or 0)
    end = (cursor or 0) + len(pks)
    following = str(end) if end < total else None
    return json_reply({"items": run_replies.many(session, pks), "next_cursor": following, "total": total})


@router.get("/runs/{run_id}/source")
def get_source(session: Reading, run: ReadRun, attempt: _OfAttempt = None) -> CodeVersion:
    """Which code it is: a job's snapshot, and the commit and diff of its checkout."""
    return snapshots.version(session, run, attempt)


@router.get("/runs/{run_id}/code", response_class=Response, responses=BYTES_REPLY)
def download_code(ctx: Ctx, who: Who, run_id: Segment, request: Request, attempt: _OfAttempt = None) -> Response:
    """The job's code snapshot, a gzipped tar file."""
    with ctx.db.read() as session:
        snapshot = snapshots.version(session, lookup.get(session, who, run_id), attempt).snapshot
    if snapshot is None:
        raise NotFound(f"Run {run_id} has no code snapshot. Only a job that was submitted with one does.")
    return file_reply(request, snapshot)


@router.post("/workers/{worker_id}/claim")
@permits.needs("work")
async def claim_job(ctx: Ctx, who: Who, worker_id: Segment, body: Claim, request: Request) -> Claimed:
    """Start an attempt of the next job that fits, waiting up to `wait` seconds for one."""
    deadline = time.monotonic() + body.wait
    lease = ctx.settings.lease_seconds
    while (found := await run_in_threadpool(claims.claim, ctx.db, who, worker_id, body, lease)) == "nothing":
        if not await ctx.wakeups.wait(ctx.db, claims.poll(who, worker_id, body), deadline - time.monotonic()):
            break
        if await request.is_disconnected():
            ctx.wakeups.notify()  # The job that it was woken for goes to another.
            break
        who = await run_in_threadpool(authenticate, request, ctx)  # It may have lost its token or a right meanwhile.
        require(who, "work")
    return Claimed(assignment=None if isinstance(found, str) else found)


@router.post("/runs/{run_id}/attempts/{attempt}/begin")
@permits.on_run("write")
def begin_attempt(
    ctx: Ctx, session: Writing, who: Who, run_id: Segment, attempt: AttemptSegment, body: BeginAttempt
) -> Lease:
    """Say that a scheduler has started the attempt. It must not run if the reply says to stop."""
    lease = ctx.settings.lease_seconds
    held = attempts.hold(session, who, run_id, attempt, lease, body.node, body.host)
    return Lease(lease_seconds=lease, stop=attempts.stop_reason(*held))
