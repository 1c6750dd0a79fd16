"""A queued job waits while its owner may not submit to its project, and goes on if they may again."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from epochal_server.auth import accounts
from epochal_server.auth.access import may_run_jobs
from epochal_server.models import Account, Job, Project, Run

WAIT = "access"


def may_start(session: Session, run: Run) -> bool:
    return may_run_jobs(accounts.rights_in(session, run.owner, run.project), run.project.name)


def why_waiting(run: Run) -> str:
    return (
        f"Its owner, {run.owner}, is disabled or no longer a member of the project. It starts if they are again."
        " An admin can cancel it, and a member can rerun or fork it."
    )


def changed(session: Session) -> dict[str, str]:
    """The accounts whose rights have changed since their queued jobs were checked, with their revisions."""
    query = select(Account.name, Account.revision).where(Account.reviewed.is_distinct_from(Account.revision))
    return dict(session.execute(query).all())


def to_review(session: Session, names: list[str]) -> list[int]:
    """The jobs that need wait no longer, and those of these owners that must begin to."""
    jobs = select(Run.pk).join(Job, Job.run_pk == Run.pk)
    pairs = select(Run.owner, Run.project_pk).join(Job, Job.run_pk == Run.pk).distinct()
    sides = [(Job.waits_for == WAIT, True)]
    sides += [
        ((Run.status == "queued") & (Run.owner == name) & Job.waits_for.is_distinct_from(WAIT), False) for name in names
    ]
    due: list[int] = []
    for which, is_due_if_allowed in sides:
        for owner, project_pk in session.execute(pairs.where(which)).all():
            project = session.get_one(Project, project_pk)
            if may_run_jobs(accounts.rights_in(session, owner, project), project.name) == is_due_if_allowed:
                due += session.scalars(jobs.where(which, Run.owner == owner, Run.project_pk == project_pk))
    return due


def note_reviewed(session: Session, revisions: dict[str, str]) -> None:
    for name, revision in sorted(revisions.items()):
        session.execute(update(Account).where(Account.name == name).values(reviewed=revision))
