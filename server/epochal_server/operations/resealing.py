"""Finds every secret in the sealed columns, and seals it with the database's key."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Column, Table, Text, cast, or_, select, tuple_, update
from sqlalchemy.orm import Session

from epochal_server.db import Database, batches
from epochal_server.db.keyring import PREFIX
from epochal_server.db.sealed import Sealed, Secret, secrets_in
from epochal_server.errors import KeyMissing
from epochal_server.models import DATA_TABLES, Sealing
from epochal_server.models.sealing import sealer

_ROWS_AT_ONCE = 100
_COLUMNS: dict[Table, list[tuple[Column[Any], Sealed]]] = {
    table: columns
    for table in DATA_TABLES
    if (columns := [(column, column.type) for column in table.columns if isinstance(column.type, Sealed)])
}


@dataclass
class Census:
    sealed: Counter[str] = field(default_factory=Counter)
    """How many secrets each key seals."""
    unreadable: Counter[str] = field(default_factory=Counter)
    plain: int = 0


def _rows(session: Session, table: Table, thorough: bool) -> Iterator[tuple[tuple[Any, ...], list[Secret], int]]:
    """Each row's key, what it has sealed, and if `thorough` how many secrets it has as plain text."""
    columns, width = _COLUMNS[table], len(table.primary_key)
    query = select(*table.primary_key, *(column for column, _ in columns))
    if not thorough:
        query = query.where(or_(*(cast(column, Text).contains(PREFIX) for column, _ in columns)))
    for row in session.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)):
        values = tuple(row[width:])
        sealed = wanted = list(secrets_in(values))
        if thorough:
            marked = [kind.seal(v, lambda _: Secret()) for (_, kind), v in zip(columns, values, strict=True)]
            wanted = list(secrets_in(marked))
        yield tuple(row[:width]), sealed, len(wanted) - len(sealed)


def census(session: Session, thorough: bool = False) -> Census:
    found = Census()
    for table in _COLUMNS:
        for _, sealed, plain in _rows(session, table, thorough):
            found.sealed.update(secret.key_id for secret in sealed)
            found.unreadable.update(secret.key_id for secret in sealed if not secret.is_readable)
            found.plain += plain
    return found


def reseal(db: Database) -> None:
    """In short transactions that wait for no row, so servers go on meanwhile, and it can be cut off at any point."""
    for table in _COLUMNS:
        while due := _due(db, table):
            if sum(_reseal_rows(db, table, list(some)) for some in batches(due, _ROWS_AT_ONCE)) < len(due):
                time.sleep(0.1)


def _due(db: Database, table: Table) -> list[tuple[Any, ...]]:
    with db.read() as session:
        if (key_id := session.scalar(select(Sealing.key_id))) not in db.keyring.keys:
            raise KeyMissing("Not all secrets have been sealed anew", key_id)
        return [
            key
            for key, sealed, plain in _rows(session, table, thorough=True)
            if plain or any(secret.is_readable and secret.key_id != key_id for secret in sealed)
        ]


def _reseal_rows(db: Database, table: Table, keys: list[tuple[Any, ...]]) -> int:
    columns = _COLUMNS[table]
    query = select(*table.primary_key, *(column for column, _ in columns)).where(tuple_(*table.primary_key).in_(keys))
    with db.write() as session:
        seal = sealer(session.connection())
        rows = session.execute(query.with_for_update(key_share=True, skip_locked=True)).mappings().all()
        for row in rows:
            values = {column.name: kind.seal(row[column], seal) for column, kind in columns}
            session.execute(update(table).where(*(key == row[key] for key in table.primary_key)).values(values))
    return len(rows)
