"""The events that an attempt reports itself."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.orders import ReportEvent
from epochal_server.models import Event, Run
from epochal_server.projects import events


def store(session: Session, run: Run, report: ReportEvent, at: float) -> None:
    same = select(Event).where(Event.run_pk == run.pk, Event.attempt == run.attempt, Event.key == report.key)
    if session.scalar(same) is None:
        event = events.record(session, run, report.kind, at)
        event.key, event.details = report.key, report.details
