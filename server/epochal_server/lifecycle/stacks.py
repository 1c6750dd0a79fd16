"""The stacks that the nodes of a live attempt give when they are asked."""

from sqlalchemy.orm import Session

from epochal.protocol.stacks import NODE_BYTES, ReportStacks, RequestedStacks, fit, summarize
from epochal_server.lifecycle import attempts
from epochal_server.models import Attempt, Run


def store(run: Run, attempt: Attempt, node: int, report: ReportStacks) -> None:
    own = attempts.allocation_of(run, attempt, node)
    if own.stacks is None or own.stacks["request"] <= report.request:
        own.stacks = ReportStacks(request=report.request, stacks=fit(report.stacks, NODE_BYTES)).model_dump()


def newest(session: Session, run: Run) -> RequestedStacks:
    attempt = attempts.current(session, run)
    request = (attempt.asked or {}).get("stacks", 0) if attempt else 0
    stacks, missing = [], []
    for own in attempt.allocations if attempt and request else ():
        if own.stacks and own.stacks["request"] >= request:
            stacks += ReportStacks.model_validate(own.stacks).stacks
        elif own.ending is None:
            missing.append(own.node)
    return RequestedStacks(request=request, missing=missing, **vars(summarize(stacks)))
