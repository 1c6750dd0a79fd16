from functools import partial
from typing import Annotated

from fastapi import Path, Query

from epochal.protocol import limits
from epochal.protocol.base import NodeRank, Page
from epochal.protocol.checkpoints import Rewind
from epochal.protocol.describing import DescribeRun, RaiseAlert
from epochal.protocol.nodes import Peers, ReportNode
from epochal.protocol.orders import ReportEvent
from epochal.protocol.packages import Packages, RecordPackages
from epochal.protocol.runs import Attempt, FinishAttempt, ReportAttempt, Run, RunEvent
from epochal.protocol.scalars import ConsoleText
from epochal.protocol.stacks import ReportStacks, RequestedStacks
from epochal_server import models
from epochal_server.api import clocks, permits
from epochal_server.api.params import AttemptSegment, IdempotencyKey, NumberCursor, Segment
from epochal_server.api.routing import Ctx, Hold, ManagedRun, Reading, ReadRun, Who, Writing, api_router
from epochal_server.lifecycle import (
    attempts,
    console,
    descriptions,
    forks,
    idempotency,
    nodes,
    orders,
    reported,
    rewinds,
    run_replies,
    runs,
    stacks,
)
from epochal_server.projects import events, lookup
from epochal_server.scheduling import packages

router = api_router("attempts")

_ATTEMPT = "/runs/{run_id}/attempts/{attempt}"
_Node = Annotated[NodeRank, Path()]


@router.get("/runs/{run_id}/attempts")
def list_attempts(session: Reading, run: ReadRun) -> Page[Attempt]:
    """Each start of the run, with how it ended, its host, command line, code version and packages."""
    return Page(items=run_replies.attempts_of(session, run))


@router.get("/runs/{run_id}/events")
def list_events(session: Reading, run: ReadRun, cursor: NumberCursor = None) -> Page[RunEvent]:
    """What has happened to the run, oldest first."""
    return events.page(session, run, cursor or 0)


@router.post(f"{_ATTEMPT}/events", status_code=204, tags=["internal"])
@permits.on_run("write")
def report_event(
    session: Writing, hold: Hold, attempt: AttemptSegment, body: ReportEvent, sent: clocks.Sent = None
) -> None:
    """Record what only the attempt's own processes can see. Repeating this changes nothing."""
    at = clocks.corrected(session, body.time, sent)
    reported.store(session, hold(session, attempt)[0], body, at)


@router.patch("/runs/{run_id}/description", status_code=204)
@permits.on_run("write")
def describe_run(ctx: Ctx, session: Writing, who: Who, run_id: Segment, body: DescribeRun) -> None:
    """Set or remove summary values, define series, or change labels, as the run's script does."""
    descriptions.describe(session, _speak_for(ctx, session, who, run_id, body.attempt), body)


@router.post("/runs/{run_id}/alerts", status_code=204)
@permits.on_run("write")
def raise_alert(
    ctx: Ctx, session: Writing, who: Who, run_id: Segment, body: RaiseAlert, sent: clocks.Sent = None
) -> None:
    """Add an `alert` event, which webhooks get as `run.alert`. Repeating this changes nothing."""
    at = clocks.corrected(session, body.time, sent) if body.time else None
    descriptions.alert(session, _speak_for(ctx, session, who, run_id, body.attempt), body, at)


def _speak_for(ctx: Ctx, session: Writing, who: Who, run_id: str, attempt: int | None) -> models.Run:
    if attempt is None:
        return lookup.lock(session, who, run_id, "write")
    return attempts.hold(session, who, run_id, attempt, ctx.settings.lease_seconds)[0]


@router.patch(_ATTEMPT, status_code=204)
@permits.on_run("write")
def report_attempt(session: Writing, hold: Hold, attempt: AttemptSegment, body: ReportAttempt) -> None:
    runs.report(session, *hold(session, attempt), body)


@router.put(f"{_ATTEMPT}/nodes/{{node}}", tags=["internal"])
@permits.on_run("write")
def report_node(
    ctx: Ctx, session: Writing, who: Who, run_id: Segment, attempt: AttemptSegment, node: _Node, body: ReportNode
) -> Peers:
    """Say where the other nodes reach this one, or how its processes have ended."""
    held = attempts.hold(session, who, run_id, attempt, ctx.settings.lease_seconds, node)
    nodes.report(session, *held, node, body)
    return nodes.peers(*held)


@router.get(f"{_ATTEMPT}/nodes/{{node}}", tags=["internal"])
def list_peers(session: Reading, who: Who, run_id: Segment, attempt: AttemptSegment, node: _Node) -> Peers:
    """For a node that waits for the others. Only those who run the attempt learn their addresses."""
    run = lookup.get(session, who, run_id, "write")
    found = attempts.get(session, run, attempt)
    attempts.allocation_of(run, found, node)
    return nodes.peers(run, found)


@router.post("/runs/{run_id}/stacks", status_code=202)
def ask_for_stacks(session: Writing, run: ManagedRun) -> RequestedStacks:
    """Ask a running run where its ranks are. Then read its stacks until no node is `missing`."""
    orders.ask(session, run, "stacks")
    return stacks.newest(session, run)


@router.get("/runs/{run_id}/stacks")
def read_stacks(session: Reading, run: ReadRun) -> RequestedStacks:
    """The answers to the last request for the stacks of the newest attempt."""
    return stacks.newest(session, run)


@router.put(f"{_ATTEMPT}/nodes/{{node}}/stacks", status_code=204, tags=["internal"])
@permits.on_run("write")
def report_stacks(session: Writing, hold: Hold, attempt: AttemptSegment, node: _Node, body: ReportStacks) -> None:
    stacks.store(*hold(session, attempt), node, body)


@router.put(f"{_ATTEMPT}/packages")
@permits.on_run("write")
def record_packages(session: Writing, hold: Hold, attempt: AttemptSegment, body: RecordPackages) -> Packages:
    """Record the versions that a job's declarations gave. The first record stands, and is the reply."""
    return packages.record(session, *hold(session, attempt), body)


@router.post(f"{_ATTEMPT}/rewind", status_code=204)
@permits.on_run("write")
def rewind_run(session: Writing, hold: Hold, attempt: AttemptSegment, body: Rewind, sent: clocks.Sent = None) -> None:
    """Say which checkpoint was restored. What was logged after it is superseded."""
    at = clocks.corrected(session, body.time, sent)
    rewinds.rewind(session, *hold(session, attempt), body, at)


@router.post(f"{_ATTEMPT}/finish")
@permits.on_run("write")
def finish_attempt(
    ctx: Ctx, session: Writing, who: Who, run_id: Segment, attempt: AttemptSegment, body: FinishAttempt | None = None
) -> Run:
    """End the attempt. Repeating this changes nothing."""
    run = nodes.finish(session, who, run_id, attempt, body or FinishAttempt(), ctx.settings.lease_seconds)
    return run_replies.one(session, run)


@router.post(f"{_ATTEMPT}/fork", status_code=201)
@permits.needs("log")
def fork_attempt(
    session: Writing,
    who: Who,
    run_id: Segment,
    attempt: AttemptSegment,
    body: Rewind | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """Make a run with the history as this attempt left it, to take the records that it could not send.

    If those include its rewind, pass that as the body.
    """
    act = partial(forks.from_attempt, session, who, run_id, attempt, body)
    fork, _ = idempotency.once(session, who, idempotency_key, f"fork {run_id} {attempt}", body, act)
    return run_replies.one(session, fork)


@router.get("/runs/{run_id}/console")
def read_console(
    session: Reading,
    run: ReadRun,
    cursor: NumberCursor = None,
    tail: Annotated[bool, Query(description="Give the last page instead of the first.")] = False,
    before: Annotated[int | None, Query(ge=1, lt=2**53, description="Only the pieces with a lower number.")] = None,
    node: Annotated[int | None, Query(ge=0, lt=limits.NODES, description="Only that node's. By default, all.")] = None,
) -> Page[ConsoleText]:
    """The output in pieces, oldest first. Join the text of each node's; a piece need not end a line."""
    return console.page(session, run, cursor or 0, before, tail, node)
