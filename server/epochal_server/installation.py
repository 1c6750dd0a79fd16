"""Opens a server's database and store, and explains in one line why it cannot."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from sqlalchemy.exc import ArgumentError, DBAPIError

from epochal_server.blobs.holds import Holds
from epochal_server.blobs.store import FolderStore
from epochal_server.context import Context
from epochal_server.database import Database
from epochal_server.errors import StartupError
from epochal_server.migrate import is_current, migrate
from epochal_server.settings import Settings

BACKUP_MARKER = "backup.json"


def open_installation(settings: Settings) -> Context:
    """For a server: makes what is missing, and migrates."""
    _prepare_folder(settings.data, "data folder", "--data")
    if (marker := settings.data / BACKUP_MARKER).exists():
        if not (settings.data / "epochal.db").exists():
            raise StartupError(f"{settings.data} is a backup that was never finished. Use another.")
        marker.unlink()  # From now on it is live data, which no later backup may overwrite.
    _prepare_folder(_store_folder(settings), "store", "--store")
    return _context(settings, _open_database(settings.database_url, _create_and_migrate))


def open_existing(settings: Settings) -> Context:
    """For a tool that works beside a server: makes nothing, and changes no schema."""

    def check(db: Database) -> None:
        if (db.is_sqlite and not Path(db.engine.url.database or "").is_file()) or not _store_folder(settings).is_dir():
            raise StartupError(f"Found no server's data in {settings.data}. Pass the flags that `epochal serve` has.")
        if not is_current(db):
            raise StartupError("The database is from another release of Epochal. Use the release that serves it.")

    return _context(settings, _open_database(settings.database_url, check))


def _context(settings: Settings, db: Database) -> Context:
    store = FolderStore(_store_folder(settings), settings.low_space_bytes)
    return Context(settings, db, store, Holds(db, settings.download_hold_seconds))


def _store_folder(settings: Settings) -> Path:
    if settings.store and "://" in settings.store and not settings.store.startswith("file://"):
        raise StartupError("--store must be a folder or a file:// address.")
    return Path(settings.store.removeprefix("file://")) if settings.store else settings.data / "blobs"


def _create_and_migrate(db: Database) -> None:
    path = db.engine.url.database
    if db.is_sqlite and path and not Path(path).exists():
        os.close(os.open(path, os.O_CREAT, 0o600))  # It will hold jobs' secrets.
    migrate(db)


def _prepare_folder(folder: Path, what: str, flag: str) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StartupError(
            f"Cannot write to the {what} {folder}: {error.strerror}. Choose another with {flag}."
        ) from None


def _open_database(url: str, prepare: Callable[[Database], None]) -> Database:
    if not url.startswith(("sqlite:///", "postgres://", "postgresql://", "postgresql+psycopg://")):
        raise StartupError("--db must start with sqlite:/// or postgresql://.")
    try:
        db = Database(url)
        prepare(db)
    except ModuleNotFoundError:
        raise StartupError('PostgreSQL needs the postgres extra. In the checkout: pip install ".[postgres]"') from None
    except (ArgumentError, ValueError):
        raise StartupError("--db is not a valid database address.") from None
    except (DBAPIError, OSError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise StartupError(f"Cannot open the database: {cause}. Check --db and --data.") from None
    return db
