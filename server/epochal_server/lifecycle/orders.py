"""What a live attempt is told. It hears of it in the reply to its next heartbeat or write. The run must be locked."""

from sqlalchemy.orm import Session

from epochal.protocol.orders import Ask, StopCause
from epochal.protocol.runs import Outcome, RunEvent
from epochal_server.errors import Conflict
from epochal_server.lifecycle import attempts
from epochal_server.models import Run
from epochal_server.projects import events


def stop(session: Session, run: Run, cause: StopCause, error: str, outcome: Outcome = "interrupted") -> bool:
    """Have the running attempt stop, and end as given. False if there is none, or it has been told to stop already."""
    attempt = attempts.current(session, run)
    if attempt is None or attempt.state != "running" or attempt.stop_order or run.cancel_requested:
        return False
    attempt.stop_order = {"outcome": outcome, "cause": cause, "error": error}
    return True


def ask(session: Session, run: Run, what: Ask) -> int:
    """Returns the request's number."""
    attempt = attempts.current(session, run)
    if attempt is None or attempt.state != "running":
        message = f"Run {run.id} is {run.status}, and only a running run can be asked for that."
        raise Conflict(message, field="status", code="not_running")
    asked = attempt.asked or {}
    attempt.asked = asked | {what: asked.get(what, 0) + 1}
    return attempt.asked[what]


def ask_to_save(session: Session, run: Run, user: str) -> RunEvent:
    attempt = attempts.current(session, run)
    if attempt and attempt.state == "running" and not attempt.saves_on_request:
        raise Conflict(
            f"The script of run {run.id} has not read run.should_save, so it cannot be asked to save. It is still"
            " starting, or its loop needs `if run.should_save: run.save(...)`.",
            code="not_listening",
        )
    ask(session, run, "save")
    return events.reply(events.record(session, run, "save_requested", user=user))
