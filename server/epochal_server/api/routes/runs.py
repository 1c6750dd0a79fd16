from functools import partial
from typing import Annotated

from fastapi import Query, Response

from epochal.protocol.base import Label, ProjectName
from epochal.protocol.jobs import JobChanges, UpdateRun
from epochal.protocol.runs import ForkRun, Resolved, Run, RunEvent, RunPage, StartedRun, StartRun, Status
from epochal.protocol.tables import Fields, GroupQuery, Groups, RunSelection, Table, TableQuery
from epochal_server.api import permits
from epochal_server.api.arrays import json_reply
from epochal_server.api.params import Filter, IdempotencyKey, ProjectSegment, Segment
from epochal_server.api.routing import Ctx, FetchedRun, Fetcher, ManagedRun, Reading, Who, Writing, api_router
from epochal_server.auth.access import require
from epochal_server.lifecycle import copies, forks, idempotency, orders, run_replies, runs
from epochal_server.projects import lookup, naming
from epochal_server.scalars import summaries
from epochal_server.scheduling import changes
from epochal_server.search import search, table

router = api_router("runs")


@router.post("/runs", status_code=201)
@permits.needs("log")
def start_run(
    ctx: Ctx, session: Writing, who: Who, body: StartRun, idempotency_key: IdempotencyKey = None
) -> StartedRun:
    """Create a run, or with `resume` open one again, and start an attempt. Renew its lease with heartbeats."""
    lease = ctx.settings.lease_seconds
    act = partial(runs.start, session, who, body, lease)
    run, attempt = idempotency.once(session, who, idempotency_key, "start", body, act)
    started = run_replies.started(session, run, attempt, lease)
    if who.user != run.owner:
        started.config, started.overrides = run.config, copies.without_secrets(started.overrides)
        started.spellings = copies.without_secrets(started.spellings)
    return started


@router.get("/runs", response_model=RunPage)
def list_runs(
    session: Reading,
    who: Who,
    project: Annotated[ProjectName | None, Query()] = None,
    filter: Filter = None,
    sort: Annotated[str | None, Query(description='One operand, with `-` for descending: `-max("val/acc")`.')] = None,
    status: Annotated[list[Status] | None, Query()] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: str | None = None,
) -> Response:
    """Runs, by default the newest first. The summaries of live ones trail by `summary_lag` seconds."""
    pks, next_cursor = search.page(session, who, search.Search(project, filter, sort, status or ()), cursor, limit)
    items = run_replies.many(session, pks)
    return json_reply({"items": items, "next_cursor": next_cursor, "summary_lag": summaries.lag(session)})


@router.get("/resolve")
def resolve_run(
    session: Reading,
    who: Fetcher,
    word: Annotated[Label, Query(alias="run", description="An id, a name, or the start of an id.")],
    project: Annotated[ProjectName | None, Query(description="Where a name or a start counts.")] = None,
    trash: Annotated[naming.Trash, Query(description="Whether one counts in the trash.")] = "exclude",
    strict: Annotated[bool, Query(description="A start must be 4 or more characters of a random id.")] = False,
) -> Resolved:
    """Find the run that is meant. A whole id wins. If several fit, the error `ambiguous` lists them."""
    found = naming.resolve(session, who, word, project=project, trash=trash, strict=strict)
    return found.as_reply(Resolved, project=found.project.name)


@router.get("/runs/{run_id}", response_model=Run)
def get_run(session: Reading, run: FetchedRun) -> Response:
    return json_reply(run_replies.exact(session, run))


@router.patch("/runs/{run_id}")
@permits.on_run("manage")
def edit_run(session: Writing, who: Who, run: ManagedRun, body: UpdateRun) -> Run:
    """Change any run's labels, or a queued job's settings. The job keeps its age in the queue."""
    changes.update(session, who, run, body)
    return run_replies.one(session, run)


@router.post("/runs/{run_id}/cancel")
def cancel_run(session: Writing, run: ManagedRun) -> Run:
    """Tell the run to stop. A job becomes `cancelled` once its processes are gone. An ended run is unchanged."""
    runs.cancel(session, run)
    return run_replies.one(session, run)


@router.post("/runs/{run_id}/save", status_code=202)
def request_save(session: Writing, who: Who, run: ManagedRun) -> RunEvent:
    """Ask a running script that reads `should_save` for a checkpoint. The reply is the `save_requested` event."""
    return orders.ask_to_save(session, run, who.user)


@router.post("/runs/{run_id}/resume")
@permits.needs("log", "submit")
def resume_run(
    ctx: Ctx,
    session: Writing,
    who: Who,
    run_id: Segment,
    body: JobChanges | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """Queue an ended job again, with any changes. For a run that is no job, start an attempt for the caller."""
    run = lookup.lock(session, who, run_id, "manage")
    require(who, "submit" if run.is_job else "log", project=run.project.name)
    act = partial(changes.resume, session, who, run, body or JobChanges(), ctx.settings.lease_seconds)
    idempotency.once(session, who, idempotency_key, f"resume {run_id}", body, act)
    return run_replies.one(session, run)


@router.post("/runs/{run_id}/fork", status_code=201)
@permits.needs("log", "submit")
def fork_run(
    session: Writing, who: Who, run_id: Segment, body: ForkRun | None = None, idempotency_key: IdempotencyKey = None
) -> Run:
    """Make a run that starts from a checkpoint, with the history up to there. The fork of a job is a job."""
    request = body or ForkRun()
    act = partial(forks.from_checkpoint, session, who, run_id, request)
    fork, _ = idempotency.once(session, who, idempotency_key, f"fork {run_id}", request, act)
    return run_replies.one(session, fork)


@router.post("/projects/{project}/table", response_model=Table)
@permits.needs("read")
def query_table(session: Reading, who: Who, project: ProjectSegment, body: TableQuery) -> Response:
    """Any window of the matching runs, with only the columns asked for. To read all runs, `GET /runs` is stabler."""
    return json_reply(table.table(session, who, project, body) | {"summary_lag": summaries.lag(session)})


@router.post("/projects/{project}/groups", response_model=Groups)
@permits.needs("read")
def query_groups(session: Reading, who: Who, project: ProjectSegment, body: GroupQuery) -> Response:
    """The matching runs in whole groups, to average."""
    return json_reply(table.groups(session, who, project, body) | {"summary_lag": summaries.lag(session)})


@router.post("/projects/{project}/fields", response_model=Fields)
@permits.needs("read")
def query_fields(session: Reading, who: Who, project: ProjectSegment, body: RunSelection) -> Response:
    """The config keys, metrics and tags of the newest matching runs."""
    return json_reply(table.fields(session, who, project, body))
