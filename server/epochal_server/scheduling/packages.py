"""Keeps the versions that a job first resolved, for its other nodes, its later attempts and its copies."""

from sqlalchemy.orm import Session

from epochal.protocol.packages import Packages, RecordPackages
from epochal_server.errors import Invalid
from epochal_server.models import Attempt, Job, Run


def record(session: Session, run: Run, attempt: Attempt, request: RecordPackages) -> Packages:
    """The job's record, which the first request with each digest sets. The caller has locked the run."""
    if (job := session.get(Job, run.pk)) is None:
        raise Invalid("run", f"Run {run.id} is not a job, so no worker chooses its packages.")
    attempt.packages = request.model_dump()
    if job.packages is None or job.packages["digest"] != request.digest:
        job.packages = request.model_dump()
    return Packages.model_validate(job.packages)
