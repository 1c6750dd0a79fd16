"""The events that an attempt reports itself."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.orders import ReportEvent
from epochal.protocol.stacks import Stall, summarize
from epochal_server.models import Event, Run
from epochal_server.projects import events


def store(session: Session, run: Run, report: ReportEvent, at: float) -> None:
    same = select(Event).where(Event.run_pk == run.pk, Event.attempt == run.attempt, Event.key == report.key)
    event = session.scalar(same)
    if event is None:
        event = events.record(session, run, report.kind, at)
        event.key, event.details = report.key, report.details
    elif event.kind == report.kind == "stalled":
        event.details = _with_another_node(Stall.model_validate(event.details), Stall.model_validate(report.details))


def _with_another_node(stall: Stall, theirs: Stall) -> dict[str, Any]:
    known = {own.node for own in stall.stacks}
    stacks = [*stall.stacks, *(own for own in theirs.stacks if own.node not in known)]
    return stall.model_copy(update=vars(summarize(stacks))).model_dump(mode="json")
