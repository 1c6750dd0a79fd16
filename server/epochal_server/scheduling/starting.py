"""Lets chained jobs go: once they need wait no longer, and again at the moment when a worker takes them."""

from sqlalchemy.orm import Session

from epochal_server.db import Database
from epochal_server.lifecycle import attempts, chains, inputs, owners, predecessors, unsealing
from epochal_server.lineage import uses
from epochal_server.models import Job, Run
from epochal_server.projects import lookup


def review_waiting(db: Database) -> None:
    """A run's end reviews the jobs that come after it. This finds those that it missed, and what time decides."""
    with db.read() as session:
        revisions = owners.changed(session)
        due = chains.to_review(session) + owners.to_review(session, list(revisions))
    for run_pk in due:
        with db.write() as session:
            if run := lookup.find_locked(session, Run.pk == run_pk):
                attempts.review(session, run)
    if revisions:
        with db.write() as session:
            owners.note_reviewed(session, revisions)


def prepare(session: Session, run: Run, job: Job) -> bool:
    """Fix the inputs of a job that a claim has locked. Otherwise it has ended, or waits again, and this says False."""
    if unsealing.lacking(session, run, job):
        attempts.review(session, run)
        return False
    if not (job.after or job.inputs or job.stored_secrets) and owners.may_start(session, run):
        return True
    sources = inputs.lock(session, run)
    attempts.review(session, run)
    if job.kind is None:
        return False
    inputs.resolve(session, run, sources)
    uses.record_inputs(session, run)
    predecessors.forget(session, job)
    return True
