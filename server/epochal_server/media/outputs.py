"""A run holds one set of outputs for each node. A new one is declared in parts, and replaces the old one at once."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, delete, func, insert, select, update
from sqlalchemy.orm import Session

from epochal.protocol import limits
from epochal.protocol.contents import holds_tensors
from epochal.protocol.files import Declared, DeclareOutputs, FileSpec, node_folder
from epochal_server.auth.access import Principal
from epochal_server.blobs import filesets
from epochal_server.db import batches, now
from epochal_server.errors import Conflict, Invalid
from epochal_server.models import Job, Output, Run


def declare(session: Session, who: Principal, run: Run, request: DeclareOutputs, seconds: float) -> Declared:
    files = [file.model_copy(update={"path": node_folder(request.node) + file.path}) for file in request.files]
    specs = [FileSpec.model_construct(**dict(file)) for file in files]  # It leaves out the fields of an output.
    fileset_id = filesets.declare(session, who, run.project_pk, specs, seconds)
    known = select(Output.path, Output.sha256, Output.attempt).where(Output.run_pk == run.pk, Output.committed)
    since = {
        (path, sha256): attempt
        for paths in batches([file.path for file in files])
        for path, sha256, attempt in session.execute(known.where(Output.path.in_(paths)))
    }
    rows = [
        file.model_dump(include={"path", "size", "sha256", "executable", "link"})
        | {"fileset_id": fileset_id, "number": number, "run_pk": run.pk, "modified": file.modified.timestamp()}
        | {"attempt": run.attempt if file.link else since.get((file.path, file.sha256), run.attempt)}
        for number, file in enumerate(files)
    ]
    session.execute(insert(Output).values(node=request.node), rows)
    return Declared(id=fileset_id, missing=filesets.missing(session, fileset_id))


def commit(session: Session, run: Run, node: int, parts: Collection[str]) -> None:
    own = (Output.run_pk == run.pk) & (Output.node == node)
    known = _parts(session, own)
    if not known.issuperset(parts):
        raise Conflict("A part has expired, or is not of this run. Declare it again.", field="parts", code="undeclared")
    models = _models(session, run)
    _mark_outdated(session, run, node, parts)
    _remove(session, known.difference(parts))
    for part in parts:
        filesets.keep(session, part)
    session.execute(update(Output).where(own).values(committed=True))
    count, size = session.execute(select(func.count(), func.coalesce(func.sum(Output.size), 0)).where(own)).one()
    repeated = select(func.count() - func.count(Output.path.distinct())).where(
        Output.run_pk == run.pk, Output.committed
    )
    if count > limits.OUTPUT_FILES or size > limits.CHECKPOINT_BYTES:
        raise Invalid("parts", "a run's outputs are at most 100,000 files and 1 TiB.")
    if session.scalar(repeated):
        raise Invalid("parts", "a path is listed twice. List each file once.")
    if not _models(session, run) <= models:  # A script that saves in its own way has made progress too.
        session.execute(update(Job).where(Job.run_pk == run.pk).values(interruptions=0))


def _mark_outdated(session: Session, run: Run, node: int, parts: Collection[str]) -> None:
    """Model files that were the same on two nodes are copies of one model. Those that differed may be its shards."""
    committed = select(Output).where(Output.run_pk == run.pk, Output.committed)
    others = [file for file in session.scalars(committed.where(Output.node != node)) if holds_tensors(file.path)]
    if not others:
        return
    own = select(Output.path, Output.sha256, Output.committed, Output.fileset_id)
    rows = session.execute(own.where(Output.run_pk == run.pk, Output.node == node)).all()
    before = {row.path: row.sha256 for row in rows if row.committed}
    after = {row.path: row.sha256 for row in rows if row.fileset_id in parts}
    for file in others:
        path = node_folder(node) + file.path.removeprefix(node_folder(file.node))
        if before.get(path) == file.sha256 != after.get(path, file.sha256):
            file.outdated = True
    session.flush()


def clear(session: Session, run: Run) -> None:
    _remove(session, _parts(session, Output.run_pk == run.pk))


def _parts(session: Session, which: ColumnElement[bool]) -> set[str]:
    return set(session.scalars(select(Output.fileset_id).where(which).distinct()))


def _models(session: Session, run: Run) -> set[str]:
    query = select(Output.path, Output.sha256).where(Output.run_pk == run.pk, Output.committed)
    return {sha256 for path, sha256 in session.execute(query.execution_options(yield_per=1000)) if holds_tensors(path)}


def _remove(session: Session, parts: Collection[str]) -> None:
    for some in batches(sorted(parts)):
        session.execute(delete(Output).where(Output.fileset_id.in_(some)))
        for part in some:
            filesets.set_expiry(session, part, now(session))
