"""Starting, finding, cancelling and ending sweeps, and submitting their trials."""

import secrets
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from epochal.protocol.jobs import SubmitJob
from epochal.protocol.runs import ENDED
from epochal.protocol.secrets import MASK
from epochal.protocol.settings import is_under
from epochal.protocol.sweeps import StartSweep, SweepStatus, configure
from epochal_server import audit
from epochal_server.auth import accounts
from epochal_server.auth.access import Principal, require, require_scope
from epochal_server.blobs import filesets
from epochal_server.db import lock, now
from epochal_server.db.sealed import unreadable
from epochal_server.errors import Conflict, Forbidden, Invalid, NotFound
from epochal_server.lifecycle import artifact_inputs, idempotency, inputs, job_secrets, predecessors, runs
from epochal_server.models import SPEC_VERSION, Project, Run, Sweep, Trial
from epochal_server.placement import recipes
from epochal_server.projects import lookup, projects
from epochal_server.scheduling import jobs, snapshots
from epochal_server.scheduling.sweeps import sampling

_MOST_TAGS = _MOST_RULES = 99


def start(session: Session, who: Principal, request: StartSweep, key: str | None) -> Sweep:
    who = projects.admit(session, who, request.project, "submit")
    digest = idempotency.digest_of(request.model_dump_json())
    if key:
        lock(session, f"sweep request {who.user} {key}")
        if first := session.scalar(select(Sweep).where(Sweep.owner == who.user, Sweep.request_key == key)):
            if first.request_digest in (digest, ""):
                return first
            raise Conflict("This key was used for another request. Make a new key for each.", field="Idempotency-Key")
    _check(session, request)
    _, project = projects.enter(session, who, request.project, "submit")
    after = [predecessors.find(session, who, project.name, word, "after") for word in request.after]
    pending = {run.pk for run in after if run.status != "finished"}
    rows = [inputs.name(session, who, project, path, ref, bool(pending)) for path, ref in request.inputs.items()]
    inputs.check(session, project, rows, pending)
    by_id = {"after": [run.id for run in after], "inputs": {row.path: row.ref for row in rows}}
    sweep_id = secrets.token_hex(6)
    sweep = Sweep(
        id=sweep_id,
        project=project,
        name=request.name or sweep_id,
        owner=who.user,
        status="running",
        total=request.total,
        created=now(session),
        request_key=key or None,
        request_digest=digest,
        code_id=request.code and snapshots.copy(session, project, request.code),
        reads_project=who.has("read"),
        stored_secrets=job_secrets.choose(session, who, project, request.secrets, who.user),
        spec=request.model_dump(mode="json", exclude_unset=True) | {key: ids for key, ids in by_id.items() if ids},
    )
    session.add(sweep)
    audit.note(session, audit.Target("sweep", sweep.id, sweep.name), project, trials=sweep.total)
    session.flush()
    return sweep


def _check(session: Session, request: StartSweep) -> None:
    if not sampling.can_sample(request):
        raise Invalid("method", sampling.NO_OPTUNA)
    if len(request.tags) > _MOST_TAGS:
        raise Invalid("tags", f"give at most {_MOST_TAGS}, since the sweep adds its own.")
    if request.policy and len(request.policy.best or ()) > _MOST_RULES:
        raise Invalid("policy.best", f"give at most {_MOST_RULES} rules, since the sweep adds its own.")
    if request.recipe is None:
        return
    for name, value in request.probes():
        try:
            recipes.check(session, request.recipe, request.probe_config(name, value), request.nodes)
        except Invalid as error:
            at = error.field or ""
            for blamed in request.parameters:
                if at != "config" and (is_under(at, f"config.{blamed}") or is_under(f"config.{blamed}", at)):
                    raise Invalid(f"parameters.{blamed}", error.detail.removeprefix(f"{error.field}: ")) from None
            raise


def spec_of(sweep: Sweep) -> StartSweep:
    if sweep.spec_version > SPEC_VERSION:
        raise Conflict(f"Sweep {sweep.id} was started by a newer Epochal. Upgrade this server.")
    parameters = {name: _distinct(parameter) for name, parameter in sweep.spec["parameters"].items()}
    return StartSweep.model_validate(sweep.spec | {"parameters": parameters})


def _distinct(parameter: dict[str, Any]) -> dict[str, Any]:
    """Values that cannot be unsealed would look alike, which no two may."""
    if not unreadable(parameter):
        return parameter
    return {"values": [f"{MASK} {n}" if unreadable(value) else value for n, value in enumerate(parameter["values"], 1)]}


def submit_trial(
    session: Session, sweep: Sweep, spec: StartSweep, number: int, parameters: dict[str, Any], waits: bool
) -> Run:
    """Once one has started, no later trial `waits` for the sweep's predecessors, whatever has become of them."""
    policy = spec.policy.layer() if spec.policy else {}
    own = {"metric": spec.metric, "mode": spec.mode}
    rules = policy.get("best") or []
    # The sweep's rule goes first, which makes it the meaning of `best` for each run.
    first = next((rule for rule in rules if own.items() <= rule.items()), own)
    fields = {name: value for name, value in sweep.spec.items() if name in SubmitJob.model_fields} | {
        "name": sweep.trial_name(number),
        "config": configure(spec.config, parameters),
        "tags": [*spec.tags, sweep.tag],
        "after": spec.after if waits else [],
        "inputs": artifact_inputs.exact(spec.inputs),
        "policy": policy | {"best": [first, *(rule for rule in rules if rule is not first)]},
        "code": sweep.code_id and snapshots.copy(session, sweep.project, sweep.code_id),
    }
    owner = accounts.acting_for(session, sweep.owner, ["submit", "read"] if sweep.reads_project else ["submit"])
    return jobs.submit(session, owner, SubmitJob.model_validate(fields), sweep.stored_secrets)


def get(session: Session, who: Principal, sweep_id: str) -> Sweep:
    sweep = session.scalar(select(Sweep).where(Sweep.id == sweep_id))
    require_scope(who, "read", "submit")
    if sweep is None:
        raise NotFound(f"There is no sweep {sweep_id!r}. `epochal sweep list` lists them.", field="id")
    require(who, "read", "submit", project=sweep.project.name)
    if who.user != sweep.owner:
        require(who, "read")
    if sweep.project.deleted is not None:
        raise NotFound(f"The project of sweep {sweep_id} has been deleted.", field="id", code="trashed")
    return sweep


def page(session: Session, who: Principal, project: str | None, before: int | None, limit: int) -> list[Sweep]:
    require(who, "read", project=project)
    visible: list[ColumnElement[bool]] = [Project.deleted.is_(None)]
    if project is not None:
        visible.append(Project.pk == projects.get(session, who, project).pk)
    if (seen := projects.visible(who)) is not None:
        visible.append(Sweep.project_pk.in_(seen))
    if before is not None:
        visible.append(Sweep.pk < before)
    return list(session.scalars(select(Sweep).join(Project).where(*visible).order_by(Sweep.pk.desc()).limit(limit)))


def find_locked(session: Session, sweep_pk: int, project_pk: int) -> Sweep | None:
    """Locks go project, sweep, runs, trials: the order in which deleting a project or a run takes them."""
    session.execute(select(Project.pk).where(Project.pk == project_pk).with_for_update(read=True, key_share=True))
    query = select(Sweep).where(Sweep.pk == sweep_pk).with_for_update(of=Sweep, key_share=True)
    return session.scalar(query.execution_options(populate_existing=True))


def cancel(session: Session, who: Principal, sweep_id: str) -> Sweep:
    require_scope(who, "submit")
    sweep = get(session, who, sweep_id)
    require(who, "submit", project=sweep.project.name)
    if who.user != sweep.owner and not who.has("admin", project=sweep.project.name):
        raise Forbidden(f"Sweep {sweep.id} belongs to {sweep.owner}. Only they or an admin may cancel it.")
    if find_locked(session, sweep.pk, sweep.project_pk) and sweep.status == "running":
        if sweep.cancel_requested:
            audit.skip(session)
        sweep.cancel_requested, sweep.note = True, None
        sweep.revision += 1
        live = select(Run.pk).join(Trial).where(Trial.sweep_pk == sweep.pk, Run.status.not_in(ENDED))
        stop_runs(session, session.scalars(live).all())
    return sweep


def stop_runs(session: Session, run_pks: Iterable[int]) -> set[int]:
    """Returns those that had not ended yet."""
    stopped = set()
    for run_pk in sorted(run_pks, reverse=True):
        if (run := lookup.find_locked(session, Run.pk == run_pk)) and run.status not in ENDED:
            runs.cancel(session, run)
            stopped.add(run_pk)
    return stopped


def end(session: Session, sweep: Sweep, status: SweepStatus) -> None:
    sweep.status, sweep.ended = status, now(session)
    sweep.spec = sweep.spec | {"secrets": dict.fromkeys(sweep.spec.get("secrets", {}), "")}
    filesets.set_expiry(session, sweep.code_id, now(session))
    sweep.code_id = None
