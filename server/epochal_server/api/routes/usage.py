from typing import Annotated

from fastapi import Path, Query

from epochal.protocol.base import Moment
from epochal.protocol.runs import RunEvent
from epochal.protocol.usage import Grouping, Timeline, Usage
from epochal_server.accounting import ledger, timelines
from epochal_server.api.routing import Reading, ReadRun, Who, api_router
from epochal_server.projects import events

router = api_router("usage")


@router.get("/runs/{run_id}/timeline")
def get_timeline(session: Reading, who: Who, run: ReadRun) -> Timeline:
    """Where the run's time went, and its events in words, each with what it cost."""
    return timelines.of_run(session, who, run)


@router.get("/runs/{run_id}/events/{event}")
def get_event(session: Reading, run: ReadRun, event: Annotated[int, Path(ge=1, lt=2**53)]) -> RunEvent:
    """One event of the timeline with all its fields, such as a stall's stacks."""
    return events.get(session, run, event)


@router.get("/usage")
def get_usage(
    session: Reading,
    who: Who,
    by: Grouping = "owner",
    since: Annotated[Moment | None, Query(description="By default, all time.")] = None,
    until: Annotated[Moment | None, Query(description="By default, now.")] = None,
) -> Usage:
    """GPU-hours and their parts within a period, in the projects that the token reaches."""
    return ledger.usage(session, who, by, since, until)
