"""Storing and paging what a run prints."""

from sqlalchemy import exists, func, insert, select
from sqlalchemy.orm import Session

from epochal.protocol import scalars as wire
from epochal.protocol.base import Page
from epochal_server.db import Clock, RawStatement
from epochal_server.errors import Invalid
from epochal_server.models import Allocation, ConsoleText, Job, Run

_PAGE_ROWS = 2000
_PAGE_BYTES = 1024 * 1024
_NEXT = select(func.coalesce(func.max(ConsoleText.number), 0) + 1)
APPEND = RawStatement(
    lambda given: insert(ConsoleText).from_select(
        [*given.keys(), "time", "number"],
        select(*given, Clock(), _NEXT.where(ConsoleText.run_pk == given.run_pk).scalar_subquery()),
    ),
    run_pk=int,
    attempt=int,
    node=int,
    text=bytes,
)


def page(
    session: Session, run: Run, after: int, before: int | None, tail: bool, node: int | None
) -> Page[wire.ConsoleText]:
    wanted = [ConsoleText.run_pk == run.pk, ConsoleText.number > after]
    if node is not None:
        _check_node(session, run, node)
        wanted.append(ConsoleText.node == node)
    if before is not None:
        wanted.append(ConsoleText.number < before)
    order = ConsoleText.number.desc() if tail else ConsoleText.number.asc()
    sizes = select(ConsoleText.number, func.length(ConsoleText.text)).where(*wanted).order_by(order)
    numbers: list[int] = []
    total, more = 0, False
    for number, size in session.execute(sizes.limit(_PAGE_ROWS + 1)):
        if more := len(numbers) == _PAGE_ROWS or total >= _PAGE_BYTES:
            break
        numbers.append(number)
        total += size
    if not numbers:
        return Page(items=[])
    query = select(ConsoleText).where(*wanted, ConsoleText.number.between(min(numbers), max(numbers)))
    rows = session.scalars(query.order_by(ConsoleText.number))
    items = [row.as_reply(wire.ConsoleText) for row in rows]
    # A page that is cut short ends between lines, if any of its pieces does.
    if more and (ends := [index + 1 for index, item in enumerate(items[:-1]) if item.text.endswith("\n")]):
        if tail:
            items = items[ends[0] :]
        elif not items[-1].text.endswith("\n"):
            items = items[: ends[-1]]
    return Page(items=items, next_cursor=str(items[-1].number) if more and not tail else None)


def _check_node(session: Session, run: Run, node: int) -> None:
    will_have = exists().where(Job.run_pk == run.pk, Job.nodes > node)
    has_had = exists().where(Allocation.run_pk == run.pk, Allocation.node == node)
    if node and not session.scalar(select(will_have | has_had)):
        raise Invalid("node", f"run {run.id} has no node {node}. Nodes count from 0.")
