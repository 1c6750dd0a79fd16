"""The engine, transactions, and every difference between SQLite and PostgreSQL."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json
from sqlalchemy import Engine, Executable, create_engine, event, func, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from epochal_server.db import sqlite
from epochal_server.db.functions import Clock
from epochal_server.db.keyring import Keyring
from epochal_server.db.raw import RawStatement
from epochal_server.db.sealed import keyrings
from epochal_server.errors import StartupError

T = TypeVar("T")

POSTGRES_SCHEMES = ("postgres://", "postgresql://", "postgresql+psycopg://")
_DAMAGED = (
    "The database's file is damaged. Stop the server, keep a copy of its data, and serve a copy of the last backup."
    " With no backup, `sqlite3 epochal.db .recover | sqlite3 recovered.db` saves what SQLite can still read."
)

_QUIET_WRITES = 3
_NOW = select(Clock())


class Database:
    def __init__(self, url: str, alone: bool = False) -> None:
        """With `alone`, SQLite shuts other processes out, and so needs no room on the disk to be read."""
        parsed = make_url(url)
        if parsed.drivername in ("postgres", "postgresql"):
            parsed = parsed.set(drivername="postgresql+psycopg")
        self.file = Path(parsed.database or "").resolve() if parsed.get_backend_name() == "sqlite" else None
        """None for PostgreSQL."""
        self.engine = create_engine(
            parsed,
            # A connection to PostgreSQL is costly to make, and one to SQLite to keep, for its cache.
            pool_size=6 if self.file else 16,
            max_overflow=10 if self.file else 0,
            pool_use_lifo=True,
            hide_parameters=True,
            json_deserializer=from_json,
            json_serializer=partial(json.dumps, allow_nan=False, separators=(",", ":")),
        )
        self.keyring = Keyring()
        self.has_one_writer = self.file is not None
        self.listener: Callable[[], None] = lambda: None
        self._writes = 0
        self._write_lock: AbstractContextManager[object] = nullcontext()
        if self.file:
            if alone:
                event.listen(self.engine, "do_connect", sqlite.connect_alone)
            event.listen(self.engine, "connect", sqlite.configure)
            event.listen(self.engine, "begin", sqlite.begin)
            self._reader = self._autocommit = self.engine
            self._writer: Engine = self.engine.execution_options(begin="BEGIN IMMEDIATE")
            # SQLite has one writer at a time. Queueing here is fairer and quicker than its polling for the lock.
            self._write_lock = threading.Lock()
        else:
            from epochal_server.db import postgres

            event.listen(self.engine, "do_connect", postgres.connect)
            event.listen(self.engine, "checkin", postgres.note_use)
            event.listen(self.engine, "checkout", postgres.check_if_idle)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            event.listen(self._reader, "begin", postgres.begin_reading)
            self._writer = self.engine
            self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    @property
    def keyring(self) -> Keyring:
        return keyrings[self.engine.dialect]

    @keyring.setter
    def keyring(self, keyring: Keyring) -> None:
        keyrings[self.engine.dialect] = keyring

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with Session(self._reader, autoflush=False) as session:
            yield session

    def fetch(self, query: RawStatement, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """One query outside any transaction."""
        with self._autocommit.connect() as connection:
            return query.run(connection, rows)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, durable when the block ends, or rolled back if it raises."""
        with self._write_lock, Session(self._writer, expire_on_commit=False) as session:
            yield session
            session.commit()
            self._writes += 1
        if "notify" in session.info:
            self.listener()

    @contextmanager
    def change_schema(self) -> Iterator[Session]:
        """Like `write`, without SQLite's foreign keys: rebuilding a table there would delete all that refers to it."""
        with self._write_lock, self._writer.connect() as connection:
            if self.file:
                driver: Any = connection.connection.driver_connection
                driver.execute("PRAGMA foreign_keys = OFF")  # It has no effect inside a transaction.
            connection.detach()
            with Session(connection) as session, session.begin():
                yield session
                if self.file and (orphan := connection.exec_driver_sql("PRAGMA foreign_key_check").first()):
                    raise StartupError(
                        f"Upgrading the database would leave rows of {orphan[0]} without their {orphan[2]}, so nothing"
                        " was changed. Go on with the earlier release, and report this."
                    )

    def release_free_pages(self) -> None:
        """Once writing has paused, give back the room that the journal, purged runs and the WAL took. SQLite only."""
        writes, self._writes = self._writes, 0
        if self.file and writes <= _QUIET_WRITES:
            sqlite.release_free_pages(self.engine, self._write_lock)

    def erase_old_rows(self) -> bool:
        """Leave no trace of old rows in SQLite's files. False for lack of room, or with a reader in the way."""
        with self._write_lock:
            return not self.file or sqlite.rewrite(self.engine, self.file)

    @property
    def is_missing(self) -> bool:
        """Asked before connecting, since SQLite would make a file, and discard the write-ahead log of an empty one."""
        return self.file is not None and not (self.file.is_file() and self.file.stat().st_size)

    def prepare_to_serve(self) -> None:
        if self.file:
            sqlite.prepare_to_serve(self.engine, self.file)

    def check_integrity(self) -> None:
        with self.read() as session:
            verdicts = session.scalars(text("PRAGMA integrity_check")).all() if self.file else ()
        if faults := [" ".join(line.split()) for line in verdicts if line != "ok"]:
            raise StartupError(f"{_DAMAGED} SQLite says: {faults[0][:200]}")


def open_database(url: str, prepare: Callable[[Database], None], flag: str = "--db", alone: bool = False) -> Database:
    """Open a database and `prepare` it, or explain in one line why that fails."""
    if not url.startswith(("sqlite:///", *POSTGRES_SCHEMES)):
        raise StartupError(f"{flag} must start with sqlite:/// or postgresql://.")
    if url.startswith("sqlite"):
        sqlite.check_version(flag)
    # The rest of such a password would be taken for the host, and shown in the driver's error.
    if url.startswith(POSTGRES_SCHEMES) and url.count("@") > 1:
        raise StartupError(f"{flag} has more than one @. In a password, write it as %40, or use PGPASSWORD.")
    try:
        db = Database(url, alone)
        try:
            prepare(db)
        except BaseException:
            db.engine.dispose()
            raise
    except ModuleNotFoundError:
        raise StartupError('PostgreSQL needs the postgres extra. In the checkout: pip install ".[postgres]"') from None
    except (ArgumentError, ValueError):
        raise StartupError(f"{flag} is not a valid database address.") from None
    except (DBAPIError, OSError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).partition("\n")[0].split())
        flags = f"{flag} and --data" if url.startswith("sqlite") else flag
        raise StartupError(f"Cannot open the database: {cause}. {damage(error) or f'Check {flags}.'}") from None
    return db


def _driver_says(error: BaseException, pattern: str) -> bool:
    return isinstance(error, DBAPIError) and bool(re.search(pattern, str(error.orig)))


def is_disk_full(error: BaseException) -> bool:
    """To SQLite, a file that cannot grow by other means than a write is an I/O error."""
    return _driver_says(error, "disk is full|disk I/O error|No space left")


@contextmanager
def unless_disk_is_full() -> Iterator[None]:
    """For a write that a backup or a check can do without."""
    try:
        yield
    except DBAPIError as error:
        if not is_disk_full(error):
            raise


def damage(error: BaseException) -> str | None:
    """What to tell the admin, if the error means that the database's file is damaged."""
    return _DAMAGED if _driver_says(error, "image is malformed|not a database|invalid page") else None


def now(session: Session) -> float:
    """The database's clock, read once a transaction."""
    if "now" not in session.info:
        session.info["now"] = session.connection().execute(_NOW).scalar_one()
    moment: float = session.info["now"]
    return moment


def notify(session: Session) -> None:
    """Have the database's `listener` in this process called once the transaction has committed."""
    session.info["notify"] = True


def is_writing(session: Session) -> bool:
    return session.autoflush


def lock(session: Session, name: str) -> None:
    """Wait for other transactions that locked `name`. For things that have no row to lock yet."""
    if session.get_bind().dialect.name == "postgresql":
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big", signed=True)
        session.execute(select(func.pg_advisory_xact_lock(key)))


def raw_rows(session: Session, query: Executable, **parameters: object) -> list[Any]:
    """The driver's own tuples, for hot queries of many rows. Only numbers, text and bytes come back converted."""
    with session.connection().execute(query, parameters) as result:
        return list(result.cursor.fetchall())


def batches(items: Sequence[T], size: int = 2000) -> Iterator[Sequence[T]]:
    """Slices that fit in one statement's bound parameters."""
    for start in range(0, len(items), size):
        yield items[start : start + size]
