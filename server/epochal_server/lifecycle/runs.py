"""Creating, opening, editing, cancelling and resuming runs."""

import secrets
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import flag_modified

from epochal.protocol import limits
from epochal.protocol.base import check_config, merge_config
from epochal.protocol.runs import COLORS, ENDED, EditRun, FinishAttempt, ReportAttempt, Settings, StartRun
from epochal.protocol.secrets import mask_config, mask_environment
from epochal.protocol.settings import as_config
from epochal_server import audit
from epochal_server.auth.access import Principal, require_run
from epochal_server.checkpoints import enforcement
from epochal_server.db import lock, now
from epochal_server.errors import Conflict, Invalid, NotFound
from epochal_server.lifecycle import attempts, inputs, overrides, rollbacks
from epochal_server.models import Attempt, Job, Run
from epochal_server.projects import events, lookup, projects
from epochal_server.search import facts


def create(session: Session, who: Principal, project: str, settings: Settings, run_id: str | None = None) -> Run:
    run_id = run_id or secrets.token_hex(6)
    _, home = projects.enter(session, who, project, "log", "submit")
    before = select(Run.color).where(Run.project_pk == home.pk, Run.deleted.is_(None)).order_by(Run.pk.desc()).limit(1)
    color = session.scalar(before)
    run = Run(
        id=run_id,
        project=home,
        color=0 if color is None else (color + 1) % COLORS,
        name=settings.name or run_id,
        owner=who.user,
        group=settings.group,
        status="queued",
        tags=settings.tags,
        config=mask_config(settings.config),
        created=now(session),
    )
    session.add(run)
    session.flush()
    facts.index(session, run)
    return run


def start(session: Session, who: Principal, request: StartRun, lease: float) -> Run:
    who = projects.admit(session, who, request.project, "log")
    run = started = None
    if request.id:
        lock(session, f"run {request.id}")
        run = lookup.find_locked(session, Run.id == request.id)
    if run is not None:
        _check_may_open(who, run, request)
    elif request.resume == "must":
        raise NotFound(f'There is no run {request.id!r} to resume. Check the id, or pass resume="allow".', field="id")
    else:
        run = create(session, who, request.project, request, request.id)
        if request.created:
            run.created = started = request.created.timestamp()
    attempts.start(session, run, lease, started)
    _apply_script_settings(session, run, request)
    return run


def _check_may_open(who: Principal, run: Run, request: StartRun) -> None:
    exists, busy = partial(Conflict, field="id", code="run_exists"), partial(Conflict, field="id", code="run_busy")
    if run.deleted is not None:
        raise exists(f"Run {run.id} is in the trash. Undelete it, or choose another id.")
    if run.project.name != request.project:
        where = f"the project {run.project.name!r}" if who.sees(run.project.name) else "another project"
        raise exists(f"Run {run.id} belongs to {where}. Choose another id.")
    if request.resume == "never":
        raise exists(f'Run {run.id} already exists. Pass resume="allow" to continue it, or choose another id.')
    require_run(who, run, "write")
    if run.is_job and run.status not in ENDED:
        raise busy(f"Run {run.id} is a job that is {run.status}. Cancel it first.")
    if run.status == "running" and not request.takeover:
        raise busy(f"Run {run.id} is running elsewhere. Try again once it has ended.")


def _apply_script_settings(session: Session, run: Run, settings: Settings) -> None:
    """What a job or a fork set wins over what the script says."""
    in_force = merge_config(as_config(run.overrides), run.applied)
    config = merged_config(merge_config(run.config, settings.config), in_force)
    describe(session, run, config, list(dict.fromkeys([*run.tags, *settings.tags])))
    if settings.name and (run.name == run.id or not (run.is_job or run.forked_run)):
        run.name = settings.name
    run.group = (run.group or settings.group) if run.is_job else (settings.group or run.group)
    if settings.policy is not None and settings.policy.layer() != run.script_policy:
        run.script_policy = settings.policy.layer()
        enforcement.enforce_changed(session, run)


def describe(session: Session, run: Run, config: dict[str, object], tags: list[str]) -> None:
    config = mask_config(config)
    if repr((config, tags)) != repr((run.config, run.tags)):  # Unlike ==, this tells 1 from True.
        run.config, run.tags = config, tags
        flag_modified(run, "config")
        facts.index(session, run)


def merged_config(base: dict[str, object], overrides: dict[str, object]) -> dict[str, object]:
    try:
        return check_config(merge_config(base, overrides))
    except ValueError as error:
        raise Invalid("config", f"{error}.") from None


def report(session: Session, run: Run, attempt: Attempt, request: ReportAttempt) -> None:
    if request.applied is not None:
        run.applied = mask_config(merged_config(run.applied, request.applied))
        flag_modified(run, "applied")
        overrides.warn_of_unused(session, run)
    if request.late:
        overrides.warn_of_late(run, request.late)
    if request.settings or request.applied:
        _apply_script_settings(session, run, request.settings or Settings())
        rollbacks.warn_of_unknown(session, run)
    if request.saves_on_request:
        attempt.saves_on_request = True
    if request.dropped is not None:
        attempt.dropped = max(attempt.dropped, request.dropped)
    if request.environment:
        # A job's folder is no checkout, so its code's version is the one recorded when it was submitted.
        reported = mask_environment(request.environment.model_dump(exclude_none=True))
        attempt.environment = {**(attempt.environment or {}), **reported}
        attempt.allocations[0].host = request.environment.host or attempt.host
        attempt.commit = attempt.environment.get("git", {}).get("commit")


def edit(session: Session, run: Run, request: EditRun) -> None:
    labels = _labels(run)
    if request.name is not None:
        run.name = request.name
    if request.color is not None:
        run.color = request.color
    if "group" in request.model_fields_set:
        run.group = request.group
    tags = [*(run.tags if request.tags is None else request.tags), *(request.add_tags or ())]
    tags = [tag for tag in dict.fromkeys(tags) if tag not in (request.remove_tags or ())]
    if len(tags) > limits.TAGS_PER_RUN:
        raise Invalid("add_tags", f"a run has at most {limits.TAGS_PER_RUN} tags. Remove some.")
    if tags != run.tags:
        describe(session, run, run.config, tags)
    if request.notes is not None:
        if request.notes_were is not None and run.notes not in (request.notes_were, request.notes):
            raise Conflict("Someone has changed the notes meanwhile. Read theirs first.", field="notes")
        audit.note(session, notes_edited=run.notes != request.notes or None)
        run.notes = request.notes
    audit.note(session, **audit.differences(labels, _labels(run)))


def _labels(run: Run) -> dict[str, object]:
    return {"name": run.name, "group": run.group, "tags": list(run.tags), "color": run.color}


def cancel(session: Session, run: Run) -> None:
    """A running job stays `running` until its worker reports that all its processes are gone."""
    if run.status in ENDED and run.status != "lost":
        return
    attempt = attempts.current(session, run)
    if not run.cancel_requested and run.status == "running":
        events.record(session, run, "cancel_requested")
    run.cancel_requested = True
    if not attempt or attempt.state in ("expired", "ended"):
        attempts.retire(session, run)
        attempts.move(session, run, "cancelled")
    elif attempt.state == "pending" or not attempt.leased:  # No expiry would ever end it.
        attempts.end(session, run, attempt, FinishAttempt(outcome="cancelled"))
    elif not attempt.is_on_worker:
        attempts.move(session, run, "cancelled")


def check_ended(run: Run) -> None:
    if run.status not in ENDED:
        raise Conflict(f"Run {run.id} is {run.status}. Only a run that has ended can be resumed.", field="status")


def resume(session: Session, run: Run, lease: float) -> Run:
    job = session.get(Job, run.pk)
    if job is None:
        attempts.start(session, run, lease)
        return run
    attempts.retire(session, run)
    job.failures = job.interruptions = 0
    job.blamed = None  # What made it fail may have been put right since.
    run.cancel_requested = False
    rollbacks.on_resume(session, run, job)
    if job.inputs:
        inputs.hold_again(session, run)
    attempts.move(session, run, "queued")
    if job.refusal:
        advice = " Resume that run first." * (job.refusal["cause"] == "predecessor")
        raise Conflict(f"Run {run.id} cannot start. {job.refusal['error']}{advice}", code="cannot_start")
    return run
