"""Why a queued run has not started."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.database import now
from epochal_server.jobs.tables import Job
from epochal_server.workers.tables import Worker


def online_workers(session: Session) -> Sequence[Worker]:
    return session.scalars(select(Worker).where(Worker.online_until > now(session))).all()


def by_hand(project: str, run_id: str) -> str:
    return f'Waiting for a script to open it with epochal.init(project={project!r}, id={run_id!r}, resume="must").'


def explain(job: Job, online: Sequence[Worker]) -> str:
    if not online:
        return "No worker is online. Start one with `epochal worker`."
    able = [worker for worker in online if job.queue in worker.queues]
    if not able:
        return f"No online worker serves the queue {job.queue!r}."
    if job.recipe and not (able := [worker for worker in able if job.recipe in worker.recipe_names]):
        return f"No online worker of its queue has the recipe {job.recipe!r}."
    most = max(len(worker.gpus) for worker in able)
    if job.gpus > most:
        return f"It needs {job.gpus} GPU{'s' * (job.gpus > 1)}, and no worker of its queue has more than {most}."
    able = [worker for worker in able if len(worker.gpus) >= job.gpus]
    if all(worker.draining or worker.paused for worker in able):
        return " ".join(f"Worker {w.name} is {f'paused: {w.paused}' if w.paused else 'draining'}." for w in able[:3])
    if all(job.gpus > len(worker.gpus) - len(worker.occupied) for worker in able):
        return f"Other processes hold GPU {', '.join(map(str, able[0].occupied))} of worker {able[0].name}."
    return f"Waiting for a worker with {'enough free GPUs' if job.gpus else 'a free slot'}."
