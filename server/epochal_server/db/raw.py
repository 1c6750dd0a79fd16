"""The hottest statements: compiled once, run once for many rows, and given straight to the database's driver.

SQLAlchemy's execution would take three times as long as they do. Without it no value is converted in either direction,
so these statements take and give only numbers, text and bytes, and a column's Python default does not apply.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, ReturnsRows, column, table
from sqlalchemy.exc import DBAPIError

from epochal_server.db import priority

_ARRAYS = {int: "%s::bigint[]", float: "%s::float8[]", str: "%s::text[]", bytes: "%b::bytea[]"}
_SQLITE_ROWS = 256


class RawStatement:
    """`build` makes the statement from the columns of a table, `given`, whose rows are those passed to `run`."""

    def __init__(self, build: Callable[[Any], ReturnsRows], **columns: type) -> None:
        self._statement, self._columns = build(table("given", *map(column, columns)).c), columns
        self._sql: dict[str, str] = {}

    def run(self, connection: Connection, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """The rows that it selects or returns, in no order."""
        priority.give_way()
        dialect, found = connection.dialect, list[Any]()
        if not (sql := self._sql.get(dialect.name)):
            compiled = self._statement.compile(dialect=dialect, compile_kwargs={"literal_binds": True})
            sql = self._sql[dialect.name] = compiled.string
        driver: Any = connection.connection.driver_connection
        is_sqlite = dialect.name == "sqlite"
        try:
            if rows and not is_sqlite and not driver.autocommit:
                _prefer_indexes(connection)
            for given, values in (_as_values if is_sqlite else _as_arrays)(self._columns.values(), rows):
                cursor = driver.execute(f"WITH given({','.join(self._columns)}) AS ({given}) {sql}", values)
                found += cursor.fetchall() if self._statement.exported_columns else []
        except dialect.loaded_dbapi.Error as error:
            connection.invalidate(error)
            raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from error
        return found


def _as_values(kinds: Collection[type], rows: Sequence[Sequence[Any]]) -> Iterator[tuple[str, list[Any]]]:
    for some in (rows[start : start + _SQLITE_ROWS] for start in range(0, len(rows), _SQLITE_ROWS)):
        marks = ",".join([f"({','.join('?' * len(kinds))})"] * len(some))
        yield f"VALUES {marks}", [value for row in some for value in row]


def _as_arrays(kinds: Collection[type], rows: Sequence[Sequence[Any]]) -> Iterator[tuple[str, list[Any]]]:
    if rows:
        marks = ",".join(_ARRAYS[kind] for kind in kinds)
        yield f"SELECT * FROM unnest({marks})", list(map(_array, kinds, zip(*rows, strict=True)))


def _array(kind: type, values: Sequence[Any]) -> Any:
    """Numbers are written out here, in a fraction of the time that the driver takes."""
    return f"{{{','.join(map(str, values))}}}".replace("None", "NULL") if kind in (int, float) else list(values)


def _prefer_indexes(connection: Connection) -> None:
    """For a few hundred keys PostgreSQL would read a whole table, whose size it underrates while a crowd fills it."""
    if connection.info.get("prefers indexes") is not (transaction := connection.get_transaction()):
        connection.info["prefers indexes"] = transaction
        driver: Any = connection.connection.driver_connection
        driver.execute(";".join(f"SET LOCAL enable_{plan} = off" for plan in ("seqscan", "hashjoin", "mergejoin")))
