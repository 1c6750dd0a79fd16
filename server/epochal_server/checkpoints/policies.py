"""Reading and setting the policies of runs and projects."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from epochal.protocol import checkpoints as wire
from epochal.protocol.policy import Policy, merge_policies
from epochal_server import audit
from epochal_server.auth.access import Principal
from epochal_server.checkpoints import checkpoint_replies, enforcement
from epochal_server.models import Checkpoint, Run
from epochal_server.projects import lookup, projects


def layers(run: Run) -> wire.PolicyLayers:
    inherited = (run.project.policy or {}) | (run.script_policy or {}) | (run.job_policy or {})
    return wire.PolicyLayers(inherited=inherited, own=run.edited_policy or {})


def set_for_run(session: Session, run: Run, policy: Policy, dry_run: bool) -> wire.PolicyResult:
    audit.note(session, policy=audit.Change(run.edited_policy or {}, policy.layer()))
    run.edited_policy = policy.layer()
    result = wire.PolicyResult(dry_run=dry_run, policy=run.policy, kept=[], pruned=[], warnings=[])
    _enforce(session, run, result, "")
    if dry_run:
        session.rollback()
    return result


def set_for_project(session: Session, who: Principal, name: str, policy: Policy, dry_run: bool) -> wire.PolicyResult:
    _, project = projects.enter(session, who, name, "admin")
    audit.note(session, policy=audit.Change(project.policy or {}, policy.layer()))
    project.policy = policy.layer()
    result = wire.PolicyResult(dry_run=dry_run, policy=merge_policies(project.policy), kept=[], pruned=[], warnings=[])
    has_checkpoints = exists().where(Checkpoint.run_pk == Run.pk, Checkpoint.state != "pruned")
    query = select(Run.pk).where(Run.project_pk == project.pk, Run.deleted.is_(None), has_checkpoints)
    # The newest goes first, because a fork locks itself before its source.
    for run_pk in session.scalars(query.order_by(Run.pk.desc())).all():
        if run := lookup.find_locked(session, Run.pk == run_pk):
            _enforce(session, run, result, f"Run {run.id}: ")
    if dry_run:
        session.rollback()
    return result


def _enforce(session: Session, run: Run, result: wire.PolicyResult, warning_prefix: str) -> None:
    kept, pruned = enforcement.enforce_changed(session, run)
    result.kept += checkpoint_replies.many(run, kept)
    result.pruned += checkpoint_replies.many(run, pruned)
    result.warnings += [warning_prefix + warning for warning in run.warnings.get("checkpoints", [])]
    audit.note(session, checkpoints_pruned=len(result.pruned) or None)
