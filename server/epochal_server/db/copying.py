"""Copies and compares the rows of two databases. Each of the `tables` comes after those that it refers to."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import Table, func, insert, inspect, select, text
from sqlalchemy.orm import Session

_ROWS_AT_ONCE = 200


def copy_all(reading: Session, writing: Session, tables: Sequence[Table]) -> None:
    with _references_checked_last(writing, tables):
        for table in tables:
            query = select(table).execution_options(yield_per=_ROWS_AT_ONCE)
            for rows in reading.execute(query).mappings().partitions():
                writing.execute(insert(table), [dict(row) for row in rows])
    advance_sequences(reading, writing, tables)


def advance_sequences(reading: Session, writing: Session, tables: Sequence[Table]) -> None:
    """No key that the source has given out is given out again, since rows may still refer to a purged run's."""
    dialect = writing.get_bind().dialect
    for table in tables:
        if (column := table.autoincrement_column) is None:
            continue
        last = max(reading.scalar(select(func.max(column))) or 0, _last_given(reading, table, column.name), 0)
        if dialect.name != "sqlite":
            sequence = func.pg_get_serial_sequence(dialect.identifier_preparer.format_table(table), column.name)
            writing.execute(select(func.setval(sequence, last + 1, False)))
        elif table.dialect_options["sqlite"]["autoincrement"]:
            own = {"name": table.name, "last": last}
            writing.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), own)
            writing.execute(text("INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :last)"), own)


def _last_given(session: Session, table: Table, column: str) -> int:
    dialect = session.get_bind().dialect
    if dialect.name != "sqlite":
        name = dialect.identifier_preparer.format_table(table)
        sequence = session.scalar(select(func.pg_get_serial_sequence(name, column)))
        return int(session.scalar(text(f"SELECT last_value FROM {sequence}"))) if sequence else 0
    if not table.dialect_options["sqlite"]["autoincrement"]:
        return 0
    return session.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name}) or 0


@contextmanager
def _references_checked_last(writing: Session, tables: Sequence[Table]) -> Iterator[None]:
    """A row can refer to a later row of its own table."""
    dialect = writing.get_bind().dialect
    if dialect.name == "sqlite":
        writing.execute(text("PRAGMA defer_foreign_keys = ON"))
        yield
        return
    quote, order = dialect.identifier_preparer.quote, [table.name for table in tables]
    inspector = inspect(writing.connection())
    forward = [
        f"ALTER TABLE {quote(name)} ALTER CONSTRAINT {quote(str(key['name']))}"
        for place, name in enumerate(order)
        for key in inspector.get_foreign_keys(name)
        if key["referred_table"] in order[place:] and not key.get("options", {}).get("deferrable")
    ]
    for alter in forward:
        writing.execute(text(f"{alter} DEFERRABLE INITIALLY DEFERRED"))
    yield
    writing.execute(text("SET CONSTRAINTS ALL IMMEDIATE"))
    for alter in forward:
        writing.execute(text(f"{alter} NOT DEFERRABLE"))


def fingerprint(session: Session, table: Table) -> tuple[int, int]:
    """How many rows, and a hash of their values that does not depend on their order."""
    count = total = 0
    for row in session.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE)):
        digest = hashlib.sha256()
        for value in row:
            data = value if isinstance(value, bytes) else ascii(value).encode()
            digest.update(f"{isinstance(value, bytes)} {len(data)} ".encode() + data)
        count, total = count + 1, total + int.from_bytes(digest.digest(), "big")
    return count, total
