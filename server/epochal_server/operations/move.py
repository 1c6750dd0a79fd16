"""Moves a SQLite installation to PostgreSQL and another store, and verifies the copy. The source is only read.

Blobs go first, and then all rows in one transaction. So after a crash the target's database is empty or whole, and its
store holds only blobs of the source, which the next try does not send again.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from sqlalchemy import inspect, literal, select
from sqlalchemy.orm import Session

from epochal_server.blobs.store import MOVED_KEY, Store, copy, is_intact
from epochal_server.db import POSTGRES_SCHEMES, Database, batches, copying, lock, open_database
from epochal_server.db.sqlite import keep_servers_off
from epochal_server.errors import StartupError
from epochal_server.models import DATA_TABLES, Blob, Garbage
from epochal_server.operations.backup import Progress
from epochal_server.operations.context import Context
from epochal_server.operations.installation import open_store
from epochal_server.operations.migrate import is_current, migrate

_PARALLEL = 4


@dataclass
class Moved:
    rows: int = 0
    blobs: int = 0
    size: int = 0
    copied: int = 0
    """Blobs that an earlier try had not brought over."""


def move(source: Context, to_db: str, to_store: str, progress: Progress) -> Moved:
    if source.db.file is None:
        raise StartupError("Only a SQLite database can be moved. `epochal backup` makes one from PostgreSQL.")
    if not to_db.startswith(POSTGRES_SCHEMES):
        raise StartupError("--to-db must start with postgresql://.")
    if not to_store:
        raise StartupError("--to-store is empty. Give it s3://BUCKET/PREFIX or a folder.")
    with ExitStack() as stack:
        stack.callback(os.close, keep_servers_off(source.db.file))
        reading = stack.enter_context(source.db.read())
        expected = {table.name: copying.fingerprint(reading, table) for table in DATA_TABLES}
        result = Moved(rows=sum(count for count, _ in expected.values()))

        target = open_database(to_db, lambda db: _check_database(db, expected), "--to-db")
        stack.callback(target.engine.dispose)
        store = open_store(source.settings.model_copy(update={"store": to_store}), write=True, flag="--to-store")
        _move_blobs(reading, source.store, store, result, progress)

        migrate(target)
        with target.write() as writing:
            lock(writing, "migrations")  # A server that starts on the target now waits for the rows.
            if _is_empty(writing):
                copying.copy_all(reading, writing, DATA_TABLES)
            if name := _differing_table(writing, expected):
                raise StartupError(f"The table {name} differs between the databases, so no row was moved.")
        with closing(store.receive(0)) as empty:
            store.put([(MOVED_KEY, empty)])
    return result


def _check_database(db: Database, expected: dict[str, tuple[int, int]]) -> None:
    with db.read() as session:
        if not inspect(session.connection()).get_table_names():
            return
        if is_current(db) and (_is_empty(session) or not _differing_table(session, expected)):
            return
    raise StartupError(
        "The database in --to-db is not empty. Make a new one, and start no server on it before the move."
    )


def _is_empty(session: Session) -> bool:
    return not any(session.scalar(select(literal(1)).select_from(table).limit(1)) for table in DATA_TABLES)


def _differing_table(session: Session, expected: dict[str, tuple[int, int]]) -> str | None:
    return next((t.name for t in DATA_TABLES if copying.fingerprint(session, t) != expected[t.name]), None)


def _move_blobs(reading: Session, source: Store, target: Store, result: Moved, progress: Progress) -> None:
    present = set(target.keys())
    # Keys end in a random suffix, so any that the source also has came from it.
    if present.difference(reading.scalars(select(Blob.key)), reading.scalars(select(Garbage.key)), source.keys()):
        raise StartupError(f"The store {target.address} is not empty. Empty it, or choose another with --to-store.")

    def bring_over(key: str, sha256: str, size: int) -> bool:
        if key in present and is_intact(target, key, sha256):
            return False
        if not copy(source, target, key, sha256, size):
            raise StartupError(
                f"Blob {key} is missing from the source or fails its checksum."
                " Run `epochal fsck`, which names what needs it and marks it missing, then move again."
            )
        if not is_intact(target, key, sha256):
            raise StartupError(f"The store {target.address} does not give back blob {key} as it was sent. Move again.")
        return True

    blobs = reading.execute(select(Blob.key, Blob.sha256, Blob.size).where(Blob.stored).order_by(Blob.pk)).all()
    if blobs and next(source.keys(), None) is None:
        raise StartupError(f"The store {source.address} has none of this database's blobs. Check --store.")
    total = sum(blob.size for blob in blobs)
    with ThreadPoolExecutor(_PARALLEL) as pool:
        for some in batches(blobs):
            for blob, copied in zip(some, pool.map(lambda blob: bring_over(*blob), some), strict=True):
                result.blobs += 1
                result.size += blob.size
                result.copied += copied
                progress(result.size, total)
