from typing import Annotated

from fastapi import Query

from epochal.protocol.base import Page, ProjectName
from epochal.protocol.sweeps import StartSweep, Sweep, SweepSummary
from epochal_server import audit
from epochal_server.api import permits
from epochal_server.api.params import IdempotencyKey, NumberCursor, Segment
from epochal_server.api.routing import Reading, Who, Writing, api_router
from epochal_server.scheduling.sweeps import sweep_replies, sweeps

router = api_router("sweeps")


@router.post("/sweeps", status_code=201)
@permits.needs("submit")
def start_sweep(session: Writing, who: Who, body: StartSweep, idempotency_key: IdempotencyKey = None) -> Sweep:
    """Start a sweep. The server submits its trials as jobs, a few at a time."""
    return sweep_replies.one(session, sweeps.start(session, who, body, idempotency_key))


@router.get("/sweeps")
def list_sweeps(
    session: Reading,
    who: Who,
    project: Annotated[ProjectName | None, Query()] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: NumberCursor = None,
) -> Page[SweepSummary]:
    """Sweeps, the newest first."""
    found = sweeps.page(session, who, project, cursor, limit + 1)
    next_cursor = str(found[limit - 1].pk) if len(found) > limit else None
    return Page(items=[sweep_replies.summary(session, sweep) for sweep in found[:limit]], next_cursor=next_cursor)


@router.get("/sweeps/{sweep_id}")
def get_sweep(session: Reading, who: Who, sweep_id: Segment) -> Sweep:
    """A sweep, with its trials and its best checkpoint."""
    return sweep_replies.one(session, sweeps.get(session, who, sweep_id))


@router.post("/sweeps/{sweep_id}/cancel")
def cancel_sweep(session: Writing, who: Who, sweep_id: Segment) -> Sweep:
    """Make no more trials, and cancel the live ones. It becomes `cancelled` once they have ended."""
    sweep = sweeps.cancel(session, who, sweep_id)
    audit.note(session, audit.Target("sweep", sweep.id, sweep.name), sweep.project)
    return sweep_replies.one(session, sweep)
