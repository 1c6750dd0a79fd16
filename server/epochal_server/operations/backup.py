"""Backs up a live installation into a folder that `epochal serve --data` opens as it is."""

import json
import secrets
import socket
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select, update

from epochal_server.blobs import collector
from epochal_server.blobs.folder import FolderStore
from epochal_server.blobs.store import copy, is_intact
from epochal_server.db import Database, batches, copying, now, unless_disk_is_full
from epochal_server.durable import sync_folder
from epochal_server.errors import StartupError
from epochal_server.models import DATA_TABLES, BackupMark, Blob, Project, Sealing
from epochal_server.operations import keys, resealing
from epochal_server.operations.context import Context
from epochal_server.operations.installation import BACKUP_MARKER
from epochal_server.operations.migrate import migrate

KEY_NOTE = "where-the-key-is.txt"
Progress = Callable[[int, int], None]
"""It is told how many bytes are done, and of how many."""


@dataclass
class Backup:
    blobs: int = 0
    size: int = 0
    copied: int = 0
    """Blobs that an earlier backup into the same folder did not have."""
    damaged: list[str] = field(default_factory=list)
    rescued: int = 0
    """Blobs that the store has lost, and of which the backup keeps its earlier copy."""
    key_note: str | None = None
    """Where the key of its secrets is, if it has any."""
    is_key_at_risk: bool = False
    """Whether this machine made that key, and nobody has taken a copy of it."""


def back_up(ctx: Context, folder: Path, progress: Progress) -> Backup:
    """An earlier backup in `folder` stays whole until this one is, and its blobs are not copied again."""
    _claim(folder)
    _check_descent(ctx.db, folder)
    with unless_disk_is_full(), ctx.db.write() as session:
        session.add(BackupMark(id=secrets.token_hex(12), time=now(session)))
    store = FolderStore(folder / "blobs", 0)
    store.root.mkdir(exist_ok=True)
    store.clear_incoming()
    draft = folder / "draft.db"
    for leftover in folder.glob("draft.db*"):
        leftover.unlink()
    draft.touch(mode=0o600)

    # Blobs that the copied rows name must outlive their pruning until they have been copied too.
    with collector.paused(ctx.db):
        blobs, rescued = _copy_database(ctx.db, draft, store)
        result = Backup(len(blobs), sum(blob.size for blob in blobs), rescued=rescued)
        done = 0
        for blob in blobs:
            if not is_intact(store, blob.key, blob.sha256):
                if copy(ctx.store, store, blob.key, blob.sha256, blob.size):
                    result.copied += 1
                else:
                    result.damaged.append(blob.key)
            done += blob.size
            progress(done, result.size)

    draft.replace(folder / "epochal.db")
    (folder / "admin-token").unlink(missing_ok=True)  # An earlier release put it there. It opens the live server.
    _note_keys(ctx, folder, result)
    sync_folder(folder)
    for key in set(store.keys()) - {blob.key for blob in blobs}:
        store.delete(key)
    return result


def _note_keys(ctx: Context, folder: Path, result: Backup) -> None:
    """The note is also left in the backup, for whoever restores it."""
    with ctx.db.read() as session:
        state, sealed = session.get_one(Sealing, 1), resealing.census(session).sealed
    if not (needed := sorted(sealed.keys() - state.lost)):
        (folder / KEY_NOTE).unlink(missing_ok=True)
        return
    place = f"{ctx.db.keyring.place} on {socket.gethostname()}"
    is_here = ctx.db.keyring.keys.keys() >= set(needed)
    where = f"in {place}" if is_here else f"not in {place}: see `epochal key status`"
    result.key_note = (
        f"The backup does not hold the key {' or '.join(needed)}, which seals its secrets. It is {where}. To restore,"
        " put it into the data folder as `secret-key`, or into EPOCHAL_SECRET_KEY. Without it, everything but the"
        " secrets comes back."
    )
    result.is_key_at_risk = is_here and keys.is_own(ctx.settings) and state.exported != state.key_id
    (folder / KEY_NOTE).write_text(f"{result.key_note}\n")


def _claim(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / BACKUP_MARKER).exists() and any(path.name != "lost+found" for path in folder.iterdir()):
        raise StartupError(f"{folder} is neither empty nor an earlier backup. Choose another folder.")
    (folder / BACKUP_MARKER).write_text(json.dumps({"version": 1}))


def _check_descent(db: Database, folder: Path) -> None:
    """Refuse to replace a backup by one of an emptied, older or foreign database, which would lose its data."""
    if not (earlier := folder / "epochal.db").exists():
        return
    try:
        with closing(sqlite3.connect(f"{earlier.as_uri()}?immutable=1", uri=True)) as connection:
            has_marks = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'backup_marks'").fetchone()
            has_marks = has_marks and connection.execute("SELECT 1 FROM backup_marks").fetchone()
            marks = "SELECT id FROM backup_marks ORDER BY time DESC LIMIT 1"
            known = {row[0] for row in connection.execute(marks if has_marks else "SELECT created FROM projects")}
    except sqlite3.DatabaseError as error:
        raise StartupError(f"Cannot read the earlier backup in {folder}: {error}. Choose another folder.") from None
    with db.read() as session:
        if known and known.isdisjoint(session.scalars(select(BackupMark.id if has_marks else Project.created))):
            raise StartupError(
                f"The backup in {folder} was not made from this database, which may have been emptied or replaced by"
                " an older one. It is left as it is. Check --data and --db, or choose another folder."
            )


def _copy_database(source: Database, path: Path, store: FolderStore) -> tuple[list[Blob], int]:
    """Row by row from one snapshot, so that PostgreSQL is backed up in the same way.

    Returns its stored blobs, and how many of them only `store`, the backup's, still has.
    """
    target = Database(f"sqlite:///{path}")
    try:
        migrate(target)
        with source.read() as reading, target.write() as writing:
            copying.copy_all(reading, writing, DATA_TABLES)
            lost = reading.scalars(select(Blob).where(~Blob.stored))
            rescued = [blob for blob in lost if is_intact(store, blob.key, blob.sha256)]
            for some in batches([blob.pk for blob in rescued]):
                writing.execute(update(Blob).where(Blob.pk.in_(some)).values(stored=True))
            return [*reading.scalars(select(Blob).where(Blob.stored)), *rescued], len(rescued)
    finally:
        target.engine.dispose()
