"""Backs up a live installation into a folder that `epochal serve --data` opens as it is."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select

from epochal_server.blobs import collector
from epochal_server.blobs.folder import FolderStore, sync_folder
from epochal_server.blobs.store import copy, is_intact
from epochal_server.blobs.tables import Blob
from epochal_server.context import Context
from epochal_server.database import Database
from epochal_server.errors import StartupError
from epochal_server.installation import BACKUP_MARKER
from epochal_server.migrate import migrate
from epochal_server.operations import rows

Progress = Callable[[int, int], None]
"""Told how many bytes are done, and of how many."""


@dataclass
class Backup:
    blobs: int = 0
    size: int = 0
    copied: int = 0
    """Blobs that an earlier backup into the same folder did not have."""
    damaged: list[str] = field(default_factory=list)


def back_up(ctx: Context, folder: Path, progress: Progress) -> Backup:
    """An earlier backup in `folder` stays whole until this one is, and its blobs are not copied again."""
    _claim(folder)
    store = FolderStore(folder / "blobs", 0)
    store.root.mkdir(exist_ok=True)
    store.clear_incoming()
    draft = folder / "draft.db"
    for leftover in folder.glob("draft.db*"):
        leftover.unlink()
    draft.touch(mode=0o600)

    # Blobs that the copied rows name must outlive their pruning until they have been copied too.
    with collector.paused(ctx.db):
        blobs = _copy_database(ctx.db, draft)
        result = Backup(len(blobs), sum(blob.size for blob in blobs))
        done = 0
        for blob in blobs:
            if not is_intact(store, blob.key, blob.sha256):
                if copy(ctx.store, store, blob.key, blob.sha256, blob.size):
                    result.copied += 1
                else:
                    result.damaged.append(blob.key)
            done += blob.size
            progress(done, result.size)

    if (token := ctx.settings.data / "admin-token").exists():
        shutil.copy(token, folder)
    draft.replace(folder / "epochal.db")
    sync_folder(folder)
    for key in set(store.keys()) - {blob.key for blob in blobs}:
        store.delete(key)
    return result


def _claim(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / BACKUP_MARKER).exists() and any(path.name != "lost+found" for path in folder.iterdir()):
        raise StartupError(f"{folder} is neither empty nor an earlier backup. Choose another folder.")
    (folder / BACKUP_MARKER).write_text(json.dumps({"version": 1}))


def _copy_database(source: Database, path: Path) -> list[Blob]:
    """Row by row from one snapshot, so that PostgreSQL is backed up in the same way. Returns its stored blobs."""
    target = Database(f"sqlite:///{path}")
    try:
        migrate(target)
        with source.read() as reading, target.write() as writing:
            rows.copy_all(reading, writing)
            return list(reading.scalars(select(Blob).where(Blob.stored)))
    finally:
        target.engine.dispose()
