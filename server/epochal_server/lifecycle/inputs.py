"""The checkpoints and artifacts that a job reads: naming them, keeping them, resolving them, and letting them go.

A job is locked before the runs that it reads. A hold changes only under both locks, so no pruning can miss it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import exists, select, true
from sqlalchemy.orm import Session

from epochal.protocol.chains import Reference, check_inputs, parse_reference
from epochal.protocol.runs import ENDED
from epochal_server import db
from epochal_server.auth.access import Principal, require
from epochal_server.checkpoints import enforcement, selectors, undo
from epochal_server.errors import ApiError, Forbidden, Gone, Invalid, NotFound
from epochal_server.lifecycle import artifact_inputs, predecessors
from epochal_server.lifecycle.status import may_yet_finish
from epochal_server.models import Alias, ArtifactVersion, Checkpoint, Input, Job, Project, Run, Sweep, Trial
from epochal_server.projects import lookup

_IN_RUNNING_SWEEP = exists().where(Trial.run_pk == Run.pk, Sweep.pk == Trial.sweep_pk, Sweep.status == "running")
_IS_NEEDED = Run.status.not_in(ENDED) | _IN_RUNNING_SWEEP
"""A trial keeps its inputs for the trials that come after it."""


class NotYet(Exception):
    """An input names nothing, but its run is still going."""


class Missing(NamedTuple):
    reason: str
    may_come: bool


def of(session: Session, run: Run) -> Sequence[Input]:
    return session.scalars(select(Input).where(Input.run_pk == run.pk).order_by(Input.number)).all()


def name(session: Session, who: Principal, project: Project, path: str, ref: str, may_come: bool) -> Input:
    """A row for what `who` asks for, which belongs to no job yet. With `may_come`, a predecessor may yet make it."""
    word, selector = parse_reference(ref)
    row = Input(path=path, ref=ref, held=True, privileged=False)
    if word is None:
        require(who, "read")  # An alias may come to name anyone's checkpoint.
        return row
    if artifact := artifact_inputs.name(session, who, project, word, selector, may_come):
        row.artifact, row.ref = artifact, f"{artifact_inputs.ARTIFACT}{artifact}:{selector.removeprefix('@')}"
        return row
    source = predecessors.find(session, who, project.name, word.removeprefix(artifact_inputs.RUN), "inputs")
    if source.project_pk != project.pk:
        raise Invalid(
            "inputs",
            f"run {source.id} is in the project {source.project.name!r}, and the job in {project.name!r}."
            " A job reads only its own project, so submit it there.",
        )
    row.ref, row.source_pk, row.source_id = str(Reference(source.id, selector)), source.pk, source.id
    row.step = selectors.step_of(selector)
    if row.step is None and selector not in ("best", "latest") and not selector.startswith("@"):
        row.checkpoint_id = selector
    return row


def check(session: Session, project: Project, rows: Iterable[Input], pending: Collection[int]) -> None:
    """Refuse an input that names nothing and cannot come to. A `pending` predecessor may yet set an alias."""
    for row in rows:
        try:
            _select(session, project, row)
        except NotYet:
            continue
        except (NotFound, Gone) as error:
            if row.checkpoint_id or row.version_id or not (row.source_pk in pending if row.source_pk else pending):
                raise type(error)(_explain(row, error), field="inputs", code=error.code) from None


def replace(
    session: Session,
    who: Principal,
    run: Run,
    job: Job,
    given: Mapping[str, str],
    pending: Collection[int],
    anew: Collection[str],
) -> None:
    """An input that stays as it was also stays resolved, unless it is asked for `anew` and may have moved."""
    try:
        check_inputs(given)  # A change to a job adds to the inputs that it has.
    except ValueError as error:
        raise Invalid("inputs", f"{error}.") from None
    old = {(row.path, row.ref): row for row in of(session, run)} if job.inputs else {}
    rows = [name(session, who, run.project, path, ref, bool(pending)) for path, ref in given.items()]
    sources = _lock_sources(session, [*old.values(), *rows])
    for number, row in enumerate(rows):
        row.run_pk, row.number = run.pk, number
        row.privileged = who.user == run.owner and who.has("admin", project=run.project.name)
        same = old.get((row.path, row.ref))
        if same and same.attempt and not (row.path in anew and _may_have_moved(session, run, row, same, pending)):
            row.attempt, row.source_pk, row.source_id = same.attempt, same.source_pk, same.source_id
            row.checkpoint_id, row.step = same.checkpoint_id, same.step
            row.version_id, row.version = same.version_id, same.version
    _bring_back(session, rows)
    check(session, run.project, rows, pending)
    for row in old.values():
        session.delete(row)
    session.flush()
    session.add_all(rows)
    job.inputs = {row.path: row.ref for row in rows}
    _enforce(session, sources)


def _may_have_moved(session: Session, run: Run, row: Input, resolved: Input, pending: Collection[int]) -> bool:
    if row.checkpoint_id or row.step is not None:
        return False
    if row.source_pk in pending if row.source_pk else pending:
        return True
    try:
        return _select(session, run.project, row).id != (resolved.checkpoint_id or resolved.version_id)
    except (NotYet, ApiError):
        return True


def hold_again(session: Session, run: Run) -> None:
    """For a job that is resumed."""
    sources = _lock_sources(session, rows := of(session, run))
    _bring_back(session, rows)
    for row in rows:
        row.held = True
    check(session, run.project, [row for row in rows if row.checkpoint_id or row.version_id], ())
    _enforce(session, sources)


def why_missing(session: Session, run: Run) -> Missing | None:
    """Why an input cannot be resolved now. One that never can be comes first."""
    later = None
    for row in of(session, run):
        try:
            _select(session, run.project, row)
        except NotYet as error:
            later = later or Missing(f"{row.path}={row.ref} names nothing yet. {error}", may_come=True)
        except ApiError as error:
            return Missing(_explain(row, error), may_come=False)
    return later


def waiting_alike(session: Session) -> list[list[int]]:
    """The jobs that wait for an input, grouped so that `why_missing` gives one verdict for each group."""
    query = select(Run.pk, Run.project_pk, Input.source_pk, Input.ref, Input.checkpoint_id).select_from(Job)
    wanted: dict[int, set[object]] = defaultdict(set)
    for pk, *named in session.execute(query.join(Run).join(Input).where(Job.waits_for == "input")):
        wanted[pk].add(tuple(named))
    groups: dict[object, list[int]] = defaultdict(list)
    for pk, rows in wanted.items():
        groups[frozenset(rows)].append(pk)
    return list(groups.values())


def lock(session: Session, run: Run) -> list[Run]:
    """Until the transaction ends, what the job's unresolved inputs name stays as it is."""
    rows = [row for row in of(session, run) if not row.attempt]
    aliases = sorted({row.ref[1:] for row in rows if row.source_pk is None and not row.artifact})
    for alias in aliases:
        db.lock(session, f"alias {run.project_pk} {alias}")
    for row in rows:
        _follow_sweep(session, run, row)
    named = select(Checkpoint.run_pk).join(Alias).where(Alias.project_pk == run.project_pk, Alias.name.in_(aliases))
    return _lock_sources(session, rows, session.scalars(named).all() if aliases else ())


def resolve(session: Session, run: Run, sources: Sequence[Run]) -> None:
    """Record what each input names. `sources` come from `lock`, after which `why_missing` has found nothing."""
    for row in of(session, run):
        if not row.attempt:
            _follow_sweep(session, run, row)
            found, row.attempt = _select(session, run.project, row), run.attempt + 1
            if isinstance(found, ArtifactVersion):
                row.version_id, row.version = found.id, found.number
            else:
                row.source_pk, row.source_id = found.run_pk, session.get_one(Run, found.run_pk).id
                row.checkpoint_id, row.step = found.id, found.step
    _enforce(session, sources)


def _follow_sweep(session: Session, run: Run, row: Input) -> None:
    """Trials are compared with each other, so all read what the first one did."""
    sweep = select(Trial.sweep_pk).where(Trial.run_pk == run.pk).scalar_subquery().correlate(None)
    alike = select(Input).join(Trial, Trial.run_pk == Input.run_pk).where(Trial.sweep_pk == sweep)
    if first := session.scalar(alike.where(Input.ref == row.ref, Input.attempt > 0, Input.held).limit(1)):
        row.version_id, row.version = first.version_id, first.version
        row.source_pk, row.source_id, row.checkpoint_id = first.source_pk, first.source_id, first.checkpoint_id


def _select(session: Session, project: Project, row: Input) -> Checkpoint | ArtifactVersion:
    if row.artifact:
        return artifact_inputs.select(session, project, row)
    if row.source_pk is None:
        return selectors.by_alias(session, project, row.ref[1:])
    source = session.get(Run, row.source_pk, populate_existing=True)
    if source is None or source.deleted is not None:
        raise NotFound(f"Run {row.source_id} has been deleted.")
    try:
        checkpoint = selectors.select_kept(session, source, row.checkpoint_id or parse_reference(row.ref).selector)
    except NotFound as error:
        if not row.checkpoint_id and may_yet_finish(source.status, source.ended, source.deleted, db.now(session)):
            raise NotYet(error.detail) from None
        raise
    if checkpoint.run_pk != source.pk:
        raise NotFound(f"That checkpoint belongs to another run than {source.id}. Name that run.")
    return checkpoint


def _explain(row: Input, error: Exception) -> str:
    return f"The input {row.path}={row.ref} names nothing. {error}"


def _lock_sources(session: Session, rows: Iterable[Input], others: Iterable[int] = ()) -> list[Run]:
    pks = sorted({*others, *(row.source_pk for row in rows if row.source_pk)}, reverse=True)
    sources = [source for pk in pks if (source := lookup.find_locked(session, Run.pk == pk))]
    session.flush()
    for loaded in list(session):  # They may have been read before the locks were taken.
        if isinstance(loaded, Checkpoint | Alias):
            session.expire(loaded)
    return sources


def _bring_back(session: Session, rows: Iterable[Input]) -> None:
    for row in rows:
        checkpoint = session.get(Checkpoint, row.checkpoint_id) if row.checkpoint_id else None
        if checkpoint and checkpoint.run_pk == row.source_pk and checkpoint.state == "pruned":
            undo.bring_back(session, checkpoint)


def _enforce(session: Session, sources: Iterable[Run], by_person: bool = False) -> None:
    for source in sources:
        enforcement.enforce(session, source, by_person)


def needed_by(session: Session, source: Run) -> str | None:
    """A job that has yet to read one of the run's checkpoints, or is reading it."""
    query = select(Run.id).join(Input).where(Input.held == true(), Input.source_pk == source.pk, _IS_NEEDED)
    return session.scalar(query.limit(1))


def needing(session: Session, version: ArtifactVersion) -> str | None:
    """A job that has this version as an input, or would get it if it started now."""
    artifact = version.artifact
    named = (Input.held == true(), Input.artifact == artifact.name, Run.project_pk == artifact.project_pk, _IS_NEEDED)
    rows = session.execute(select(Run.id, Input).join(Input).where(*named))
    for run_id, row in {(row.ref, row.version): (run_id, row) for run_id, row in rows}.values():
        with suppress(NotFound):
            if _select(session, artifact.project, row).id == version.id:
                return str(run_id)
    return None


def release(session: Session, run: Run) -> None:
    """What this prunes can be brought back for a day, unless the job has finished, since it may be resumed."""
    sources = _lock_sources(session, rows := [row for row in of(session, run) if row.held])
    for row in rows:
        row.held = False
    _enforce(session, sources, by_person=run.status != "finished")


def release_unneeded(database: db.Database) -> None:
    """A job's end does not do this itself, because it may come about under the lock of any other run."""
    holds = Run.pk.in_(select(Input.run_pk).where(Input.held == true()))
    lookup.for_each(database, holds & ~_IS_NEEDED, release)


def to_score(session: Session, who: Principal, source: Run, selector: str) -> tuple[Checkpoint, bool]:
    """For a job's token: the input that the selector names, and whether its scores count as the owner's."""
    query = (
        select(Input.checkpoint_id, Input.privileged).join(Run).where(Input.source_pk == source.pk, Input.attempt > 0)
    )
    own = dict(session.execute(query.where(Run.id == who.run_id, Run.attempt == who.attempt)).all())
    checkpoint = selectors.select_kept(session, source, selector) if own else None
    if checkpoint is None or checkpoint.id not in own:
        raise Forbidden(
            "A job's token scores only its own checkpoints and its inputs, which `run.inputs` has. Pass another token"
            " as a secret."
        )
    return checkpoint, own[checkpoint.id] or who.user == source.owner
