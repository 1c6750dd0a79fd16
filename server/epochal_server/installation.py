"""Opens a server's database and store, and explains in one line why it cannot."""

import os
import tempfile
from pathlib import Path

from sqlalchemy.exc import ArgumentError, DBAPIError

from epochal_server.blobs.holds import Holds
from epochal_server.blobs.store import FolderStore
from epochal_server.context import Context
from epochal_server.database import Database
from epochal_server.errors import StartupError
from epochal_server.migrate import migrate
from epochal_server.settings import Settings


def open_installation(settings: Settings) -> Context:
    _prepare_folder(settings.data, "data folder", "--data")
    if settings.store and "://" in settings.store and not settings.store.startswith("file://"):
        raise StartupError("--store must be a folder or a file:// address.")
    folder = Path(settings.store.removeprefix("file://")) if settings.store else settings.data / "blobs"
    _prepare_folder(folder, "store", "--store")
    db = _open_database(settings.database_url)
    store = FolderStore(folder, settings.low_space_bytes)
    return Context(settings, db, store, Holds(db, settings.download_hold_seconds))


def _prepare_folder(folder: Path, what: str, flag: str) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StartupError(
            f"Cannot write to the {what} {folder}: {error.strerror}. Choose another with {flag}."
        ) from None


def _open_database(url: str) -> Database:
    if not url.startswith(("sqlite:///", "postgres://", "postgresql://", "postgresql+psycopg://")):
        raise StartupError("--db must start with sqlite:/// or postgresql://.")
    try:
        db = Database(url)
        path = db.engine.url.database
        if db.is_sqlite and path and not Path(path).exists():
            os.close(os.open(path, os.O_CREAT, 0o600))  # It will hold jobs' secrets.
        migrate(db)
    except ModuleNotFoundError:
        raise StartupError('PostgreSQL needs the postgres extra. In the checkout: pip install ".[postgres]"') from None
    except (ArgumentError, ValueError):
        raise StartupError("--db is not a valid database address.") from None
    except (DBAPIError, OSError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise StartupError(f"Cannot open the database: {cause}. Check --db and --data.") from None
    return db
