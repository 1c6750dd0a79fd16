"""Usage. An ended run's spans are booked as charges, which outlast it. Those of other runs are cut when asked for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import case, delete, func, insert, select, update
from sqlalchemy.orm import Session

from epochal.protocol.usage import HELD, Grouping, Usage, UsageRow
from epochal_server.accounting import histories, spans
from epochal_server.auth.access import Principal, require
from epochal_server.db import Database, batches, now
from epochal_server.errors import Invalid
from epochal_server.models import PURGED_PREFIX, Allocation, Charge, Project, Run, Worker

_AT_ONCE = 200
"""It bounds one transaction, and one query."""


def _charges(session: Session, pks: Sequence[int]) -> Iterator[dict[str, Any]]:
    places = defaultdict(list)
    # A scheduler keeps all nodes until the last has ended.
    freed = case((Allocation.scheduler.is_(None), Allocation.ended))
    query = select(
        Allocation.run_pk, Allocation.attempt, freed, Run.project_pk, Run.owner, Worker.name, Allocation.gpus
    )
    query = query.join(Run, Run.pk == Allocation.run_pk).outerjoin(Worker, Worker.id == Allocation.worker_id)
    for pk, attempt, left, *place in session.execute(query.where(Allocation.run_pk.in_(pks))):
        node = dict(zip(("project_pk", "owner", "worker", "gpus"), place, strict=True), run_pk=pk)
        places[pk, attempt].append((node, left))
    for pk, (history, _) in histories.gather(session, pks).items():
        for start, end, part, attempt, _ in spans.cut(history):
            nodes = places[pk, attempt] if part in HELD else []
            for node, left in nodes:
                since, until = start / 1000, end / 1000
                held = until if left is None else min(max(left, since), until)
                charge = node | {"part": part, "share": 1 / len(nodes)}
                if since < held:
                    yield charge | {"since": since, "until": held}
                if held < until:
                    yield charge | {"since": held, "until": until, "gpus": 0.0}


def book(session: Session, pks: Sequence[int]) -> None:
    """The runs must be locked. A run's next event, checkpoint or restore voids what is booked."""
    session.execute(delete(Charge).where(Charge.run_pk.in_(pks)))
    if charges := list(_charges(session, pks)):
        session.connection().execute(insert(Charge), charges)
    session.execute(update(Run).where(Run.pk.in_(pks)).values(booked=True))


def book_ended(db: Database) -> None:
    due = select(Run.pk).where(Run.booked.is_(False), Run.ended.is_not(None)).limit(_AT_ONCE)
    with db.read() as session:
        if session.scalar(due) is None:
            return
    with db.write() as session:
        book(session, session.scalars(due.with_for_update(key_share=True, skip_locked=True)).all())


def usage(session: Session, who: Principal, by: Grouping, since: datetime | None, until: datetime | None) -> Usage:
    require(who, "read")
    low, high = since.timestamp() if since else 0.0, until.timestamp() if until else now(session)
    if low > high:
        raise Invalid("since", "it is after the end of the period.")
    every = session.execute(select(Project.pk, Project.name))
    projects = {pk: name for pk, name in every if who.sees(name) and not name.startswith(PURGED_PREFIX)}
    key = "project_pk" if by == "project" else by
    gpu_seconds, seconds = (
        defaultdict[str | None, Counter[str]](Counter),
        defaultdict[str | None, Counter[str]](Counter),
    )

    def add(group: Any, part: str, on_gpus: Any, running: Any) -> None:
        name = projects.get(group) if by == "project" else group
        gpu_seconds[name][part] += on_gpus
        seconds[name][part] += running

    length = case((Charge.until > high, high), else_=Charge.until) - case((Charge.since < low, low), else_=Charge.since)
    booked = select(getattr(Charge, key), Charge.part, func.sum(length * Charge.gpus), func.sum(length * Charge.share))
    unbooked = select(Run.pk).where(Run.booked.is_(False), Run.attempt > 0)
    is_void = func.coalesce(Charge.run_pk, 0).in_(unbooked)
    if who.projects is not None:
        booked, unbooked = booked.where(Charge.project_pk.in_(projects)), unbooked.where(Run.project_pk.in_(projects))
    booked = booked.where(Charge.until > low, Charge.since < high, ~is_void)
    for row in session.execute(booked.group_by(getattr(Charge, key), Charge.part)):
        add(*row)
    for pks in batches(session.scalars(unbooked).all(), _AT_ONCE):
        for charge in _charges(session, pks):
            if (overlap := min(charge["until"], high) - max(charge["since"], low)) > 0:
                add(charge[key], charge["part"], overlap * charge["gpus"], overlap * charge["share"])

    items = [_row(name, gpu_seconds[name], seconds[name]) for name in seconds]
    items.sort(key=lambda row: (-row.gpu_hours, -row.hours, row.name or ""))
    total = _row(None, sum(gpu_seconds.values(), Counter()), sum(seconds.values(), Counter()))
    return Usage.model_validate({"since": since, "until": high, "by": by, "items": items, "total": total})


def _row(name: str | None, gpu_seconds: Counter[str], seconds: Counter[str]) -> UsageRow:
    gpu_parts, parts = ({str(part): sums[part] / 3600 for part in HELD} for sums in (gpu_seconds, seconds))
    gpu_hours, hours = sum(gpu_parts.values()), sum(parts.values())
    goodput = gpu_parts["kept"] / gpu_hours if gpu_hours else parts["kept"] / hours if hours else None
    return UsageRow(name=name, gpu_hours=gpu_hours, gpu_parts=gpu_parts, hours=hours, parts=parts, goodput=goodput)
