"""Media are saved as checkpoints are (declare, upload, commit), and superseded as points are."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from sqlalchemy import ColumnElement, exists, func, select, tuple_, update
from sqlalchemy.orm import Session, aliased

from epochal.protocol import files as wire
from epochal.protocol import limits
from epochal.protocol.checkpoints import DeclaredCheckpoint
from epochal_server.auth.access import Principal
from epochal_server.blobs import filesets
from epochal_server.db import now
from epochal_server.errors import Conflict, Invalid, NotFound
from epochal_server.models import Attempt, Media, Place, Rewind, Run
from epochal_server.scalars import places
from epochal_server.scalars.points import INHERITED, SIDE


def declare(
    session: Session,
    who: Principal | None,
    run: Run,
    attempt: Attempt | None,
    request: wire.DeclareMedia,
    seconds: float,
) -> DeclaredCheckpoint:
    _check_files(request)
    file = request.file.model_dump(exclude={"blobs"})
    listed = [] if request.kind == "table" else [each.model_dump(exclude={"blobs"}) for each in request.further_files]
    item = session.scalar(select(Media).where(Media.run_pk == run.pk, Media.key == request.key))
    if item is None:
        step = request.step
        if step is None:
            highest = select(func.max(Media.step)).where(Media.run_pk == run.pk, Media.name == request.name)
            counted = ~Media.rewound & (Media.committed | (Media.attempt == (attempt.number if attempt else SIDE)))
            step = 0 if (last := session.scalar(highest.where(counted))) is None else last + 1
            if step >= limits.STEP_MAGNITUDE:
                raise Invalid("step", "counting on would reach 2^53. Give a step.")
        item = Media(
            run_pk=run.pk,
            **request.model_dump(include={"key", "name", "kind", "caption"}),
            step=step,
            attempt=attempt.number if attempt else SIDE,
            position=places.take_for_record(session, run, attempt, request.step) if attempt else 0,
            created=now(session),
            replaces=request.replaces and attempt is not None,
            file=file,
            further_files=listed,
        )
        session.add(item)
    elif (item.name, item.kind, item.file, item.further_files) != (request.name, request.kind, file, listed):
        raise Conflict("This key was declared with another name, kind or file. Make a new key.", field="key")
    # This leaves out the captions.
    specs = [wire.FileSpec.model_construct(**dict(each)) for each in (request.file, *request.further_files)]
    missing = [] if item.committed else filesets.declare_for(session, who, item, specs, seconds)
    return DeclaredCheckpoint(id=item.key, missing=missing, state="kept" if item.committed else "pending")


def _check_files(request: wire.DeclareMedia) -> None:
    kind, further = request.kind, request.further_files
    if request.file.size > limits.CHECKPOINT_BYTES:
        raise Invalid("file.size", "a logged file is at most 1 TiB.")
    if further and kind in ("text", "file"):
        raise Invalid("further_files", f"a {kind} is one file. Log each by itself.")
    if kind != "table" and len(further) >= limits.MEDIA_LIST:
        raise Invalid("further_files", f"a list has at most {limits.MEDIA_LIST} items.")
    paths = {"file.path": request.file.path} if kind in wire.SHOWN_TYPES else {}
    paths |= {f"further_files[{number}].path": each.path for number, each in enumerate(further)}
    suffixes = tuple(_shown_types(kind))
    for field, path in paths.items():
        if not path.endswith(suffixes):
            raise Invalid(field, f"in an item of kind {kind}, it ends in {', '.join(suffixes)}. Log others as files.")


def _shown_types(kind: str) -> dict[str, str]:
    if kind == "table":
        return {suffix: type_ for types in wire.SHOWN_TYPES.values() for suffix, type_ in types.items()}
    return wire.SHOWN_TYPES.get(kind, {})


def content_type(item: Media, path: str) -> str | None:
    """It follows from the kind and the suffix alone, so that no content can make it one that a browser runs."""
    if item.kind == "text":
        return "text/plain; charset=utf-8"
    return _shown_types(item.kind).get(PurePosixPath(path).suffix)


def commit(session: Session, run: Run, media_id: str) -> Media:
    item = get(session, run, media_id, committed=False)
    if not item.committed:
        filesets.keep(session, item.fileset_id)
        item.committed = True
        if item.replaces:
            same = (Media.run_pk == run.pk, Media.name == item.name, Media.replaces, Media.committed)
            remove(session, run, session.scalars(select(Media).where(*same, Media.pk < item.pk)).all())
    return item


def remove(session: Session, run: Run, items: Sequence[Media]) -> None:
    """Their files go too, unless a fork shares them."""
    for item in items:
        session.delete(item)
    filesets.release(session, run.project_pk, {item.fileset_id for item in items})


def get(session: Session, run: Run, media_id: str, committed: bool = True) -> Media:
    item = session.scalar(select(Media).where(Media.run_pk == run.pk, Media.key == media_id))
    if item is None or (committed and not item.committed):
        raise NotFound(
            f"Run {run.id} has no media {media_id!r}. GET /api/v1/runs/{run.id}/media lists them.", field="media_id"
        )
    return item


def is_live() -> ColumnElement[bool]:
    later = aliased(Media)
    same = (later.run_pk == Media.run_pk, later.name == Media.name, later.step == Media.step)
    shadowed = exists().where(*same, later.attempt > Media.attempt, later.committed, ~later.rewound)
    return ~Media.rewound & ((Media.attempt == SIDE) | ~shadowed)


def page(
    session: Session, run: Run, name: str | None, step: int | None, superseded: bool, offset: int, limit: int
) -> Sequence[Media]:
    query = select(Media).where(Media.run_pk == run.pk, Media.committed, ~is_live() if superseded else is_live())
    if name is not None:
        query = query.where(Media.name == name)
    if step is not None:
        query = query.where(Media.step == step)
    return session.scalars(query.order_by(Media.name, Media.step, Media.pk).offset(offset).limit(limit)).all()


def names(session: Session, run: Run) -> list[wire.MediaName]:
    query = select(Media.name, Media.kind, func.count(), func.max(Media.step), func.max(Media.pk))
    query = query.where(Media.run_pk == run.pk, Media.committed, is_live()).group_by(Media.name, Media.kind)
    return [
        wire.MediaName(name=name, kind=kind, count=count, last_step=step, revision=newest)
        for name, kind, count, step, newest in sorted(session.execute(query))
    ]


def steps(session: Session, run: Run, name: str) -> list[int]:
    """An item that is shadowed shares its step with a live one, so only the rewound need leaving out."""
    standing = (Media.run_pk == run.pk, Media.name == name, Media.committed, ~Media.rewound)
    return list(session.scalars(select(Media.step).where(*standing).distinct().order_by(Media.step)))


def reply(run: Run, item: Media) -> wire.Media:
    return item.as_reply(wire.Media, id=item.key, run=run.id)


def rewind(session: Session, run: Run, applied: Rewind) -> None:
    place = tuple_(Media.attempt, Media.position)
    later = (place > tuple(applied.to), place <= tuple(applied.end))
    # One that has replaced its predecessors stays, or the run would have none.
    session.execute(update(Media).where(Media.run_pk == run.pk, ~Media.replaces, *later).values(rewound=True))


def copy(session: Session, source: Run, fork: Run, place: Place, step: int | None, rewinds: Sequence[Rewind]) -> None:
    """Give `fork` the media of `source` as they stood at `place`. The two share the files."""
    query = select(Media).where(Media.run_pk == source.pk, Media.committed).order_by(Media.pk)
    standing = [
        item
        for item in session.scalars(query.where(tuple_(Media.attempt, Media.position) <= tuple(place)))
        if not any(applied.undoes(Place(item.attempt, item.position)) for applied in rewinds)
        and (item.attempt != SIDE or step is None or item.step <= step)
    ]
    winners = {(item.name, item.step): item.attempt for item in sorted(standing, key=lambda item: item.attempt)}
    shared = ("key", "name", "kind", "step", "committed", "fileset_id", "created", "caption", "file", "further_files")
    for item in standing:
        if item.attempt in (SIDE, winners[item.name, item.step]):
            origin = SIDE if item.attempt == SIDE else INHERITED
            session.add(Media(run_pk=fork.pk, attempt=origin, position=0, **{n: getattr(item, n) for n in shared}))
