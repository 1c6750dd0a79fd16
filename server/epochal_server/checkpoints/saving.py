"""Saving a checkpoint (declare, upload, commit), and changing one."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from epochal.protocol import contents
from epochal.protocol.base import spell
from epochal.protocol.batch import Group
from epochal.protocol.checkpoints import DeclareCheckpoint, DeclaredCheckpoint
from epochal.protocol.files import Span
from epochal_server import audit
from epochal_server.auth.access import Principal, may_manage
from epochal_server.blobs import filesets, spans
from epochal_server.checkpoints import (
    enforcement,
    evidence,
    resting,
    scores,
    selectors,
    settling,
    sound,
    undo,
    warnings,
)
from epochal_server.db import now
from epochal_server.errors import Conflict, NotFound
from epochal_server.models import SAVE_ORDER, WITH_FILES, Attempt, Checkpoint, Job, Run
from epochal_server.projects import lookup
from epochal_server.scalars import compactor, journal, nonfinite, places, reads
from epochal_server.scalars.points import INHERITED

_PAGE = 1000
_PAGE_FILES = 20_000


def declare(
    session: Session,
    who: Principal,
    run: Run,
    attempt: Attempt,
    request: DeclareCheckpoint,
    taken: float,
    seconds: float,
) -> DeclaredCheckpoint:
    """The first declaration fixes the checkpoint's place in the log. A repeat renews it for `seconds`."""
    checkpoint = session.scalar(select(Checkpoint).where(Checkpoint.run_pk == run.pk, Checkpoint.key == request.key))
    files = [file.model_dump(exclude={"blobs"}) for file in request.files]
    if checkpoint is None:
        _log_metrics(session, run, attempt, request)
        if not request.dropped:
            scores.take_back(session, attempt, request.step)
        checkpoint = Checkpoint(
            id=secrets.token_hex(10),
            run_pk=run.pk,
            **request.model_dump(include={"key", "kind", "stage", "export", "interim", "parts", "nan_tensors", "step"}),
            state="pending",
            attempt=attempt.number,
            position=places.take(session, run, attempt, request.step),
            size=sum(file.size for file in request.files),
            files=files,
            results=run.results,
            created=now(session),
            taken=taken,
            superseded=sound.is_undone(run, attempt.number),
            given_scores={name: spell(value) for name, value in request.metrics.items()},
        )
        earlier = _of_stage(session, run, request.stage)
        checkpoint.export = contents.is_export(checkpoint, earlier)
        checkpoint.diverged = contents.has_diverged(checkpoint, request.tensors, earlier)
        if run.watched and request.tensors and not checkpoint.diverged:
            nonfinite.note_healthy_weights(run)
        session.add(checkpoint)
        session.flush()
        settling.move_on(session, run, attempt.number, dict.fromkeys(request.metrics, request.step))
        scores.fill(session, run, [checkpoint])

    missing = []
    if checkpoint.state == "pending" and request.dropped:
        undo.discard(session, checkpoint, f"dropped:{request.dropped}")
    elif checkpoint.state == "pending":
        if checkpoint.step != request.step or not _are_alike(checkpoint.files, files):
            raise Conflict("This key was declared with another step or other files. Make a new key.", field="key")
        missing = filesets.declare_for(session, who, checkpoint, request.files, seconds)
        _give_checksums(session, checkpoint, {file.path: file.sha256 for file in request.files if file.sha256})
    return DeclaredCheckpoint(id=checkpoint.id, missing=missing, state=checkpoint.state)


def declaration(session: Session, run: Run, key: str) -> DeclaredCheckpoint:
    checkpoint = session.scalar(select(Checkpoint).where(Checkpoint.run_pk == run.pk, Checkpoint.key == key))
    if checkpoint is None:
        raise NotFound(f"Run {run.id} has declared no checkpoint with the key {key!r}.", field="key")
    fileset_id = checkpoint.fileset_id if checkpoint.state == "pending" else None
    # A host that hears that none of its blobs is missing deletes its part.
    if checkpoint.state == "pending" and (fileset_id is None or spans.uncovered(session, fileset_id)):
        raise NotFound(f"The declaration with the key {key!r} is not whole yet. Ask again later.", field="key")
    missing = filesets.missing(session, fileset_id) if fileset_id else []
    return DeclaredCheckpoint(id=checkpoint.id, missing=missing, state=checkpoint.state)


def _are_alike(known: list[dict[str, Any]], given: list[dict[str, Any]]) -> bool:
    """Either may lack a file's checksum."""
    return len(known) == len(given) and all(
        a | {"sha256": a["sha256"] or b["sha256"]} == b | {"sha256": b["sha256"] or a["sha256"]}
        for a, b in zip(known, given, strict=True)
    )


def _give_checksums(session: Session, checkpoint: Checkpoint, checksums: Mapping[str, str]) -> None:
    known = {file["path"]: file["sha256"] for file in checkpoint.files}
    if new := {path: sha256 for path, sha256 in checksums.items() if known.get(path) != sha256}:
        filesets.give_checksums(session, checkpoint.fileset_id, new)
        checkpoint.files = [file | {"sha256": new.get(file["path"], file["sha256"])} for file in checkpoint.files]


def _declared(session: Session, run: Run, checkpoint_id: str) -> Checkpoint:
    checkpoint = session.get(Checkpoint, checkpoint_id)
    if checkpoint is None or checkpoint.run_pk != run.pk:
        raise NotFound(
            f"Run {run.id} has declared no checkpoint {checkpoint_id!r}. Declare it first.", field="checkpoint_id"
        )
    return checkpoint


def extend(session: Session, who: Principal, run: Run, checkpoint_id: str, part: Sequence[Span]) -> list[str]:
    """Returns the blobs among these that are missing."""
    checkpoint = _declared(session, run, checkpoint_id)
    if checkpoint.state != "pending":
        return []
    return spans.extend(session, who, run.project_pk, checkpoint.fileset_id, part)


def _of_stage(session: Session, run: Run, stage: int) -> list[Checkpoint]:
    """What a new checkpoint is judged against, the oldest first."""
    base = session.get(Checkpoint, run.forked_checkpoint) if run.forked_checkpoint else None
    return [c for c in (base, *settling.live(session, run, WITH_FILES)) if c and c.stage == stage]


def _log_metrics(session: Session, run: Run, attempt: Attempt, request: DeclareCheckpoint) -> None:
    """A checkpoint's metrics are also logged at its step, unless its attempt has done so."""
    step, metrics = request.step, request.metrics
    there = reads.at_steps(session, run, list(metrics), [step])
    own = [attempt.number, INHERITED] if run.continues_attempt and attempt.number == 1 else [attempt.number]
    logged = {name for (name, _), points in there.items() if np.isin(points.live().attempts, own).any()}
    if names := tuple(name for name in metrics if name not in logged):
        time = np.array([round((request.saved.timestamp() if request.saved else now(session)) * 1e6)])
        group = Group(names, np.zeros(1, np.int64), np.array([step]), time, np.array([[metrics[n] for n in names]]))
        attempt.position += 1
        arrival = journal.prepare(session, run, attempt.number, attempt.position, [group])
        journal.append(session, [arrival])
        places.follow(session, run, attempt, arrival.groups)
        scores.take(session, run, attempt, arrival.groups)


def commit(session: Session, run: Run, checkpoint_id: str, checksums: Mapping[str, str] = {}) -> Checkpoint:
    """Make the checkpoint real and apply the policy, in one transaction."""
    checkpoint = _declared(session, run, checkpoint_id)
    if checkpoint.state != "pending":
        return checkpoint
    filesets.keep(session, checkpoint.fileset_id)
    if path := spans.uncovered(session, checkpoint.fileset_id):
        message = f"The blobs of {path!r} do not cover it exactly. Declare them all, then commit."
        raise Conflict(message, field="files", code="blobs_missing")
    _give_checksums(session, checkpoint, checksums)
    checkpoint.state = "kept"
    run.booked = False  # One that arrives after the run's end changes what was kept.
    # `+ 0` keeps the database from walking the index of steps, which also has all that are at rest.
    passed = (*settling.is_live(run), Checkpoint.awaits_restore, Checkpoint.step + 0 < checkpoint.step)
    if not checkpoint.diverged and not checkpoint.export:
        session.execute(update(Checkpoint).where(*passed).values(awaits_restore=False))
    if checkpoint.diverged and "divergence" not in run.warnings:
        healthy = (c for c in selectors.restorable(session, run) if c.stage == checkpoint.stage)
        run.warn("divergence", [warnings.of_divergence(checkpoint, next(healthy, None))])
    session.execute(update(Job).where(Job.run_pk == run.pk).values(interruptions=0))
    compactor.fold(session, run)
    enforcement.enforce_routinely(session, run)
    if run.needs_checkpoint and _can_replace(checkpoint, session.get_one(Checkpoint, run.needs_checkpoint)):
        run.needs_checkpoint = None
        if source := lookup.find_locked(session, Run.id == run.forked_run):
            enforcement.enforce(session, source)
    return checkpoint


def _can_replace(own: Checkpoint, base: Checkpoint) -> bool:
    return not own.diverged and own.stage >= base.stage and (not own.export or bool(base.export))


def hand_over(session: Session, run: Run, previous: Attempt) -> None:
    """A new attempt begins: protect the checkpoint that it should restore, and give up unfinished uploads."""
    settling.end(session, run, previous)
    places.close(session, run, previous, previous.position)
    if newest := next((c for c in selectors.restorable(session, run) if c.run_pk == run.pk), None):
        newest.awaits_restore = True
        resting.disturb(run, newest)
    for checkpoint in settling.live(session, run):
        if checkpoint.state == "pending":
            undo.discard(session, checkpoint, "abandoned")


def hold(session: Session, who: Principal, run: Run, selector: str) -> Checkpoint:
    """The checkpoint that is about to be pinned or aliased. That brings it back, if it can be."""
    checkpoint = selectors.select_in_run(session, run, selector).checkpoint
    _check_own(run, checkpoint)
    if checkpoint.state == "pruned":
        undo.bring_back(session, checkpoint)
    note_holder(who, run, selectors.require_kept(checkpoint))
    return checkpoint


def note_holder(who: Principal, run: Run, checkpoint: Checkpoint) -> None:
    """Note whether only colleagues hold it. Call this for a new hold, before the policy is enforced."""
    if may_manage(who, run):
        checkpoint.held_by_guest = False
    elif not any(reason.startswith(("pinned", "alias:", "fork:")) for reason in checkpoint.kept_by):
        checkpoint.held_by_guest = True


def pin(session: Session, run: Run, checkpoint: Checkpoint, pinned: bool) -> None:
    _check_own(run, checkpoint)
    audit.note(session, checkpoint=checkpoint.id, step=checkpoint.step)
    checkpoint.pinned = pinned
    _enforce_for(session, run, checkpoint, may_prune=not pinned)


def set_scores(
    session: Session, run: Run, checkpoint: Checkpoint, metrics: Mapping[str, float], as_owner: bool
) -> None:
    _check_own(run, checkpoint)
    given = {name: spell(value) for name, value in metrics.items()}
    audit.note(session, checkpoint=checkpoint.id, step=checkpoint.step, scores=given)
    is_correction = not checkpoint.verified.isdisjoint(given)
    if as_owner:
        checkpoint.given_scores = checkpoint.given_scores | given
        settling.settle(checkpoint, given)
        for metric in () if is_correction else set(run.ranked_metrics).intersection(given):
            evidence.note_late(run, metric)
    else:
        checkpoint.guest_scores = checkpoint.guest_scores | given
    _enforce_for(session, run, checkpoint, may_prune=is_correction)


def _enforce_for(session: Session, run: Run, changed: Checkpoint, may_prune: bool) -> None:
    resting.disturb(run, changed)
    if may_prune:
        enforcement.enforce(session, run, by_person=True)
    else:
        enforcement.enforce_routinely(session, run)


def _check_own(run: Run, checkpoint: Checkpoint) -> None:
    if checkpoint.run_pk != run.pk:
        raise Conflict(f"That checkpoint belongs to another run than {run.id}. Change it there.")


def page(session: Session, run: Run, state: str, offset: int) -> tuple[list[Checkpoint], bool]:
    """The next ones in order, and whether there are more."""
    query = select(Checkpoint).where(Checkpoint.run_pk == run.pk, Checkpoint.state == state).order_by(*SAVE_ORDER)
    query = query.options(WITH_FILES).offset(offset).limit(_PAGE + 1).execution_options(yield_per=8)
    found: list[Checkpoint] = []
    files = 0
    with session.scalars(query) as rows:
        for checkpoint in rows:
            if len(found) == _PAGE or files >= _PAGE_FILES:
                return found, True
            found.append(checkpoint)
            files += len(checkpoint.files)
    return found, False
