"""The nodes of an attempt: how they find each other, and how their ends make the attempt's.

A node first says how its processes ended, which stops the others, and gives up its lease once it has delivered all.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol.nodes import PEER_STOPPED, Peer, Peers, ReportNode, first_cause
from epochal.protocol.runs import FinishAttempt
from epochal_server.auth import tokens
from epochal_server.auth.access import Principal
from epochal_server.db import notify, now
from epochal_server.lifecycle import attempts
from epochal_server.lifecycle.attempts import LEASE_EXPIRED
from epochal_server.models import UNCLAIMED, Allocation, Attempt, Run, Worker
from epochal_server.projects import events

_PICK_UP_SECONDS = 15
"""A worker that has room is waiting for a job, so one that takes longer has gone, and must not hold the others."""
_LOST = FinishAttempt(outcome="interrupted", cause=LEASE_EXPIRED, error="Its heartbeats stopped.")
_NOT_PICKED_UP = FinishAttempt(outcome="interrupted", cause=LEASE_EXPIRED, error="Its worker did not pick it up.")
_NOT_NEEDED = FinishAttempt(outcome="interrupted", cause=PEER_STOPPED)


def await_pick_up(session: Session, attempt: Attempt, lease: float) -> None:
    for allocation in attempt.allocations:
        if allocation.claim_key == UNCLAIMED:
            allocation.lease_expires = now(session) + min(lease, _PICK_UP_SECONDS)


def pick_up(session: Session, allocation: Allocation, key: str, lease: float) -> None:
    allocation.claim_key, allocation.lease_expires = key, now(session) + lease


def peers(run: Run, attempt: Attempt) -> Peers:
    items = [
        own.as_reply(Peer, has_ended=own.ending is not None, holds_lease=own.lease_expires is not None)
        for own in attempt.allocations
    ]
    return Peers(items=items, stop=attempts.stop_reason(run, attempt))


def report(session: Session, run: Run, attempt: Attempt, node: int, request: ReportNode) -> None:
    own = attempts.allocation_of(run, attempt, node)
    if attempt.state != "running":
        return
    if request.contact:
        own.contact = request.contact.model_dump(mode="json")
    if request.ending and own.ending is None and len(attempt.allocations) > 1:
        _note_ending(session, run, attempt, own, request.ending)


def finish(session: Session, who: Principal, run_id: str, number: int, report: FinishAttempt, lease: float) -> Run:
    run, attempt = attempts.open_to_finish(session, who, run_id, number, lease)
    if attempt:
        own = None if report.node is None else attempts.allocation_of(run, attempt, report.node)
        end(session, run, attempt, own, report)
        if attempt.state in ("expired", "ended"):
            tokens.revoke_for_job(session, run)
    return run


def end(session: Session, run: Run, attempt: Attempt, own: Allocation | None, report: FinishAttempt) -> None:
    """End one node, or with none the whole attempt. A worker with a scheduler answers for all nodes."""
    if own is None or own.scheduler or len(attempt.allocations) == 1:
        attempts.end(session, run, attempt, report)
    elif own.lease_expires is not None:
        _note_ending(session, run, attempt, own, report)
        own.lease_expires = None
        notify(session)
        _end_with_the_last(session, run, attempt)


def expire(session: Session, run: Run, attempt: Attempt, moment: float) -> None:
    if len(attempt.allocations) == 1:
        attempts.end(session, run, attempt, _LOST)
        return
    for own in [own for own in attempt.allocations if own.lease_expires and own.lease_expires < moment]:
        own.lease_expires = None
        # One that had finished may still hold records, unless its scheduler's worker can deliver them.
        if not own.has_failed and not (own.ending and own.scheduler):
            _note_ending(session, run, attempt, own, _NOT_PICKED_UP if own.claim_key == UNCLAIMED else _LOST)
        if not own.scheduler:
            _take_offline(session, own)
    notify(session)
    _end_with_the_last(session, run, attempt)


def _take_offline(session: Session, own: Allocation) -> None:
    """Until its next heartbeat, so that the next attempt is not given to it. A locked worker is being heard from."""
    query = select(Worker).where(Worker.id == own.worker_id).with_for_update(key_share=True, skip_locked=True)
    if worker := session.scalar(query):
        worker.online_until = min(worker.online_until, now(session))


def _note_ending(session: Session, run: Run, attempt: Attempt, own: Allocation, ending: FinishAttempt) -> None:
    is_new = own.ending is None or (not own.has_failed and ending.outcome != "finished")
    own.ending = ending.model_dump(mode="json", exclude={"ended"}) | {"node": own.node}
    if is_new:
        own.ended = now(session)
        why = ending.model_dump(include={"outcome", "cause", "exit_code"})
        events.record(session, run, "node_stopped", node=own.node, host=own.host, **why)
    for other in attempt.allocations if own.has_failed else ():
        if other.claim_key == UNCLAIMED and other.ending is None:
            other.ending, other.ended = _NOT_NEEDED.model_dump(mode="json") | {"node": other.node}, now(session)
            other.lease_expires = None


def _end_with_the_last(session: Session, run: Run, attempt: Attempt) -> None:
    allocations = attempt.allocations
    if any(own.lease_expires for own in allocations):
        return
    if allocations[0].scheduler:  # Only its worker can say how it ended.
        attempts.end(session, run, attempt, _LOST)
        return
    endings = [FinishAttempt.model_validate(own.ending) for own in sorted(allocations, key=lambda own: own.ended or 0)]
    # If all have only fallen silent, it may be the server that was cut off, while they train on.
    may_go_on = all(ending.outcome == "finished" or ending.cause == LEASE_EXPIRED for ending in endings)
    may_go_on &= all(own.claim_key != UNCLAIMED for own in allocations)
    attempts.end(session, run, attempt, first_cause(endings, [own.host for own in allocations]), not may_go_on)
    if attempt.state == "ended":
        tokens.revoke_for_job(session, run)
