"""SQLite's connections and its file."""

import fcntl
import os
import re
import shutil
import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import OperationalError
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from epochal_server.errors import StartupError

_BUSY_MILLISECONDS = 30_000
_VACUUM_PAGES = 1024
_IDLE_WAL_BYTES = 128 * 1024
_NETWORK_FILE_SYSTEMS = re.compile(r"(fuse\.)?(nfs4?|cifs|smb3|smbfs|afs|lustre|gpfs|beegfs|ceph|glusterfs|sshfs|s3fs)")


def connect_alone(_dialect: object, _record: object, args: list[Any], options: dict[str, Any]) -> sqlite3.Connection:
    connection: sqlite3.Connection = sqlite3.connect(f"{Path(args[0]).as_uri()}?vfs=unix-excl", **options, uri=True)
    return connection


def configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    connection.create_function("unicode_lower", 1, lambda text: text and text.lower(), deterministic=True)
    connection.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
    if connection.execute("PRAGMA page_count").fetchone()[0] == 0:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "journal_size_limit = 4194304"):
        connection.execute(f"PRAGMA {pragma}")


def begin(connection: Connection) -> None:
    how = connection.get_execution_options().get("begin", "BEGIN")
    driver: Any = connection.connection.driver_connection
    # A plain BEGIN cannot fail. The other can, and SQLAlchemy then has to see it.
    (driver.execute if how == "BEGIN" else connection.exec_driver_sql)(how)


def check_version(flag: str) -> None:
    if sqlite3.sqlite_version_info < (3, 35):
        raise StartupError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the server needs 3.35 or later. Use a Python from"
            f" conda-forge or uv, which bring their own, or PostgreSQL with {flag}."
        )


def prepare_to_serve(engine: Engine, file: Path) -> None:
    _check_local(file)
    _lock_folder(file, fcntl.LOCK_SH, "`epochal move` is reading {}. Wait for it to end.")  # Until the process ends.
    if not file.exists():
        os.close(os.open(file, os.O_CREAT, 0o600))
    # When two servers turn a new file to WAL mode at once, SQLite refuses one instead of making it wait.
    is_locked = retry_if_exception(lambda error: isinstance(error, OperationalError) and "is locked" in str(error.orig))
    Retrying(retry=is_locked, stop=stop_after_delay(5), wait=wait_fixed(0.05), reraise=True)(engine.connect).close()


def keep_servers_off(file: Path) -> int:
    """Refuses a file that a server has open. Servers are refused in turn until the descriptor is closed."""
    return _lock_folder(file, fcntl.LOCK_EX, "A server or another move is using {}. Stop it first.")


def _lock_folder(file: Path, mode: int, refusal: str) -> int:
    # The folder and not the file, since closing a descriptor of the file would drop SQLite's own locks on it.
    descriptor = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StartupError(refusal.format(file.parent)) from None
    return descriptor


def _check_local(file: Path) -> None:
    """SQLite's write-ahead log needs memory that all its users share, and locks that hold."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if file.is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if _NETWORK_FILE_SYSTEMS.fullmatch(kind):
        raise StartupError(
            f"{file} is on a network file system ({kind}), where SQLite can lose data. Choose a local disk with --data,"
            " and move the folder there if it has been used. The blobs may stay: name their folder with --store."
        )


def rewrite(engine: Engine, file: Path) -> bool:
    if shutil.disk_usage(file.parent).free < 2 * file.stat().st_size:  # Trying would fill the disk.
        return False
    with engine.connect().execution_options(begin="SELECT 1") as connection:  # VACUUM cannot be in a transaction.
        # Its copy would go to /var/tmp, which may be a far smaller disk, or memory.
        folder = str(file.parent).replace("'", "''")
        connection.exec_driver_sql(f"PRAGMA temp_store_directory = '{folder}'")
        try:
            connection.exec_driver_sql("VACUUM")
        finally:  # After a failure too, or the log would keep the disk full.
            connection.exec_driver_sql("PRAGMA temp_store_directory = ''")
            is_busy, *_ = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
    return not is_busy


def release_free_pages(engine: Engine, write_lock: AbstractContextManager[object]) -> None:
    with closing(engine.raw_connection()) as connection:
        driver: Any = connection.driver_connection
        for _ in range(0, driver.execute("PRAGMA freelist_count").fetchone()[0], _VACUUM_PAGES):
            with write_lock:
                # `execute` would free one page only: the pragma works as its rows are stepped through.
                driver.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
        if Path(f"{engine.url.database}-wal").stat().st_size > _IDLE_WAL_BYTES:
            with write_lock:
                driver.execute("PRAGMA busy_timeout = 0")  # A reader in the way is no reason to hold writers up.
                try:
                    driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                finally:
                    driver.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
