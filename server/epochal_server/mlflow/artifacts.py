"""A run's artifacts are its media, and an artifact's path is the name under which it was logged."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.base import check_metric_name
from epochal.protocol.files import BlobRef, FileSpec, check_path
from epochal.protocol.media import IMAGE_TYPES, DeclareMedia
from epochal_server.auth.access import Principal, require_run
from epochal_server.blobs import service as blobs
from epochal_server.blobs.store import Incoming
from epochal_server.context import Context
from epochal_server.database import now
from epochal_server.errors import Conflict, Invalid, NotFound
from epochal_server.media import service as media
from epochal_server.media.tables import Media
from epochal_server.mlflow import experiments, messages, runs, views
from epochal_server.mlflow.messages import Reply
from epochal_server.runs import lookup
from epochal_server.runs.tables import Run

_KEY_PREFIX = "mlflow-"


def locate(address: str) -> tuple[str, str]:
    """The run's id and the path in `EXPERIMENT/RUN/artifacts/PATH`. The path of the run's whole folder is empty."""
    match address.strip("/").split("/", 3):
        case [_, run_id, "artifacts", *rest] if run_id.isprintable():
            return run_id, _checked("".join(rest))
    raise Invalid("path", "every artifact belongs to a run. Use an address below a run's artifact_uri.")


def _checked(path: str) -> str:
    try:
        return path and check_path(check_metric_name(path))
    except ValueError as error:
        raise Invalid("path", f"{str(error).replace('a metric name', 'it')}.") from None


def _under(session: Session, run: Run, folder: str) -> Sequence[Media]:
    """The oldest first, so that the newest of a name comes last."""
    query = select(Media).where(Media.run_pk == run.pk, Media.committed, media.is_live()).order_by(Media.pk)
    prefix = folder and f"{folder}/"
    return session.scalars(query.where(func.substr(Media.name, 1, len(prefix)) == prefix)).all()


def _at(session: Session, run: Run, *paths: str) -> Sequence[Media]:
    query = select(Media).where(Media.run_pk == run.pk, Media.name.in_(paths), Media.committed, media.is_live())
    return session.scalars(query.order_by(Media.pk)).all()


def listing(session: Session, who: Principal, run_id: str, folder: str) -> list[Reply]:
    """What is directly in the folder, by base name."""
    entries: dict[str, Reply] = {}
    for item in _under(session, runs.find(session, who, run_id), folder):
        with suppress(ValueError):  # The SDK may have logged it under a name that is no path.
            name, is_folder, _ = check_path(item.name).removeprefix(folder).lstrip("/").partition("/")
            if is_folder:
                entries[name] = {"path": name, "is_dir": True}
            elif not entries.get(name, {}).get("is_dir"):
                entries[name] = {"path": name, "is_dir": False, "file_size": item.file["size"]}
    return [entries[name] for name in sorted(entries)]


def list_by_run(session: Session, who: Principal, request: messages.ListArtifacts) -> Reply:
    run, folder = runs.find(session, who, request.run_id), _checked(request.path.strip("/"))
    files = [e | {"path": f"{folder}/{e['path']}".lstrip("/")} for e in listing(session, who, run.id, folder)]
    return {"root_uri": views.artifact_uri(experiments.id_of(run.project), run.id), "files": files}


def find(session: Session, who: Principal, run_id: str, path: str) -> Media:
    if found := _at(session, runs.find(session, who, run_id), path):
        return found[-1]
    raise NotFound(f"Run {run_id} has no artifact {path!r}. `list_artifacts` lists them.")


def delete(session: Session, who: Principal, run_id: str, path: str) -> None:
    run = lookup.lock(session, who, run_id, "manage")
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
        with ctx.db.read() as session:  # So that a refusal comes before the bytes.
            run = lookup.get(session, who, run_id, "annotate")
            self._replaced(session, run)
            self._project_pk, self._project = run.project_pk, run.project.name

    def write(self, data: bytes | bytearray) -> None:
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
        name, size = PurePosixPath(self._path), sum(blob.size for blob in self._blobs)
        declaration = DeclareMedia(
            key=_KEY_PREFIX + secrets.token_hex(8),
            name=self._path,
            kind="image" if name.suffix in IMAGE_TYPES else "file",
            step=0,
            file=FileSpec(path=self._path, size=size, sha256=self._hash.hexdigest(), blobs=self._blobs),
        )
        with self._ctx.db.write() as session:
            run = lookup.lock(session, self._who, self._run_id, "annotate")
            replaced = self._replaced(session, run)
            media.declare(session, run, None, declaration, self._ctx.settings.declaration_seconds)
            media.commit(session, run, declaration.key)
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

    def _replaced(self, session: Session, run: Run) -> list[Media]:
        """What logging to this path again overwrites. What the SDK logged under that name stays, as history."""
        parents = [str(parent) for parent in PurePosixPath(self._path).parents]
        if not self._path or _at(session, run, *parents) or _under(session, run, self._path):
            raise Conflict(f"{self._path!r} would be both a file and a folder in run {run.id}. Choose another path.")
        if earlier := _at(session, run, self._path):
            require_run(self._who, run, "write")
        return [item for item in earlier if item.key.startswith(_KEY_PREFIX)]

    def _store_blob(self) -> None:
        if (incoming := self._incoming) is None:
            return
        blob = BlobRef(sha256=incoming.sha256, size=incoming.size)
        piece = FileSpec(path="piece", size=blob.size, sha256=blob.sha256, blobs=[blob])
        with self._ctx.db.write() as session:
            holder = blobs.declare(session, self._project_pk, [piece], self._ctx.settings.declaration_seconds)
            row = blobs.expected(session, self._who, self._project, blob.sha256)
        self._holders.append(holder)
        if not row.stored:
            blobs.accept(self._ctx.db, self._ctx.store, row, incoming)
        self._blobs.append(blob)
        incoming.close()
        self._incoming = None

    def _release(self, session: Session) -> None:
        for holder in self._holders:
            blobs.set_expiry(session, holder, now(session))
