"""Checks a live installation: the database, every secret, every point and every blob."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sqlalchemy import select, union, update
from sqlalchemy.orm import Session

from epochal.protocol import batch, bins
from epochal_server.blobs import collector
from epochal_server.blobs.folder import FolderStore
from epochal_server.blobs.store import MOVED_KEY, Store, copy, is_blob_key, is_intact
from epochal_server.checkpoints import enforcement
from epochal_server.db import now, unless_disk_is_full
from epochal_server.db.functions import json_text
from epochal_server.errors import StartupError
from epochal_server.histograms import columns
from epochal_server.models import (
    Artifact,
    ArtifactVersion,
    Attempt,
    Blob,
    Checkpoint,
    DirectUpload,
    FilesetBlob,
    Garbage,
    Histogram,
    HistogramDigest,
    HistogramSeries,
    Job,
    JournalRow,
    Media,
    Output,
    Project,
    Run,
    Series,
)
from epochal_server.operations import resealing
from epochal_server.operations.backup import Progress
from epochal_server.operations.context import Context
from epochal_server.operations.keys import status
from epochal_server.projects import lookup
from epochal_server.scalars import chunks
from epochal_server.scalars.points import Summary

_STRAY_SECONDS = 7 * 24 * 3600


@dataclass
class Findings:
    blobs: int = 0
    points: int = 0
    problems: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)


def check(ctx: Context, repair: bool, backup: Path | None, progress: Progress) -> Findings:
    """Damaged blobs are always marked missing, so that the next save sends them again. Only `repair` deletes."""
    if repair and ctx.db.file and is_intact(ctx.store, MOVED_KEY, hashlib.sha256().hexdigest()):
        raise StartupError(f"The store {ctx.store.address} belongs to the database that this one moved to. Pass --db.")
    if backup and not (backup / "blobs").is_dir():
        raise StartupError(f"{backup} is not a backup: it has no folder of blobs.")
    findings = Findings()
    ctx.db.check_integrity()  # No repair may rest on what a damaged file says.
    with ctx.db.read() as session:
        _check_scalars(session, findings)
        _check_histograms(session, findings)
    findings.problems += status(ctx.db).problems if _has_secrets(ctx) else []
    with collector.paused(ctx.db):
        _check_blobs(ctx, findings, FolderStore(backup / "blobs", 0) if backup else None, progress)
        _check_strays(ctx, findings, repair)
    if findings.repaired:
        # A repaired checkpoint no longer needs others to be kept in its place.
        is_warned = json_text(Run.warnings, "checkpoints").is_not(None)
        lookup.for_each(ctx.db, is_warned, partial(enforcement.enforce, by_person=True))
    with ctx.db.read() as session:
        findings.problems += _incomplete(session)
    return findings


def _has_secrets(ctx: Context) -> bool:
    """A backup that has none needs no key."""
    with ctx.db.read() as session:
        census = resealing.census(session, thorough=True)
    return bool(census.sealed or census.plain)


def _check_scalars(session: Session, findings: Findings) -> None:
    for run_pk, run_id in session.execute(select(Run.pk, Run.id).where(Run.pk.in_(select(Series.run_pk)))).all():
        for name, series in chunks.load_series(session, run_pk).items():
            pks = [chunk.pk for chunk in chunks.load_index(session, series.pk)]
            try:
                summary = Summary.combine(Summary.of(points.live()) for points in chunks.load_points(session, pks))
            except ValueError as error:
                findings.problems.append(f"Run {run_id}, series {name!r}: {error}.")
                continue
            findings.points += summary.count
            if summary != series.summary:
                findings.problems.append(f"Run {run_id}, series {name!r}: its summary does not match its points.")
    journal = select(Run.id, JournalRow.batch).join(JournalRow)
    for run_id, data in session.execute(journal.execution_options(yield_per=8)):
        try:
            findings.points += sum(group.values.size for group in batch.decode(data))
        except ValueError as error:
            findings.problems.append(f"Run {run_id}, journal: {error}.")


def _check_histograms(session: Session, findings: Findings) -> None:
    for table in (Histogram, HistogramDigest):
        stored = select(Run.id, HistogramSeries.name, table.data).select_from(table).where(table.data.is_not(None))
        stored = stored.join(HistogramSeries).join(Run, Run.pk == HistogramSeries.run_pk)
        for run_id, name, data in session.execute(stored.execution_options(yield_per=256)):
            try:
                bins.decode(data or b"") if table is Histogram else columns.decode([data or b""])
            except ValueError as error:
                findings.problems.append(f"Run {run_id}, histograms {name!r}: {error}.")


def _check_blobs(ctx: Context, findings: Findings, backup: Store | None, progress: Progress) -> None:
    with ctx.db.read() as session:
        blobs = session.execute(select(Blob.pk, Blob.key, Blob.sha256, Blob.size, Blob.stored)).all()
    done, total = 0, sum(blob.size for blob in blobs)
    for pk, key, sha256, size, stored in blobs:
        intact = is_intact(ctx.store, key, sha256)
        if not intact and backup and copy(backup, ctx.store, key, sha256, size):
            intact, stored = True, False
        if intact != stored:
            is_recorded = False
            with unless_disk_is_full():
                with ctx.db.write() as session:
                    session.execute(update(Blob).where(Blob.pk == pk, Blob.key == key).values(stored=intact))
                is_recorded = True
            if intact and not is_recorded:
                findings.problems.append(f"Blob {key} is whole, but the disk is full. Make room, and run this again.")
            elif intact:
                findings.repaired.append(f"Blob {key} is whole again.")
            else:
                findings.problems.append(f"Blob {key} is missing or fails its checksum.")
        findings.blobs += intact
        done += size
        progress(done, total)


def _check_strays(ctx: Context, findings: Findings, repair: bool) -> None:
    # A blob's row is made before its file, so listing the files first never mistakes a new blob for a stray.
    keys = set(filter(is_blob_key, ctx.store.keys()))
    found = len(keys)
    with ctx.db.read() as session:
        keys.difference_update(*(session.scalars(select(table.key)) for table in (Blob, DirectUpload, Garbage)))
    if 2 * len(keys) > found:  # A crash leaves a few at most.
        findings.problems.append(
            f"The database does not know {len(keys)} of the {found} blobs in {ctx.store.address}. It may have been"
            " emptied or replaced by an older one, so none is deleted. Check --data and --db, or restore a backup."
        )
        return
    for key in sorted(keys & set(ctx.store.keys())):
        if repair and is_intact(ctx.store, key, Path(key).stem):
            # It may belong to a newer database. Putting that database back also cancels the deletion.
            with ctx.db.write() as session:
                session.merge(Garbage(key=key, after=now(session) + _STRAY_SECONDS))
            findings.repaired.append(f"The server will delete {key} in a week: it is whole, but nothing uses it.")
        elif repair:
            ctx.store.delete(key)
            findings.repaired.append(f"Deleted {key}, which nothing used.")
        else:
            findings.problems.append(f"Nothing uses {key}. --repair deletes it.")


def _incomplete(session: Session) -> Iterator[str]:
    lacking = select(FilesetBlob.fileset_id).join(Blob).where(~Blob.stored)
    kept = select(Run.id, Checkpoint.id, Checkpoint.step).join(Checkpoint).where(Checkpoint.state == "kept")
    for run_id, checkpoint_id, step in session.execute(kept.where(Checkpoint.fileset_id.in_(lacking))):
        yield f"Checkpoint {checkpoint_id} (run {run_id}, step {step}) is damaged: it lacks a blob."
    logged = select(Run.id, Media.kind, Media.name, Media.step).join(Media).where(Media.committed)
    for run_id, kind, name, step in session.execute(logged.where(Media.fileset_id.in_(lacking))):
        yield f"The {kind} {name!r} (run {run_id}, step {step}) is damaged: it lacks a blob."
    versions = select(Project.name, Artifact.name, ArtifactVersion.number).join_from(ArtifactVersion, Artifact)
    for project, name, number in session.execute(versions.join(Project).where(ArtifactVersion.fileset_id.in_(lacking))):
        yield f"The artifact {project}/{name}:v{number} is damaged: it lacks a blob."
    outputs = select(Run.id).join(Output).where(Output.committed, Output.fileset_id.in_(lacking))
    for run_id in session.scalars(outputs.distinct()):
        yield f"The outputs of run {run_id} are damaged: they lack a blob."
    with_code = (select(Run.id).join(user).where(user.code_id.in_(lacking)) for user in (Job, Attempt))
    for run_id in session.scalars(union(*with_code)):
        yield f"The code snapshot of run {run_id} is damaged: it lacks a blob."
