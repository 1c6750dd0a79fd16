"""Declaring sets of files, and keeping or releasing them."""

import secrets
import zlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Exists, exists, insert, select, update
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.files import ArtifactFileSpec, BlobRef, Declared, FileSpec
from epochal_server.auth.access import Principal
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
    add_files(session, who, fileset, files)
    return fileset.id


def add_files(
    session: Session, who: Principal | None, fileset: Fileset, files: Sequence[FileSpec], start: int = 0
) -> None:
    for some in batches(list(enumerate(files, start))):
        rows = [{"path_hash": _hash(file.path), "number": number, "spec": file.model_dump()} for number, file in some]
        session.connection().execute(insert(FilesetFile).values(fileset_id=fileset.id), rows)
    use_blobs(session, who, fileset, (blob for file in files for blob in file.blobs))


def use_blobs(session: Session, who: Principal | None, fileset: Fileset, blobs: Iterable[BlobRef]) -> None:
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


def file_rows(session: Session, fileset_id: str | None, paths: Sequence[str]) -> dict[str, FilesetFile]:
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
    rows = file_rows(session, fileset_id, list(checksums))
    for path, sha256 in checksums.items():
        spec = rows[path].spec
        known = spec["blobs"][0]["sha256"] if len(spec["blobs"]) == 1 else spec["sha256"]
        if known not in (None, sha256):
            raise Invalid("sha256", f"{path!r} was declared with the checksum {known}. Check how it was hashed.")
        rows[path].spec = spec | {"sha256": sha256}


def files_of(session: Session, fileset_id: str | None, path: str | None = None) -> list[FileSpec]:
    """All in their order, or the one at `path`. One that was declared in spans comes without its blobs."""
    query = select(FilesetFile.spec).where(FilesetFile.fileset_id == fileset_id).order_by(FilesetFile.number)
    query = query if path is None else query.where(FilesetFile.path_hash == _hash(path)).order_by(None)
    found = (spec for spec in session.scalars(query) if path in (None, spec["path"]))
    return [(ArtifactFileSpec if "executable" in spec else FileSpec).model_validate(spec) for spec in found]


def specs(session: Session, fileset_id: str | None, start: int, count: int) -> Generator[dict[str, Any], None, None]:
    """Some of the files as they are stored, in their order. Few are in memory at once."""
    query = select(FilesetFile.spec).where(FilesetFile.fileset_id == fileset_id).order_by(FilesetFile.number)
    query = query.where(FilesetFile.number >= start, FilesetFile.number < start + count)
    with session.scalars(query.execution_options(yield_per=200)) as found:
        yield from found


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
        raise expired()
    if lacking := missing(session, fileset_id):
        raise Conflict(
            f"{len(lacking)} of its blobs are missing, such as {lacking[0]}. Upload them, then commit.",
            field="files",
            code="blobs_missing",
        )


def expired() -> Conflict:
    return Conflict("The declaration has expired. Declare it again with the same key.", code="undeclared")


def declare_code(session: Session, who: Principal, project: str, archive: FileSpec, seconds: float) -> Declared:
    who, home = projects.enter(session, who, project, "submit")
    if archive.size > limits.CODE_BYTES:
        raise TooLarge("A code snapshot is at most 256 MiB. Leave data and checkpoints out of it.", field="size")
    fileset_id = declare(session, who, home.pk, [archive], seconds)
    return Declared(id=fileset_id, missing=missing(session, fileset_id))


def missing(session: Session, fileset_id: str) -> list[str]:
    query = select(Blob.sha256).join(FilesetBlob).where(FilesetBlob.fileset_id == fileset_id)
    return list(session.scalars(query.where(~Blob.stored | FilesetBlob.owed).order_by(Blob.pk)))


def missing_among(session: Session, fileset: Fileset, hashes: Iterable[str]) -> list[str]:
    is_owed = exists().where(FilesetBlob.fileset_id == fileset.id, FilesetBlob.blob_pk == Blob.pk, FilesetBlob.owed)
    query = select(Blob.sha256).where(Blob.project_pk == fileset.project_pk, ~Blob.stored | is_owed)
    some = batches(list(dict.fromkeys(hashes)))
    return [sha256 for among in some for sha256 in session.scalars(query.where(Blob.sha256.in_(among)))]


def for_more(session: Session, project_pk: int, fileset_id: str | None) -> Fileset:
    """A declaration that is about to get more files or blobs."""
    lock_project(session, project_pk)
    if (fileset := session.scalar(select(Fileset).where(Fileset.id == fileset_id, IS_WHOLE))) is None:
        raise expired()
    return fileset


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
