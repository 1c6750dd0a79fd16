"""Declaring sets of files, and keeping or releasing them."""

import secrets
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Exists, exists, func, insert, literal, select, union_all, update
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.files import BlobRef, Declared, FileSpec, Span
from epochal_server.auth.access import Principal, require
from epochal_server.blobs.store import new_key
from epochal_server.db import batches, lock, now
from epochal_server.errors import Conflict, Invalid, TooLarge
from epochal_server.models import (
    Attempt,
    Blob,
    Checkpoint,
    Fileset,
    FilesetBlob,
    FilesetFile,
    FilesetSpan,
    Job,
    Media,
    Run,
)
from epochal_server.projects import projects

TAKEN = 0.0
"""The expiry of files that the collector has begun to delete."""
IS_WHOLE = Fileset.expires.is_distinct_from(TAKEN)


def lock_project(session: Session, project_pk: int) -> None:
    """Declaring and collecting take turns, so that a blob is never taken as it gains a new user."""
    lock(session, f"blobs {project_pk}")


def declare(session: Session, who: Principal | None, project_pk: int, files: Sequence[FileSpec], seconds: float) -> str:
    """Record the files, which the collector takes after `seconds` unless something keeps them.

    `who` is None when the server itself has hashed the bytes.
    """
    fileset = Fileset(
        id=secrets.token_hex(12), project_pk=project_pk, user=who and who.user, expires=now(session) + seconds
    )
    session.add(fileset)
    session.flush()
    for some in batches(list(enumerate(files))):
        rows = [{"path_hash": _hash(file.path), "number": number, "spec": file.model_dump()} for number, file in some]
        session.execute(insert(FilesetFile).values(fileset_id=fileset.id), rows)
    _use(session, who, fileset, (blob for file in files for blob in file.blobs))
    return fileset.id


def _use(session: Session, who: Principal | None, fileset: Fileset, blobs: Iterable[BlobRef]) -> None:
    lock_project(session, fileset.project_pk)
    sizes: dict[str, int] = {}
    for blob in blobs:
        if sizes.setdefault(blob.sha256, blob.size) != blob.size:
            raise Invalid("files", f"blob {blob.sha256} is given two sizes. Check how the files were hashed.")
    for hashes in batches(list(sizes)):
        pks = set(_blob_pks(session, fileset.project_pk, {sha256: sizes[sha256] for sha256 in hashes}))
        used = select(FilesetBlob.blob_pk).where(FilesetBlob.fileset_id == fileset.id, FilesetBlob.blob_pk.in_(pks))
        pks.difference_update(session.scalars(used))
        owed: set[int] = set()
        if who and not who.has("read"):  # Knowing a hash must not be enough to get the file.
            sent = exists().where(FilesetBlob.blob_pk == Blob.pk, ~FilesetBlob.owed, declared_by(who))
            owed.update(session.scalars(select(Blob.pk).where(Blob.pk.in_(pks), ~sent)))
        if uses := [{"fileset_id": fileset.id, "blob_pk": pk, "owed": pk in owed} for pk in sorted(pks)]:
            session.connection().execute(insert(FilesetBlob), uses)


def extend(
    session: Session, who: Principal, project_pk: int, fileset_id: str | None, spans: Sequence[Span]
) -> list[str]:
    """Give files that were declared without blobs some of them. Returns those of these that are missing."""
    lock_project(session, project_pk)
    fileset = session.scalar(select(Fileset).where(Fileset.id == fileset_id, IS_WHOLE))
    if fileset is None:
        raise _expired()
    files = _rows(session, fileset.id, [span.path for span in spans])
    new: list[BlobRef] = []
    for span in spans:
        file, size = files[span.path], sum(blob.size for blob in span.blobs)
        if file.spec["blobs"] or span.offset + size > file.spec["size"]:
            raise Invalid("spans", f"{span.path!r} has no room for {size} bytes at {span.offset}. Check the offsets.")
        place = {"fileset_id": fileset.id, "number": file.number, "start": span.offset}
        if (known := session.get(FilesetSpan, place)) is None:
            session.add(FilesetSpan(**place, size=size, count=len(span.blobs), span=span.model_dump()))
            new += span.blobs
        elif known.span != span.model_dump():
            raise Conflict(f"{span.path!r} has other blobs at {span.offset}. Make a new key.", field="spans")
    total = session.scalar(select(func.sum(FilesetSpan.count)).where(FilesetSpan.fileset_id == fileset.id))
    if (total or 0) > limits.CHECKPOINT_BLOBS:
        raise TooLarge(f"A checkpoint has at most {limits.CHECKPOINT_BLOBS:,} blobs. Cut larger ones.", field="spans")
    _use(session, who, fileset, new)
    hashes = {blob.sha256 for span in spans for blob in span.blobs}
    is_owed = exists().where(FilesetBlob.fileset_id == fileset.id, FilesetBlob.blob_pk == Blob.pk, FilesetBlob.owed)
    query = select(Blob.sha256).where(Blob.project_pk == fileset.project_pk, Blob.sha256.in_(hashes))
    return list(session.scalars(query.where(~Blob.stored | is_owed)))


def _rows(session: Session, fileset_id: str | None, paths: Sequence[str]) -> dict[str, FilesetFile]:
    query = select(FilesetFile).where(FilesetFile.fileset_id == fileset_id)
    found = {
        row.spec["path"]: row
        for some in batches(paths)
        for row in session.scalars(query.where(FilesetFile.path_hash.in_(set(map(_hash, some)))))
    }
    if unknown := [path for path in paths if path not in found]:
        raise Invalid("path", f"no file {unknown[0][:200]!r} was declared. Name only those that were.")
    return found


def give_checksums(session: Session, fileset_id: str | None, checksums: Mapping[str, str]) -> None:
    """For whole files. One that is known already cannot be changed."""
    rows = _rows(session, fileset_id, list(checksums))
    for path, sha256 in checksums.items():
        spec = rows[path].spec
        known = spec["blobs"][0]["sha256"] if len(spec["blobs"]) == 1 else spec["sha256"]
        if known not in (None, sha256):
            raise Invalid("sha256", f"{path!r} was declared with the checksum {known}. Check how it was hashed.")
        rows[path].spec = spec | {"sha256": sha256}


def check_spans(session: Session, fileset_id: str | None) -> None:
    """Refuse files whose spans leave a gap, or overlap."""
    ends: dict[int, int] = {}
    spans = select(FilesetSpan.number, FilesetSpan.start, FilesetSpan.size).where(FilesetSpan.fileset_id == fileset_id)
    for number, start, size in session.execute(spans.order_by(FilesetSpan.number, FilesetSpan.start)):
        ends[number] = start + size if ends.get(number, 0) == start else -1
    files = select(FilesetFile.number, FilesetFile.spec).where(FilesetFile.fileset_id == fileset_id)
    for number, spec in session.execute(files):
        if not spec["blobs"] and ends.get(number, 0) != spec["size"]:
            message = f"The blobs of {spec['path']!r} do not cover it exactly. Declare them all, then commit."
            raise Conflict(message, field="files", code="blobs_missing")


def _hash(path: str) -> int:
    return zlib.crc32(path.encode())


def _blob_pks(session: Session, project_pk: int, sizes: dict[str, int]) -> list[int]:
    """The keys of these blobs' rows, which it makes where they are missing."""
    query = select(Blob.sha256, Blob.size, Blob.pk).where(Blob.project_pk == project_pk, Blob.sha256.in_(list(sizes)))
    known = {}
    for sha256, size, pk in session.execute(query):
        known[sha256] = pk
        if size != sizes[sha256]:
            raise Invalid("files", f"blob {sha256} has {size} bytes, not {sizes[sha256]}. Correct its size.")
    new = [
        {"project_pk": project_pk, "sha256": sha256, "size": size, "key": new_key(project_pk, sha256)}
        for sha256, size in sizes.items()
        if sha256 not in known
    ]
    return [*known.values(), *(session.connection().scalars(insert(Blob).returning(Blob.pk), new) if new else ())]


def files_of(session: Session, fileset_id: str | None, path: str | None = None) -> list[FileSpec]:
    """All in their order, or the one at `path`."""
    query = select(FilesetFile.number, FilesetFile.spec).where(FilesetFile.fileset_id == fileset_id)
    query = query if path is None else query.where(FilesetFile.path_hash == _hash(path))
    rows = session.execute(query.order_by(FilesetFile.number))
    files = {number: FileSpec.model_validate(spec) for number, spec in rows if path in (None, spec["path"])}
    for number, file in files.items():
        if file.size and not file.blobs:
            spans = select(FilesetSpan.span).where(FilesetSpan.fileset_id == fileset_id, FilesetSpan.number == number)
            for span in session.scalars(spans.order_by(FilesetSpan.start).execution_options(yield_per=1)):
                file.blobs += Span.model_validate(span).blobs
    return list(files.values())


def spans_page(session: Session, fileset_id: str, offset: int) -> tuple[list[dict[str, Any]], bool]:
    """The next spans, of which a file that was declared whole has one, and whether there are more."""
    whole = select(FilesetFile.number, literal(-1).label("start")).where(FilesetFile.fileset_id == fileset_id)
    parts = select(FilesetSpan.number, FilesetSpan.start).where(FilesetSpan.fileset_id == fileset_id)
    places = session.execute(union_all(whole, parts).order_by("number", "start").offset(offset).limit(501)).all()
    among = {number for number, start in places if start < 0}
    query = select(FilesetFile.number, FilesetFile.spec).where(FilesetFile.fileset_id == fileset_id)
    specs = {number: spec for number, spec in session.execute(query.where(FilesetFile.number.in_(among)))}  # noqa: C416
    found: list[dict[str, Any]] = []
    blobs = 0
    for number, start in places[:500]:
        if start < 0:
            found.append({"path": specs[number]["path"], "offset": 0, "blobs": specs[number]["blobs"]})
        else:
            found.append(session.get_one(FilesetSpan, (fileset_id, number, start)).span)
        if (blobs := blobs + len(found[-1]["blobs"])) >= 5 * limits.BLOBS_A_PART:
            break
    return found, len(found) < len(places)


def declared_by(who: Principal) -> Exists:
    return exists().where(Fileset.id == FilesetBlob.fileset_id, Fileset.user == who.user).correlate(FilesetBlob)


def declare_for(
    session: Session, who: Principal | None, item: Checkpoint | Media, files: Sequence[FileSpec], seconds: float
) -> list[str]:
    """Renew the item's declaration, or make one if it has none or that was collected. Returns the missing blobs."""
    if item.fileset_id is None or not set_expiry(session, item.fileset_id, now(session) + seconds):
        item.fileset_id = declare(session, who, session.get_one(Run, item.run_pk).project_pk, files, seconds)
    elif who:  # A worker goes on with what its job began.
        session.execute(update(Fileset).where(Fileset.id == item.fileset_id).values(user=who.user))
    return missing(session, item.fileset_id)


def keep(session: Session, fileset_id: str | None) -> None:
    """Make a declaration permanent, if all its blobs are here."""
    if fileset_id is None or not set_expiry(session, fileset_id, None):
        raise _expired()
    if lacking := missing(session, fileset_id):
        raise Conflict(
            f"{len(lacking)} of its blobs are missing, such as {lacking[0]}. Upload them, then commit.",
            field="files",
            code="blobs_missing",
        )


def _expired() -> Conflict:
    return Conflict("The declaration has expired. Declare it again with the same key.", code="undeclared")


def declare_code(session: Session, who: Principal, project: str, archive: FileSpec, seconds: float) -> Declared:
    require(who, "submit", project=project)
    if archive.size > limits.CODE_BYTES:
        raise TooLarge("A code snapshot is at most 256 MiB. Leave data and checkpoints out of it.", field="size")
    fileset_id = declare(session, who, projects.get_or_create(session, project).pk, [archive], seconds)
    return Declared(id=fileset_id, missing=missing(session, fileset_id))


def missing(session: Session, fileset_id: str) -> list[str]:
    query = select(Blob.sha256).join(FilesetBlob).where(FilesetBlob.fileset_id == fileset_id)
    return list(session.scalars(query.where(~Blob.stored | FilesetBlob.owed).order_by(Blob.pk)))


def set_expiry(session: Session, fileset_id: str | None, expires: float | None) -> bool:
    """Returns False if the collector has taken the files already."""
    query = update(Fileset).where(Fileset.id == fileset_id, IS_WHOLE).values(expires=expires)
    return session.scalar(query.returning(Fileset.id)) is not None


def release(session: Session, project_pk: int, fileset_ids: Iterable[str | None]) -> None:
    """Let the collector have files whose rows have been deleted, unless a run still has them as its code or media."""
    lock(session, f"purge {project_pk}")  # Or two runs that share files could each leave them to the other.
    unshared = [~exists().where(user == Fileset.id) for user in (Job.code_id, Attempt.code_id, Media.fileset_id)]
    for some in batches(sorted(filter(None, fileset_ids))):
        # Wait for any job that is being submitted with this code, so that the next statement sees it.
        session.execute(select(Fileset.id).where(Fileset.id.in_(some)).with_for_update())
        session.execute(update(Fileset).where(Fileset.id.in_(some), IS_WHOLE, *unshared).values(expires=now(session)))
