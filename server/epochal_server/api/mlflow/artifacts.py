"""A run's artifacts are its media. An artifact's path is the item's name, except as `paths.shown_as` says."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.files import BlobRef, DeclareMedia, HashedFileSpec, check_path
from epochal_server import audit
from epochal_server.api.mlflow import experiments, messages, paths, runs
from epochal_server.api.mlflow.messages import Reply
from epochal_server.auth.access import Principal, require_run
from epochal_server.blobs import filesets, receiving
from epochal_server.blobs.store import Incoming
from epochal_server.db import now
from epochal_server.errors import Conflict, NotFound
from epochal_server.media import media
from epochal_server.models import Media, Run
from epochal_server.operations.context import Context
from epochal_server.projects import lookup

_KEY_PREFIX = "mlflow-"


def _path_of(item: Media) -> str:
    path: str = item.file["path"]
    return path if paths.shown_as(path).name == item.name else item.name


def _live(session: Session, run: Run, which: ColumnElement[bool]) -> Sequence[Media]:
    """The oldest first, so that the newest at a path comes last."""
    query = select(Media).where(Media.run_pk == run.pk, Media.committed, media.is_live(), which)
    return session.scalars(query.order_by(Media.pk)).all()


def _under(session: Session, run: Run, folder: str) -> list[Media]:
    prefix = folder and f"{folder}/"
    found = _live(session, run, func.substr(Media.name, 1, len(prefix)) == prefix)
    return [item for item in found if _path_of(item).startswith(prefix)]


def _at(session: Session, run: Run, *wanted: str) -> list[Media]:
    moved = [shown for path in wanted if (shown := paths.shown_as(path)).name != path]
    places = ((Media.name == shown.name) & (Media.step == shown.step) for shown in moved)
    return [item for item in _live(session, run, or_(Media.name.in_(wanted), *places)) if _path_of(item) in wanted]


def _files(items: Sequence[Media]) -> dict[str, tuple[Media, dict[str, Any]]]:
    """Of the newest item at each path. A list of images, videos or sounds is a folder."""
    found: dict[str, tuple[Media, dict[str, Any]]] = {}
    for path, item in {_path_of(item): item for item in items}.items():
        if item.further_files:
            found |= {f"{path}/{file['path']}": (item, file) for file in (item.file, *item.further_files)}
        else:
            found[path] = item, item.file
    return found


def listing(session: Session, who: Principal, run_id: str, folder: str) -> list[Reply]:
    """What is directly in the folder, by base name."""
    entries: dict[str, Reply] = {}
    run = runs.find(session, who, run_id)
    files = _files([*_at(session, run, folder), *_under(session, run, folder)])
    files.pop(folder, None)
    for path, (_, file) in files.items():
        with suppress(ValueError):  # The SDK may have logged it under a name that is no path.
            name, is_folder, _rest = check_path(path).removeprefix(folder).lstrip("/").partition("/")
            if is_folder:
                entries[name] = {"path": name, "is_dir": True}
            elif not entries.get(name, {}).get("is_dir"):
                entries[name] = {"path": name, "is_dir": False, "file_size": file["size"]}
    return [entries[name] for name in sorted(entries)]


def list_by_run(session: Session, who: Principal, request: messages.ListArtifacts) -> Reply:
    run, folder = runs.find(session, who, request.run_id), paths.checked(request.path)
    files = [e | {"path": f"{folder}/{e['path']}".lstrip("/")} for e in listing(session, who, run.id, folder)]
    return {"root_uri": paths.artifact_uri(experiments.id_of(run.project), run.id), "files": files}


def find(session: Session, who: Principal, run_id: str, path: str) -> tuple[str | None, str]:
    """The fileset that has the file, and its path there."""
    items = _at(session, runs.find(session, who, run_id), path, path.rpartition("/")[0])
    if found := _files(items).get(path):
        return found[0].fileset_id, found[1]["path"]
    raise NotFound(f"Run {run_id} has no artifact {path!r}. `list_artifacts` lists them.")


def delete(session: Session, who: Principal, run_id: str, path: str) -> None:
    run = lookup.lock(session, who, run_id, "manage")
    audit.note(session, run, path=path)
    media.remove(session, run, [*_at(session, run, path), *_under(session, run, path)])


class Upload:
    """A file that arrives as one stream, of which nothing is known ahead. Each blob is declared once it is here."""

    def __init__(self, ctx: Context, who: Principal, run_id: str, path: str) -> None:
        self._ctx, self._who, self._run_id, self._path = ctx, who, run_id, path
        self._hash = hashlib.sha256()
        self._blobs: list[BlobRef] = []
        self._holders: list[str] = []
        """Declarations that keep the collector from each blob until the whole file is committed."""
        self._incoming: Incoming | None = None
        with ctx.db.read() as session:  # A refusal should come before the bytes are sent.
            run = lookup.get(session, who, run_id, "annotate")
            self._earlier(session, run)
            self._project_pk, self._project = run.project_pk, run.project.name

    def write(self, pieces: Sequence[bytes]) -> None:
        data = memoryview(b"".join(pieces))
        self._hash.update(data)
        while data:
            self._incoming = self._incoming or self._ctx.store.receive(limits.BLOB_BYTES)
            room = limits.BLOB_BYTES - self._incoming.size
            self._incoming.write(data[:room])
            data = data[room:]
            if self._incoming.size == limits.BLOB_BYTES:
                self._store_blob()

    def commit(self) -> None:
        self._store_blob()
        size, shown = sum(blob.size for blob in self._blobs), paths.shown_as(self._path)
        file = HashedFileSpec(path=self._path, size=size, sha256=self._hash.hexdigest(), blobs=self._blobs)
        with self._ctx.db.write() as session:
            run = lookup.lock(session, self._who, self._run_id, "annotate")
            earlier = self._earlier(session, run)
            # What the SDK or an import put at this path stays, as history, and this becomes the last of it.
            replaced = [item for item in earlier if item.key.startswith(_KEY_PREFIX)]
            step = max([shown.step, *(item.step for item in earlier if item not in replaced)])
            key = _KEY_PREFIX + secrets.token_hex(8)
            declaration = DeclareMedia(key=key, name=shown.name, kind=shown.kind, step=step, file=file)
            media.declare(session, None, run, None, declaration, self._ctx.settings.declaration_seconds)
            media.commit(session, run, key)
            if replaced:
                media.remove(session, run, replaced)
            self._release(session)
        self._holders.clear()

    def close(self) -> None:
        """Give up what was not committed."""
        if self._incoming:
            self._incoming.close()
        if self._holders:
            with self._ctx.db.write() as session:
                self._release(session)

    def _earlier(self, session: Session, run: Run) -> list[Media]:
        """What is at the path already, which only the run's owner may log over."""
        parents = [str(parent) for parent in PurePosixPath(self._path).parents]
        if not self._path or _at(session, run, *parents) or _under(session, run, self._path):
            raise Conflict(f"{self._path!r} would be both a file and a folder in run {run.id}. Choose another path.")
        if earlier := _at(session, run, self._path):
            require_run(self._who, run, "write")
        return earlier

    def _store_blob(self) -> None:
        if (incoming := self._incoming) is None:
            return
        blob = BlobRef(sha256=incoming.sha256, size=incoming.size)
        piece = HashedFileSpec(path="piece", size=blob.size, sha256=blob.sha256, blobs=[blob])
        with self._ctx.db.write() as session:
            holder = filesets.declare(session, None, self._project_pk, [piece], self._ctx.settings.declaration_seconds)
            (row,) = receiving.expected(session, self._who, self._project, [blob.sha256])
        self._holders.append(holder)
        if not row.stored:
            receiving.accept(self._ctx.db, self._ctx.store, self._who, [(row, incoming)])
        self._blobs.append(blob)
        incoming.close()
        self._incoming = None

    def _release(self, session: Session) -> None:
        for holder in self._holders:
            filesets.set_expiry(session, holder, now(session))
