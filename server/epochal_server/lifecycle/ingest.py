"""What live runs keep sending: points, console output and heartbeats. Each record is stored once, in the log's order.

Any number of requests share one transaction and its few raw statements. An unusual request adds steps of its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sqlalchemy import Text, case, cast, exists, insert, select, update
from sqlalchemy.exc import OperationalError, TimeoutError
from sqlalchemy.orm import Session

from epochal.protocol.batch import NO_STEP, Group
from epochal.protocol.orders import Asked
from epochal.protocol.runs import ENDED
from epochal.protocol.scalars import WriteConsole, WriteScalars, Written
from epochal_server.auth.access import Guarded, Principal, may_manage, require_access
from epochal_server.checkpoints import enforcement, scores
from epochal_server.db import Clock, Database, RawStatement
from epochal_server.errors import ApiError, Forbidden
from epochal_server.lifecycle import attempts, console, divergence_orders, expiry
from epochal_server.models import NEWEST_ATTEMPT, Allocation, Attempt, Checkpoint, Project, Run, Writer
from epochal_server.scalars import compactor, journal, places
from epochal_server.scalars.points import GUEST_POSITION, SIDE


class Write(NamedTuple):
    who: Principal
    run_id: str
    by: Written
    """Its `seq` is the last record's number. A `WriteConsole` brings its text along."""
    groups: Sequence[Group] = ()
    renews_after: float = 0
    """A lease that was renewed within this many seconds is left as it is."""
    revives: bool = False
    """Whether it brings back a run that was given up for its silence."""


class Outcome(NamedTuple):
    stored: int
    """How many points or characters were new."""
    stop: str | None
    """Why the attempt should stop, if it should."""
    asked: Asked | None = None


Result = Outcome | ApiError | None


class _Run(NamedTuple):
    id: str
    project: str
    owner: str
    is_job: bool
    pk: int
    series_bound: int
    backlog: int
    is_going: bool
    attempt: int
    watched: str | None


class _State(NamedTuple):
    attempt_is_going: bool
    lease_left: float | None
    position: int
    open_step: int | None
    last_seq: int | None
    meets_checkpoint: bool
    asked: str | None


@dataclass
class _Changes:
    """The rows for each of a transaction's statements."""

    rows: defaultdict[RawStatement, list[tuple[object, ...]]] = field(default_factory=lambda: defaultdict(list))
    arrivals: list[journal.Arrival] = field(default_factory=list)
    to_follow_up: list[tuple[journal.Arrival, scores.Side]] = field(default_factory=list)


def _locking(skip_locked: bool) -> RawStatement:
    is_going = (Run.status == "running") & Run.deleted.is_(None) & ~Run.cancel_requested
    project = select(Project.name).where(Project.pk == Run.project_pk).scalar_subquery()
    query = select(Run.id, project, Run.owner, Run.is_job, Run.pk, Run.series_bound, Run.backlog, is_going, Run.attempt)
    locked = query.add_columns(Run.watched).with_for_update(of=Run, key_share=True, skip_locked=skip_locked)
    return RawStatement(lambda given: locked.where(Run.id == given.id), id=str)


_LOCK, _LOCK_IF_FREE = _locking(skip_locked=False), _locking(skip_locked=True)
_SOME_NODE_HAS_ENDED = exists().where(
    Allocation.run_pk == Run.pk, Allocation.attempt == Run.attempt, Allocation.ended.is_not(None)
)
# A statement that has waited for a lock reads other tables as they were before, so this is a second one.
_STATE = RawStatement(
    lambda given: (
        select(
            *(Run.pk, (Attempt.state == "running") & Attempt.stop_order.is_(None) & ~_SOME_NODE_HAS_ENDED),
            select(Allocation.lease_expires - Clock())
            .where(Allocation.run_pk == Run.pk, Allocation.attempt == Run.attempt, Allocation.node == given.node)
            .scalar_subquery(),
            *(Attempt.position, Attempt.open_step),
            select(Writer.last_seq).where(Writer.run_pk == Run.pk, Writer.key == given.writer).scalar_subquery(),
            exists().where(Checkpoint.run_pk == Run.pk, Checkpoint.step.between(given.low, given.high)),
            cast(Attempt.asked, Text),
        )
        .outerjoin(Attempt, NEWEST_ATTEMPT)
        .where(Run.pk == given.run)
    ),
    run=int,
    node=int,
    writer=str,
    low=int,
    high=int,
)
_ADVANCE_ATTEMPT = RawStatement(
    lambda given: (
        update(Attempt)
        .where(Attempt.run_pk == given.run, Attempt.number == given.number)
        .values(
            position=Attempt.position + given.records,
            last_seen=case((Attempt.state == "running", Clock()), else_=Attempt.last_seen),
        )
    ),
    run=int,
    number=int,
    records=int,
)
_RENEW_LEASE = RawStatement(
    lambda given: (
        update(Allocation)
        .where(Allocation.run_pk == given.run, Allocation.attempt == given.number, Allocation.node == given.node)
        .where(Allocation.lease_expires.is_not(None))
        .values(lease_expires=Clock() + given.lease)
    ),
    run=int,
    number=int,
    node=int,
    lease=float,
)
_WRITER = {"run_pk": int, "key": str, "last_seq": int}
_ADD_WRITER = RawStatement(lambda given: insert(Writer).from_select(list(_WRITER), select(*given)), **_WRITER)
_ADVANCE_WRITER = RawStatement(
    lambda given: (
        update(Writer).where(Writer.run_pk == given.run_pk, Writer.key == given.key).values(last_seq=given.last_seq)
    ),
    **_WRITER,
)


def groups_of(request: WriteScalars, now: float) -> list[Group]:
    """A JSON request as one record. Series with the same steps and times share a group, which is cheaper to read."""
    layouts: dict[tuple[bytes, bytes], list[str]] = {}
    for name, series in request.series.items():
        if count := len(series.values):
            steps = np.full(count, NO_STEP) if series.steps is None else np.array(series.steps, np.int64)
            seconds = np.full(count, now) if series.times is None else np.array(series.times, np.float64)
            layouts.setdefault((steps.tobytes(), np.rint(seconds * 1e6).astype(np.int64).tobytes()), []).append(name)
    groups = []
    for layout, names in layouts.items():
        steps, times = (np.frombuffer(column, np.int64) for column in layout)
        values = np.array([request.series[name].values for name in names], np.float64).T
        groups.append(Group(tuple(names), np.full(len(steps), request.seq or 0), steps, times, values))
    return groups


def commit_together(db: Database, writes: Sequence[Write], lease: float) -> Sequence[Result]:
    """It waits for no run's lock. None is for a write that has to be tried again alone, with `store`."""
    try:
        with db.write() as session:
            return _store(session, writes, lease, _LOCK_IF_FREE)
    except (OperationalError, TimeoutError):
        raise
    except Exception:  # Alone, only the write that caused this will fail.
        return [None] * len(writes)


def store(session: Session, write: Write, lease: float) -> Outcome:
    session.flush()
    while (result := _store(session, [write], lease, _LOCK)[0]) is None:
        attempts.admit(session, write.who, write.run_id, write.by.attempt, lease)  # It says that there is no such run.
    if isinstance(result, ApiError):
        raise result
    return result


def _store(session: Session, writes: Sequence[Write], lease: float, lock: RawStatement) -> list[Result]:
    """A transaction takes one write for each run."""
    connection = session.connection()
    locked = {row[0]: _Run(*row) for row in lock.run(connection, list({(write.run_id,) for write in writes}))}
    taken = [(write, locked.pop(write.run_id, None)) for write in writes]
    asked = [
        (run.pk, write.by.node, _writer_key(write, run), *_step_range(write.groups)) for write, run in taken if run
    ]
    states = {pk: _State(*state) for pk, *state in _STATE.run(connection, asked)}

    changes, results = _Changes(), list[Result]()
    for write, run in taken:
        try:
            results.append(run and _take(session, write, run, states[run.pk], lease, changes))
        except ApiError as error:
            results.append(error)

    session.flush()
    for statement, rows in changes.rows.items():
        statement.run(connection, rows)
    journal.append(session, changes.arrivals)
    session.expire_all()  # It has not seen what the raw statements changed.
    for arrival, side in changes.to_follow_up:
        _follow_up(session, arrival, side)
    for arrival in changes.arrivals:
        if arrival.may_diverge and arrival.attempt != SIDE:
            divergence_orders.after_points(session, session.get_one(Run, arrival.run_pk))
    return results


def _take(session: Session, write: Write, run: _Run, state: _State, lease: float, changes: _Changes) -> Outcome:
    """Add a write to `changes`, or refuse it and add nothing."""
    who, by, groups, guarded = write.who, write.by, write.groups, Guarded(*run[:4])
    require_access(who, guarded, "write" if by.attempt else "annotate")
    is_leased = state.attempt_is_going and state.lease_left is not None
    holds_run = is_leased and by.attempt == run.attempt and who.attempt in (None, by.attempt)
    is_usual = run.is_going and (holds_run or not by.attempt)
    stop = None if is_usual else _admit(session, write, lease)
    is_guest = not may_manage(who, guarded)
    if is_guest and isinstance(by, WriteConsole):
        raise Forbidden(f"Run {run.id} belongs to {run.owner}. Only they or an admin may write to its console.")
    is_repeat = False
    if by.seq is not None and state.last_seq is not None:
        groups, is_repeat = _after(groups, state.last_seq), by.seq <= state.last_seq

    stored = records = 0
    if groups:
        first = state.position + 1 if by.attempt else GUEST_POSITION * is_guest
        arrival = journal.prepare(session, run, by.attempt or SIDE, first, groups)
        stored, records = arrival.points, arrival.records
        changes.arrivals.append(arrival)
        if not is_usual or state.meets_checkpoint or (by.attempt and state.open_step is not None):
            changes.to_follow_up.append((arrival, scores.Side(by.writer or "", is_guest)))
    elif isinstance(by, WriteConsole) and by.text and not is_repeat:
        stored = len(by.text)
        changes.rows[console.APPEND].append((run.pk, by.attempt, by.node, by.text.encode()))
    if by.seq is not None and not is_repeat:
        statement = _ADD_WRITER if state.last_seq is None else _ADVANCE_WRITER
        changes.rows[statement].append((run.pk, _writer_key(write, run), by.seq))
    if by.attempt and not 0 <= lease - (state.lease_left or 0) < write.renews_after:
        changes.rows[_ADVANCE_ATTEMPT].append((run.pk, by.attempt, records))
        changes.rows[_RENEW_LEASE].append((run.pk, by.attempt, by.node, float(lease)))
    return Outcome(stored, stop, Asked.model_validate_json(state.asked) if by.attempt and state.asked else None)


def _writer_key(write: Write, run: _Run) -> str:
    """A colleague has a stream of their own, or their numbers could pass the owner's records off as repeats."""
    stream = "console" if isinstance(write.by, WriteConsole) else "scalars"
    if not may_manage(write.who, Guarded(*run[:4])):
        stream = f"guest-{write.who.token_id}"
    return f"{stream} {write.by.writer or ''} {write.by.attempt or 0}"


def _step_range(groups: Sequence[Group]) -> tuple[int, int]:
    steps = [given for group in groups if len(given := group.steps[group.steps != NO_STEP])]
    return min((int(some.min()) for some in steps), default=1), max((int(some.max()) for some in steps), default=0)


def _after(groups: Sequence[Group], seen: int) -> list[Group]:
    fresh = [(group, group.records > seen) for group in groups]
    return [group if rows.all() else group.select(rows) for group, rows in fresh if rows.any()]


def _admit(session: Session, write: Write, lease: float) -> str | None:
    """For a run or an attempt that is not simply going: refuse the write, or revive them, or take it late."""
    run, attempt = attempts.admit(session, write.who, write.run_id, write.by.attempt, lease, write.by.node)
    if write.revives:
        expiry.revive_silent(session, run)
    return attempts.stop_reason(run, attempt) if attempt else None


def _follow_up(session: Session, arrival: journal.Arrival, side: scores.Side) -> None:
    """For points that may belong with a checkpoint or give it a metric, or whose run has ended."""
    run = session.get_one(Run, arrival.run_pk)
    attempt = None if arrival.attempt == SIDE else attempts.get(session, run, arrival.attempt)
    if attempt:
        places.follow(session, run, attempt, arrival.groups)
    if scores.take(session, run, attempt or side, arrival.groups):
        enforcement.enforce_routinely(session, run)
    if run.status in ENDED:
        compactor.fold(session, run)


def hand_over_writers(session: Session, source: Run, attempt: int, fork: Run) -> None:
    """Let the writers of an attempt go on as a fork's first, without repeating what its history has."""
    for writer in session.scalars(select(Writer).where(Writer.run_pk == source.pk)).all():
        stream, name, number = writer.key.split(" ")
        if int(number) == attempt:
            session.add(Writer(run_pk=fork.pk, key=f"{stream} {name} 1", last_seq=writer.last_seq))
