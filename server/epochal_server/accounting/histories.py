"""Gathers what is known of runs' time, in the same few queries for any number of runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.usage import Part
from epochal_server.accounting.spans import History, Restore, Stall, Stint
from epochal_server.db import now
from epochal_server.models import SAVE_ORDER, Attempt, Checkpoint, Event, Run

_DELAY_SECONDS = 2
"""A client starts to measure an attempt a little before or after the server does."""
_OF_ATTEMPT = (
    *(Attempt.run_pk, Attempt.number, Attempt.state, Attempt.started, Attempt.ended, Attempt.last_seen),
    *(Attempt.reported_duration, Attempt.outcome, Attempt.cause, Attempt.rewinds, Attempt.restored_step),
)
_OF_CHECKPOINT = (
    *(Checkpoint.run_pk, Checkpoint.id, Checkpoint.attempt, Checkpoint.step, Checkpoint.state),
    *(Checkpoint.taken, Checkpoint.created, Checkpoint.diverged, Checkpoint.superseded),
)


class Told(NamedTuple):
    """An event."""

    run_pk: int
    pk: int
    attempt: int
    time: float
    kind: str
    details: dict[str, Any]


class Record(NamedTuple):
    history: History
    events: list[Told]


def gather(session: Session, pks: Sequence[int]) -> dict[int, Record]:
    moment = now(session)
    told = select(*(getattr(Event, name) for name in Told._fields)).where(Event.run_pk.in_(pks), Event.kind != "best")
    events = _by("run_pk", map(Told._make, session.execute(told.order_by(Event.pk))))
    started = select(*_OF_ATTEMPT).where(Attempt.run_pk.in_(pks)).order_by(Attempt.number)
    attempts = _by("run_pk", session.execute(started))
    checkpoints = _checkpoints(session, pks, attempts, events)
    records = {}
    for pk, created, ended, status in session.execute(
        select(Run.pk, Run.created, Run.ended, Run.status).where(Run.pk.in_(pks))
    ):
        of_attempt = _by("attempt", events[pk])
        stints: list[Stint] = []
        reports_progress = False
        for attempt in attempts[pk]:
            if attempt.state != "pending":
                stint = _stint(attempt, of_attempt[attempt.number], checkpoints[pk], moment)
                has_saved = any(checkpoint.attempt == attempt.number for checkpoint in checkpoints[pk])
                is_mute = reports_progress and stint.working is None and stint.outcome != "finished"
                stint.never_worked = attempt.cause == "setup" or (is_mute and not has_saved)
                reports_progress |= stint.working is not None
                stints.append(stint)
        live = [c for c in checkpoints[pk] if c.state == "kept" and not c.superseded]
        history = History(
            created=_ms(created),
            until=_ms(moment if ended is None else ended),
            stints=stints,
            waits=_waits(events[pk]),
            saved=next(((c.attempt, _taken(c)) for c in reversed(live) if not c.diverged), None),
            has_failed=status in ("failed", "lost"),
            has_diverged=bool(live and live[-1].diverged),
        )
        records[pk] = Record(history, events[pk])
    return records


def _checkpoints(
    session: Session, pks: Sequence[int], attempts: dict[int, list[Any]], events: dict[int, list[Told]]
) -> defaultdict[int, list[Any]]:
    """Those that were restored, and those that could be. A long run has pruned thousands of others."""
    steps = {event.details["step"] for own in events.values() for event in own if event.kind == "restored"}
    steps.update(a.restored_step for own in attempts.values() for a in own if a.restored_step is not None)
    matters = (Checkpoint.state == "kept") & Checkpoint.resting.is_(None) | Checkpoint.step.in_(steps)
    query = select(*_OF_CHECKPOINT).where(Checkpoint.run_pk.in_(pks), matters)
    return _by("run_pk", session.execute(query.order_by(*SAVE_ORDER)))


def _by(key: str, rows: Iterable[Any]) -> defaultdict[int, list[Any]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[getattr(row, key)].append(row)
    return grouped


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _taken(checkpoint: Any) -> int:
    return _ms(checkpoint.taken or checkpoint.created)


def _waits(events: Sequence[Told]) -> list[tuple[int, Part]]:
    parts: dict[str, Part] = {"queued": "queued", "assigned": "queued", "stopped": "queued", "ended": "idle"}
    is_queued = any(event.kind == "queued" for event in events)
    if not is_queued:  # Nothing but a person starts a script again.
        return [(0, "idle")]
    return [(_ms(event.time), parts[event.kind]) for event in events if event.kind in parts]


def _stint(attempt: Any, events: Sequence[Told], checkpoints: Sequence[Any], moment: float) -> Stint:
    start, end = attempt.started, moment if attempt.ended is None else attempt.ended
    if (duration := attempt.reported_duration) is not None and abs(end - start - duration) > _DELAY_SECONDS:
        # Its start and its end may each have been heard of late, and its client's clock may run ahead.
        end = min(end, start + duration, max(attempt.last_seen, start))
        start = end - duration
    stint = Stint(attempt.number, _ms(start), _ms(end), attempt.outcome)
    for event in events:
        time, details = _ms(event.time), event.details
        match event.kind:
            case "working" if stint.working is None:
                stint.working = time
            case "stalled" if "since" in details and not (stint.stalls and stint.stalls[-1].until is None):
                stint.stalls.append(Stall(time - _ms(number(details.get("seconds"))), None, event.pk))
            case "progressing" if stint.stalls:
                stint.stalls[-1] = stint.stalls[-1]._replace(until=time)
            case "restored":
                own = next((c for c in checkpoints if c.id == details["checkpoint"]), None)
                source, taken = (own.attempt, _taken(own)) if own else (0, 0)
                # A client that does not say when it restored may have told of it only after its end.
                stint.restores.append(
                    Restore(time if event.time <= (attempt.ended or moment) else None, source, taken, event.pk)
                )
            case "preempting" if attempt.cause == "preempted":
                stint.told_to_stop = time
            case "cancel_requested":
                stint.told_to_stop = stint.told_to_stop or time
            case "node_stopped" if details["outcome"] != "finished":
                stint.told_to_stop = stint.told_to_stop or time
            case "stopped" if attempt.ended is not None:
                stint.event = event.pk
                stint.given_up = time if attempt.cause == "lease_expired" else None
    # Neither finding nothing to restore nor a restore under release 0.1.0 has an event.
    if attempt.rewinds and not (stint.restores and stint.restores[0].source != attempt.number):
        source = attempt.rewinds[0][2]
        old = next((c for c in checkpoints if (c.attempt, c.step) == (source, attempt.restored_step)), None)
        if source != attempt.number:
            stint.restores.insert(0, Restore(None, source, _taken(old)) if old else Restore(None, 0))
    return stint


def number(value: object) -> float:
    """The details of an event that an attempt has reported may be anything."""
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1e9 else 0.0
