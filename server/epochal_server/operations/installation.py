"""Opens a server's database and store, and explains in one line why it cannot."""

import tempfile
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from epochal_server.blobs.folder import FolderStore
from epochal_server.blobs.store import Store, is_blob_key
from epochal_server.db import Database, is_disk_full, open_database
from epochal_server.errors import StartupError, Unavailable
from epochal_server.models import Blob
from epochal_server.operations import keys, plain_secrets
from epochal_server.operations.context import Context
from epochal_server.operations.migrate import is_current, migrate, revision_of
from epochal_server.settings import Settings

BACKUP_MARKER = "backup.json"


def open_installation(settings: Settings) -> Context:
    """For a server: makes what is missing, and migrates."""
    _prepare_folder(settings.data, "data folder", "--data")
    if is_backup := (marker := settings.data / BACKUP_MARKER).exists():
        if not (settings.data / "epochal.db").exists():
            raise StartupError(f"{settings.data} is a backup that was never finished. Use another.")
        marker.unlink(missing_ok=True)  # From now on it is live data, which no later backup may overwrite.
    store = open_store(settings, write=True)

    def prepare(db: Database) -> None:
        _check_not_lost(settings, store, db)
        db.prepare_to_serve()
        db.keyring = keys.keyring_of(settings)
        plain_secrets.check_key_will_last(db, settings)
        migrate(db)
        keys.establish(db, settings)
        plain_secrets.remove(db, keys.is_own(settings))

    db = open_database(settings.database_url, prepare)
    _check_they_belong_together(db, store)
    return Context(settings, db, store, is_restored=is_backup)


def open_existing(settings: Settings) -> Context:
    """For a tool that works beside a server: makes nothing, and changes no schema."""
    store = open_store(settings, write=False)

    def check(db: Database) -> None:
        _check_not_lost(settings, store, db)
        db.keyring = keys.keyring_of(settings)
        lacks_folder = isinstance(store, FolderStore) and not store.root.is_dir()
        if db.is_missing or lacks_folder:
            raise StartupError(f"Found no server's data in {settings.data}. Pass the flags that `epochal serve` has.")
        if not is_current(db):
            raise StartupError("The database is from another release of Epochal. Use the release that serves it.")

    try:
        db = open_database(settings.database_url, check)
    except StartupError as error:
        if not is_disk_full(error.__context__ or error):
            raise
        db = open_database(settings.database_url, check, alone=True)
    return Context(settings, db, store)


def open_store(settings: Settings, write: bool, flag: str = "--store") -> Store:
    address = settings.store or str(settings.data / "blobs")
    if address.startswith("s3://"):
        try:
            from epochal_server.blobs.s3 import S3Store
        except ModuleNotFoundError:
            raise StartupError('An S3 store needs the s3 extra. In the checkout: pip install ".[s3]"') from None
        bucket = S3Store(address, settings.store_timeout_seconds)
        bucket.check(write)
        if write and settings.direct_transfers:
            bucket.allow_direct(settings.store_public_url, settings.link_seconds)
        return bucket
    if ("://" in address and not address.startswith("file://")) or address.lower().startswith("s3:"):
        raise StartupError(f"{flag} must be a folder, a file:// address or s3://BUCKET/PREFIX.")
    folder = Path(address.removeprefix("file://"))
    if write:
        _prepare_folder(folder, "store", flag)
    return FolderStore(folder, settings.low_space_bytes)


def _check_not_lost(settings: Settings, store: Store, db: Database) -> None:
    """Going on with an empty database would make everything look deleted."""
    was_served = settings.db is None and (settings.data / "admin-token").exists()
    with suppress(Unavailable):
        was_served = was_served or any(map(is_blob_key, store.keys()))
    if was_served and (db.is_missing or revision_of(db) is None):
        raise StartupError(
            f"The database {db.file or 'of --db'} is empty or missing, but the data folder or"
            " the store has been used. Check --data, --db and --store, or restore a backup. To start over, choose a new"
            " data folder and store."
        )


def _check_they_belong_together(db: Database, store: Store) -> None:
    """On a mistyped prefix or an unmounted disk, every download would mark its blobs missing."""

    def some_blob() -> str | None:
        with db.read() as session:
            return session.scalar(select(Blob.key).where(Blob.stored).order_by(Blob.pk).limit(1))

    try:
        # Asked twice, since another server may have collected the last blob in between.
        is_wrong = (key := some_blob()) and next(store.keys(), None) is None and some_blob() == key
    except (Unavailable, DBAPIError):
        return
    if is_wrong:
        db.engine.dispose()
        raise StartupError(
            f"The store {store.address} has none of this database's blobs. Check --store."
            " If they are lost for good, `epochal fsck` records that, and the server then starts."
        )


def _prepare_folder(folder: Path, what: str, flag: str) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StartupError(
            f"Cannot write to the {what} {folder}: {error.strerror}. Choose another with {flag}."
        ) from None
