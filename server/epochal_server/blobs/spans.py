"""Long lists of blobs, which are declared, stored and read a part at a time."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, literal, select, union_all
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.files import BlobRef, Span
from epochal_server.auth.access import Principal
from epochal_server.blobs import filesets
from epochal_server.errors import Conflict, Invalid, TooLarge
from epochal_server.models import FilesetFile, FilesetSpan


def extend(
    session: Session, who: Principal, project_pk: int, fileset_id: str | None, spans: Sequence[Span]
) -> list[str]:
    """Give files that were declared without blobs some of them. Returns those of these that are missing."""
    fileset = filesets.for_more(session, project_pk, fileset_id)
    files = filesets.file_rows(session, fileset.id, [span.path for span in spans])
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
    filesets.use_blobs(session, who, fileset, new)
    return filesets.missing_among(session, fileset, (blob.sha256 for span in spans for blob in span.blobs))


def uncovered(session: Session, fileset_id: str | None) -> str | None:
    """The path of a file whose spans leave a gap, or overlap."""
    ends: dict[int, int] = {}
    spans = select(FilesetSpan.number, FilesetSpan.start, FilesetSpan.size).where(FilesetSpan.fileset_id == fileset_id)
    for number, start, size in session.execute(spans.order_by(FilesetSpan.number, FilesetSpan.start)):
        ends[number] = start + size if ends.get(number, 0) == start else -1
    files = select(FilesetFile.number, FilesetFile.spec).where(FilesetFile.fileset_id == fileset_id)
    for number, spec in session.execute(files):
        if not spec["blobs"] and ends.get(number, 0) != spec["size"]:
            return str(spec["path"])
    return None


def page(session: Session, fileset_id: str, offset: int) -> tuple[list[dict[str, Any]], bool]:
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


def at(session: Session, fileset_id: str, path: str, offset: int) -> Span:
    """The one that holds this byte of the file."""
    number = filesets.file_rows(session, fileset_id, [path])[path].number
    query = select(FilesetSpan.span).where(FilesetSpan.fileset_id == fileset_id, FilesetSpan.number == number)
    query = query.where(FilesetSpan.start <= offset).order_by(FilesetSpan.start.desc())
    return Span.model_validate(session.scalar(query.limit(1)))
