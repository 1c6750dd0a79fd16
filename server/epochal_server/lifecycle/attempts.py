"""The life of an attempt, and the status that it gives its run. Nothing else changes either."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from epochal.protocol.nodes import PEER_STOPPED
from epochal.protocol.runs import ENDED, FinishAttempt, Status
from epochal_server.auth import tokens
from epochal_server.auth.access import Principal, require
from epochal_server.checkpoints import enforcement, saving, settling
from epochal_server.db import notify, now
from epochal_server.errors import Conflict, Forbidden
from epochal_server.lifecycle import blame, chains, overrides, predecessors, rollbacks
from epochal_server.lifecycle.status import ATTEMPT_TRANSITIONS, TRANSITIONS, status_after
from epochal_server.models import UNCLAIMED, Allocation, Attempt, AttemptState, Job, Run, Worker
from epochal_server.placement.queues import needs_of
from epochal_server.projects import events, lookup
from epochal_server.scalars import compactor
from epochal_server.search import results

LEASE_EXPIRED = "lease_expired"
SILENT = "silent"
"""The cause of an attempt without a lease that has logged nothing for long."""
_REVIEWED_AT_ONCE = 200
"""It bounds one transaction. A background task reviews the jobs that are left."""


def move(session: Session, run: Run, status: Status, at: float | None = None, by: Attempt | None = None) -> None:
    """`at` is when it happened, if that was before now. `by` is the attempt whose end brought it about."""
    if status == run.status != "queued":
        return
    had_finished = run.status == "finished"
    _set_status(session, run, status, at, {"cause": by and by.cause, "exit_code": by and by.exit_code})
    if status in ENDED or had_finished:
        review(session, *predecessors.lock_dependents(session, run, _REVIEWED_AT_ONCE))
    if status == "queued":
        review(session, run)


def review(session: Session, *locked: Run) -> None:
    """Offer each queued job, have it wait, or end it if it can never start, and then those that come after it."""
    due = list(locked)
    for run in due:
        if run.status != "queued" or not run.is_job:
            continue
        job = session.get_one(Job, run.pk)
        if refusal := chains.assess(session, run, job):
            retire(session, run)
            _set_status(session, run, refusal.status, None, {"cause": refusal.cause, "exit_code": None})
            job.refusal = {"cause": refusal.cause, "exit_code": None, "error": refusal.error}
            due += predecessors.lock_dependents(session, run, max(0, _REVIEWED_AT_ONCE - len(due)))
        else:
            _offer(session, run)


def _set_status(session: Session, run: Run, status: Status, at: float | None, why: dict[str, object]) -> None:
    if status != run.status and status not in TRANSITIONS[run.status]:
        raise Conflict(f"Run {run.id} is {run.status}, and cannot become {status}.", field="status")
    run.status = status
    run.ended = (now(session) if at is None else at) if status in ENDED else None
    if status == "queued":
        events.record(session, run, "queued", at, **why)
    elif status in ENDED:
        events.record(session, run, "ended", at, status=status, **why)
        if run.is_job:
            tokens.revoke_for_job(session, run)
    _offer(session, run)


def _offer(session: Session, run: Run) -> None:
    """Let workers claim a queued job, unless it waits for other runs, or a scheduler has or may have its attempt."""
    if run.is_job and (job := session.get(Job, run.pk)):
        if run.status not in ENDED:
            job.refusal = None
        if run.status != "queued":
            job.waits_for = job.freed = None
        attempt = current(session, run)
        is_held = attempt and attempt.state != "ended" and attempt.allocations[0].scheduler
        needs = repr(tuple(needs_of(job, str(run.project_pk), run.owner)))
        job.kind = needs if run.status == "queued" and not is_held and not job.waits_for else None
        job.promised = None
        notify(session)  # Even a job that ends may let another start.


def _change(session: Session, run: Run, attempt: Attempt, state: AttemptState, at: float | None = None) -> None:
    kind = ATTEMPT_TRANSITIONS[attempt.state, state]
    attempt.state = state
    if kind == "stopped":
        events.record(session, run, kind, at, outcome=attempt.outcome, cause=attempt.cause, exit_code=attempt.exit_code)
        _lease(attempt, None)
    elif kind:
        worker = session.get(Worker, attempt.allocations[0].worker_id) if attempt.is_on_worker else None
        events.record(session, run, kind, at, host=attempt.host, worker=worker and worker.name)
    _offer(session, run)


def _lease(attempt: Attempt, expires: float | None) -> None:
    for allocation in attempt.allocations:
        allocation.lease_expires = expires


def current(session: Session, run: Run) -> Attempt | None:
    return session.get(Attempt, (run.pk, run.attempt))


def start(
    session: Session, run: Run, lease: float | None, started: float | None = None, on: Sequence[Allocation] = ()
) -> Attempt:
    """Begin the next attempt, which fences all earlier ones. One without a lease needs no heartbeats."""
    if previous := retire(session, run):
        saving.hand_over(session, run, previous)
        previous.results = run.results
    run.attempt += 1
    run.cancel_requested = False
    moment = now(session)
    attempt = Attempt(
        run_pk=run.pk,
        number=run.attempt,
        leased=lease is not None,
        started=moment if started is None else started,
        last_seen=moment,
        allocations=[*on] or [Allocation()],
        code_id=session.get_one(Job, run.pk).code_id if on else None,
    )
    state: AttemptState = "pending" if on and on[0].scheduler else "running"
    session.add(attempt)
    _change(session, run, attempt, state, started)
    if state == "running":
        _lease(attempt, None if lease is None else moment + lease)
        move(session, run, "running")
    session.flush()
    return attempt


def retire(session: Session, run: Run) -> Attempt | None:
    """The run moves on without its newest attempt, which from now on cannot change its status."""
    attempt = current(session, run)
    if attempt and attempt.state != "ended":
        if attempt.state != "expired":
            attempt.ended, attempt.outcome, attempt.cause = attempt.last_seen, "interrupted", "replaced"
        _change(session, run, attempt, "ended")
    return attempt


def revive(session: Session, run: Run, attempt: Attempt, lease: float | None = None) -> None:
    """A pending or expired attempt has been heard from. Each of its nodes that may be alive gets a lease to show it."""
    for allocation in attempt.allocations:
        if allocation.ending is None or allocation.ending["cause"] == LEASE_EXPIRED:
            allocation.ending = allocation.ended = None
            allocation.lease_expires = None if lease is None else now(session) + lease
    if attempt.state == "pending":
        attempt.started = now(session)
    elif job := _job_of(session, run, attempt):
        job.interruptions = max(0, job.interruptions - 1)
    attempt.last_seen = now(session)
    attempt.ended = attempt.outcome = attempt.cause = attempt.error = None
    _change(session, run, attempt, "running")
    move(session, run, "running")


def admit(
    session: Session, who: Principal, run_id: str, number: int | None, lease: float, node: int | None = None
) -> tuple[Run, Attempt | None]:
    """Lock a run for a write by attempt `number`, or by a side writer."""
    if number is None:
        return lookup.lock(session, who, run_id, "annotate"), None
    return hold(session, who, run_id, number, lease, node)


def hold(
    session: Session,
    who: Principal,
    run_id: str,
    number: int,
    lease: float,
    node: int | None = None,
    host: str | None = None,
) -> tuple[Run, Attempt]:
    """Lock a run for a write by one of its attempts, renewing the lease and reviving it if it had expired.

    Of several nodes, only the one that is named has its lease renewed, unless it has reported its end or is lost.
    """
    run = lookup.lock(session, who, run_id, "write")
    attempt = _newest(session, who, run, number)
    own = allocation_of(run, attempt, node or 0)
    if host and attempt.state != "ended" and not own.host:
        own.host = host
    if attempt.state in ("pending", "expired"):
        revive(session, run, attempt, lease)
    if attempt.state == "running":
        attempt.last_seen, attempt.leased = now(session), True
        if len(attempt.allocations) == 1 or (node is not None and (own.lease_expires or own.scheduler)):
            own.lease_expires = now(session) + lease
    return run, attempt


def allocation_of(run: Run, attempt: Attempt, node: int) -> Allocation:
    if node < len(attempt.allocations):
        return attempt.allocations[node]
    message = f"Attempt {attempt.number} of run {run.id} has no node {node}. Use the number that claiming it gave."
    raise Conflict(message, field="node", code="unknown_node")


def _newest(session: Session, who: Principal, run: Run, number: int) -> Attempt:
    if who.attempt not in (None, number):
        raise Forbidden(f"This token belongs to attempt {who.attempt}, not {number}.", field="attempt")
    if number < run.attempt:
        message = f"Attempt {run.attempt} has taken over run {run.id}, so attempt {number} must stop."
        raise Conflict(message, field="attempt", code="fenced")
    return get(session, run, number)


def get(session: Session, run: Run, number: int) -> Attempt:
    if attempt := session.get(Attempt, (run.pk, number)):
        return attempt
    message = f"Run {run.id} has no attempt {number}. Use the number that starting it gave."
    raise Conflict(message, field="attempt", code="unknown_attempt")


def stop_reason(run: Run, attempt: Attempt) -> str | None:
    if run.cancel_requested:
        return "cancelled"
    if attempt.state == "ended":
        return "ended"
    has_lost_a_node = attempt.state == "running" and any(own.has_failed for own in attempt.allocations)
    if has_lost_a_node:
        return PEER_STOPPED
    return str(attempt.stop_order["cause"]) if attempt.stop_order else None


def open_to_finish(
    session: Session, who: Principal, run_id: str, number: int, lease: float
) -> tuple[Run, Attempt | None]:
    """Lock a run for a report of an attempt's end. There is no attempt if the report comes too late to count."""
    if who.run_id is not None:
        require(who, "work")
    run = lookup.lock(session, who, run_id, "write")
    attempt = get(session, run, number)
    if attempt.state == "ended" and (len(attempt.allocations) > 1 or attempt.cause not in (LEASE_EXPIRED, "replaced")):
        return run, None  # This is a repeat, even if a newer attempt has begun since.
    if _newest(session, who, run, number).state == "expired":
        revive(session, run, attempt, lease)
    if attempt.state == "ended":
        return run, None
    attempt.last_seen = now(session)
    return run, attempt


def end(session: Session, run: Run, attempt: Attempt, report: FinishAttempt, is_final: bool = False) -> None:
    """An attempt that has only fallen silent may yet be revived, unless this `is_final`."""
    diverged = rollbacks.conclude(session, run, attempt, report)
    report = diverged or _as_ordered(report, attempt)
    expired = report.cause == LEASE_EXPIRED
    attempt.ended = attempt.last_seen if expired else now(session)
    if attempt.state == "pending":
        attempt.started = attempt.ended  # Waiting in a scheduler is not running.
    stated = report.ended.timestamp() if report.ended else None
    if stated is not None:
        attempt.ended = stated
        if attempt.started > stated:  # It was started after the fact.
            attempt.started = stated - (report.duration or 0)
    attempt.outcome, attempt.cause = report.outcome, report.cause
    attempt.exit_code, attempt.error, attempt.reported_duration = report.exit_code, report.error, report.duration
    if run.cancel_requested and not expired:
        attempt.outcome = attempt.cause = "cancelled"

    if (job := _job_of(session, run, attempt)) and not diverged:
        job.failures += report.outcome == "failed"
        has_begun = all(allocation.claim_key != UNCLAIMED for allocation in attempt.allocations)
        has_yielded = report.cause == "preempted" and attempt.stop_order is not None
        job.interruptions += report.outcome == "interrupted" and has_begun and not has_yielded
    if job:
        blame.note_end(session, run, job, attempt)
    status = status_after(report.outcome, run.cancel_requested, job)
    if diverged:
        status = "failed" if diverged.outcome == "failed" else "queued"
    may_return = report.cause in (LEASE_EXPIRED, SILENT) and status in ("lost", "queued") and attempt.state == "running"
    _change(session, run, attempt, "expired" if may_return and not is_final else "ended", stated)
    if diverged and job and status == "queued":
        rollbacks.go_back(session, run, job)
    move(session, run, status, stated, attempt)
    if job and report.outcome == "interrupted" and run.status == "failed":
        attempt.error = f"The job was interrupted {job.interruptions} times in a row without saving a checkpoint."
    compactor.fold(session, run)
    results.refresh(session, run)
    if is_final or not expired:
        settling.end(session, run, attempt)
        enforcement.enforce(session, run)
    if report.outcome == "finished":
        overrides.warn_of_unused(session, run)


def _as_ordered(report: FinishAttempt, attempt: Attempt) -> FinishAttempt:
    """One that was done before it heard the order has finished."""
    order = attempt.stop_order
    if not order or report.outcome == "cancelled" or report.cause == LEASE_EXPIRED:
        return report
    return report if report.outcome == "finished" else report.model_copy(update=order)


def _job_of(session: Session, run: Run, attempt: Attempt) -> Job | None:
    return session.get(Job, run.pk) if attempt.is_on_worker else None
