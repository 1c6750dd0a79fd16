"""Submitting jobs."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal.protocol import settings
from epochal.protocol.jobs import SubmitJob
from epochal.protocol.runs import Status
from epochal.protocol.secrets import mask_config
from epochal.protocol.stored_secrets import Holder
from epochal_server import audit
from epochal_server.auth.access import Principal
from epochal_server.lifecycle import attempts, chains, job_secrets, rollbacks, runs
from epochal_server.models import Job, Run
from epochal_server.placement import recipes
from epochal_server.projects import projects
from epochal_server.scheduling import snapshots
from epochal_server.search import search


def submit(session: Session, who: Principal, request: SubmitJob, stored: dict[str, Holder] | None = None) -> Run:
    """`stored` says whose its stored secrets are, if a sweep has settled that."""
    who = projects.admit(session, who, request.project, "submit")
    if request.recipe:
        recipes.check(session, request.recipe, request.config, request.nodes)
    described = request.model_copy(update={"config": settings.as_config(request.config)})
    run = runs.create(session, who, request.project, described)
    run.is_job, run.overrides, run.spellings = True, request.config, request.spellings
    run.job_policy = request.policy.layer() if request.policy else None
    if request.code:
        snapshots.keep(session, run.project, request.code)
    audit.note(session, recipe=request.recipe, queue=request.queue, priority=request.priority or None)
    spec = {name: getattr(request, name) for name in Job.SPEC}
    if stored is None:
        stored = job_secrets.choose(session, who, run.project, request.secrets, run.owner)
    spec |= {"secrets": job_secrets.given(request.secrets), "stored_secrets": stored}
    session.add(
        Job(run_pk=run.pk, code_id=request.code, git=request.git and mask_config(request.git.model_dump()), **spec)
    )
    rollbacks.check(session, run, session.get_one(Job, run.pk))
    chains.link(session, who, run, request.after, request.inputs)
    attempts.move(session, run, "queued")
    return run


def in_order(
    session: Session, who: Principal, status: Status, project: str | None, offset: int
) -> tuple[int, list[int]]:
    """How many jobs have the status, and the keys of a page of them."""
    jobs = select(Run.pk).join(Job).where(*search.matching(who, search.Search(project, statuses=(status,))))
    page = jobs.order_by(Job.priority.desc(), Run.pk).offset(offset).limit(100)
    return search.count(session, jobs), list(session.scalars(page))
