"""What the server's admins see of its accounts, and what follows from disabling one."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from epochal.protocol import people as wire
from epochal_server import audit
from epochal_server.alerts import webhooks
from epochal_server.auth import accounts
from epochal_server.auth.access import Principal
from epochal_server.db import Database, lock
from epochal_server.lifecycle import runs
from epochal_server.models import Account, AuditEntry, Member, PendingMember, Project, Run, Sweep, Webhook, Worker
from epochal_server.projects import lookup
from epochal_server.scheduling.sweeps import sweeps
from epochal_server.signin import invitations

_SHOWN_JOBS = 100


def describe(session: Session, name: str | None = None) -> list[wire.User]:
    """All of them, or the one named."""
    only = [] if name is None else [Account.name == name]
    roles: dict[str, dict[str, str]] = defaultdict(dict)
    held = select(Member.user, Project.name, Member.role).join(Project).where(Project.deleted.is_(None))
    for query in (held, select(PendingMember.user, PendingMember.project, PendingMember.role)):
        for user, project, role in session.execute(query.join(Account).where(*only)):
            roles[user][project] = role
    active = select(func.max(AuditEntry.time)).where(AuditEntry.user == Account.name).scalar_subquery()
    return [
        account.as_reply(wire.User, projects=dict(sorted(roles[account.name].items())), last_active=last)
        for account, last in session.execute(select(Account, active).where(*only).order_by(Account.name))
    ]


def edit(session: Session, name: str, request: wire.EditUser) -> None:
    account = accounts.get(session, name)
    lock(session, "revoke")  # In the order in which `accounts.disable` takes the two.
    accounts.find_locked(session, name)
    before = {right: getattr(account, right) for right in wire.EditUser.model_fields}
    after = before | request.model_dump(exclude_unset=True)
    accounts.set_rights(session, account, **after)
    audit.note(session, None, None, **{right: audit.Change(before[right], after[right]) for right in before})


def _jobs_of(name: str) -> ColumnElement[bool]:
    return (Run.owner == name) & Run.is_job & Run.status.in_(("queued", "running")) & ~Run.cancel_requested


def _sweeps_of(session: Session, name: str) -> Sequence[Sweep]:
    query = select(Sweep).where(Sweep.owner == name, Sweep.status == "running", ~Sweep.cancel_requested)
    return session.scalars(query.order_by(Sweep.pk)).all()


def work_of(session: Session, name: str) -> wire.UserWork:
    accounts.get(session, name)
    jobs = select(Run).where(_jobs_of(name)).order_by(Run.status.desc(), Run.pk).limit(_SHOWN_JOBS)
    scripts = select(func.count()).where(Run.owner == name, Run.status == "running", ~Run.is_job)
    admins = select(Member.project_pk).join(Account).where(Member.role == "admin", Account.disabled.is_(None))
    alone = (Project.pk.in_(admins.where(Member.user == name)), Project.pk.not_in(admins.where(Member.user != name)))
    return wire.UserWork(
        jobs=[run.as_reply(wire.Ongoing, project=run.project.name) for run in session.scalars(jobs)],
        job_count=session.execute(select(func.count()).where(_jobs_of(name))).scalar_one(),
        sweeps=[sweep.as_reply(wire.Ongoing, project=sweep.project.name) for sweep in _sweeps_of(session, name)],
        scripts=session.execute(scripts).scalar_one(),
        workers=sorted(session.scalars(select(Worker.name).where(Worker.user == name))),
        only_admin_of=sorted(session.scalars(select(Project.name).where(*alone, Project.deleted.is_(None)))),
        shared_webhooks=sorted(
            session.scalars(select(Webhook.id).where(Webhook.creator == name, Webhook.owner.is_(None)))
        ),
    )


def disable(session: Session, name: str) -> None:
    if accounts.get(session, name).disabled:
        audit.skip(session)
    accounts.disable(session, accounts.get(session, name))
    invitations.withdraw_for(session, name)
    invitations.withdraw_by(session, name)
    webhooks.remove_those_of(session, name)


def stop_work(db: Database, who: Principal, name: str) -> None:
    """Each in a transaction of its own, so that no lock is held for long. A repeat finishes what was cut short."""
    with db.read() as session:
        running = [sweep.id for sweep in _sweeps_of(session, name)]
    for sweep_id in running:
        with db.write() as session:
            sweep = sweeps.cancel(session, who, sweep_id)
            audit.record(session, "cancel_sweep", audit.Target("sweep", sweep.id, sweep.name), sweep.project)

    def cancel(session: Session, run: Run) -> None:
        runs.cancel(session, run)
        audit.record(session, "cancel_run", run)

    lookup.for_each(db, _jobs_of(name), cancel)
