"""Why a queued run has not started."""

from bisect import bisect_left
from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from epochal_server.db import is_writing, now
from epochal_server.models import Allocation, Attempt, Run, Worker
from epochal_server.placement import queues
from epochal_server.placement.offers import Needs, Offer, Queued
from epochal_server.placement.rules import Cluster


def by_hand(project: str, run_id: str) -> str:
    return f'Waiting for a script to open it with epochal.init(project={project!r}, id={run_id!r}, resume="must").'


def of_jobs(session: Session, pks: list[int]) -> dict[int, str]:
    """A transaction that writes reads only these jobs, or submitting many would take quadratic time."""
    cluster = queues.load(session, pks if is_writing(session) else None)
    # A transaction that writes may see what others commit between its queries.
    found = dict.fromkeys(pks, "A worker is picking it up.")
    found |= {job.pk: explain(cluster, job) for job in cluster.jobs if job.pk in found}
    held = select(Run.id, Attempt, Allocation.scheduler, Worker).select_from(Run).join(Attempt).join(Allocation)
    held = held.join(Worker).where(Run.pk.in_(pks), Attempt.state != "ended", Allocation.scheduler.is_not(None))
    for run_id, attempt, scheduler, worker in session.execute(held):
        if worker.online_until <= now(session):
            reason = (
                f"Worker {worker.name} handed it to {scheduler}, and is offline. Start that worker again, or cancel and"
                " resume the run to let another have it."
            )
        elif attempt.state == "expired":
            reason = (
                f"Its {scheduler} job has gone silent. Worker {worker.name} is waiting for {scheduler} to say how it"
                " ended."
            )
        else:
            said = (h["waiting"] for h in worker.holding if (h["run"], h["attempt"]) == (run_id, attempt.number))
            reason = next(said, None) or f"Worker {worker.name} is handing it to {scheduler}."
        found[attempt.run_pk] = reason
    return found


def why_unable(cluster: Cluster, needs: Needs) -> str | None:
    """Why the job could not start even if no other were running."""
    able = cluster.able[needs]
    if not able:
        return _why_none_is_able(cluster, needs)
    is_short = len(able) < needs.nodes and not any(worker.scheduler for worker in able)
    return _why_too_few_are_able(cluster, needs) if is_short else None


def of_blocked(session: Session, jobs: Mapping[int, Needs]) -> dict[int, str]:
    """For jobs that wait for other runs: what would still keep them, which is better known before those have ended."""
    cluster = queues.load_for(session, set(jobs.values()))
    return {pk: reason for pk, needs in jobs.items() if (reason := why_unable(cluster, needs))}


def explain(cluster: Cluster, job: Queued) -> str:
    """The reason names no other run, which may be in a project that the reader does not see."""
    reason = why_unable(cluster, job.needs) or _why_it_waits(cluster, job)
    return f"It yielded its room to another job, and keeps its place. {reason}" if job.has_yielded else reason


def _why_it_waits(cluster: Cluster, job: Queued) -> str:
    needs = job.needs
    able = cluster.able[needs]
    schedulers = [worker for worker in able if worker.scheduler]
    kept = cluster.kept_for(job)
    booking = cluster.plan.bookings.get(job.pk)
    if booking and booking.is_firm and (busy := [worker for worker in kept if not worker.has_room(needs)]):
        return f"Preemptible jobs on {_names(busy)} are saving and stopping to make room for it."
    if needs.nodes > 1 and (busy := [worker for worker in kept if not worker.has_room(needs)]):
        return f"It is reserved on workers {_names(kept)}, and waits for jobs on {_names(busy)} to end."
    if kept and not (worker := kept[0]).has_free(needs):
        return f"Worker {worker.name} keeps its GPUs for it as they come free: {worker.free_gpus} of {needs.gpus:g}."
    rivals = {worker.id for worker in able}  # A worker may serve several queues.
    kinds = [jobs for n, jobs in cluster.alike.items() if any(w.id in rivals for w in cluster.able[n])]
    ahead = sum(bisect_left(jobs, job.place, key=lambda other: other.place) for jobs in kinds)
    place = f" {ahead:,} {'job is' if ahead == 1 else 'jobs are'} ahead of it in the queue." if ahead else ""
    if any(jobs[0].rank == job.rank and jobs[0].turn < job.turn for jobs in kinds):
        place += f" Owners who {'hold fewer GPUs' if needs.gpus else 'run fewer jobs without GPUs'} go first."
    if aside := [w for w in cluster.online if w.set_aside and needs.queue in w.queues]:
        place += f" Set aside for failing jobs: {_names(aside)}."
    if needs.nodes > 1 and not schedulers:
        roomy = [worker for worker in able if worker.has_room(needs)]
        if len(roomy) < needs.nodes:
            return f"Waiting for {needs.nodes} workers to have room at once. Now {_count(roomy, 'has', 'have')}.{place}"
    else:
        roomy = schedulers if needs.nodes > 1 else [worker for worker in able if worker.has_free(needs)]
    if not roomy:
        return f"Waiting for a worker with enough free GPUs.{place}"
    held_back = [worker for worker in roomy if cluster.holds_back(worker, job)]
    allowed = [worker for worker in roomy if worker not in held_back]
    if len(allowed) < (1 if schedulers else needs.nodes):
        return _why_held_back(cluster, held_back, job)
    if avoided := [worker for worker in held_back if worker.id in cluster.avoided_by(job)]:
        return f"It last failed on {_names(avoided)}, so another worker has a few seconds to pick it up."
    if not any(worker.free_slots > 0 for worker in allowed):
        return f"Waiting for a worker with a free slot.{place}"
    return f"Waiting for a worker with room to pick it up.{place}"


def _names(workers: list[Offer]) -> str:
    return ", ".join(sorted(worker.name for worker in workers)[:8]) + " and more" * (len(workers) > 8)


def _count(workers: list[Offer], one: str, several: str) -> str:
    return f"{len(workers) or 'none'} {several if len(workers) > 1 else one}"


def _why_held_back(cluster: Cluster, workers: list[Offer], job: Queued) -> str:
    if booked := [worker for worker in workers if cluster.is_booked(worker, job)]:
        return f"The room on {_names(booked)} is kept for another job, which takes it once others have stopped."
    workers = [worker for worker in workers if worker.id in cluster.reserved]
    worker = max(workers, key=lambda worker: cluster.reserved[worker.id].gap)
    reason = f"The room on worker {worker.name} is reserved for a larger job that is ahead in the queue."
    if (minutes := cluster.reserved[worker.id].gap // 60) >= 5:
        reason += f" A job whose timeout and grace come to at most {minutes:.0f} minutes may use it meanwhile."
    return reason + " A preemptible job may fill it until then." * (job.needs.nodes == 1)


def _why_too_few_are_able(cluster: Cluster, needs: Needs) -> str:
    able = cluster.able[needs]
    each = f" with {needs.gpus:g} GPU{'s' * (needs.gpus > 1)} each" * (needs.gpus > 0)
    reason = f"It needs {needs.nodes} nodes{each}, and only {_count(able, 'worker', 'workers')} can run it."
    others = [worker for worker in cluster.workers.values() if needs.queue in worker.queues and worker not in able]
    why = [f"Worker {w.name} {_obstacle(cluster, w, needs)}." for w in sorted(others, key=lambda w: not w.online)[:3]]
    return " ".join([reason, *why])


def _obstacle(cluster: Cluster, worker: Offer, needs: Needs) -> str:
    if not worker.online:
        return "is offline"
    if not worker.sees(needs):
        return "has no token for its project"
    if not worker.understands(needs):
        return "needs a newer Epochal"
    if not cluster.has_recipe(worker, needs):
        return "lacks its recipe"
    if worker.set_aside:
        return f"is set aside until `epochal clear {worker.name}`, because {worker.set_aside}"
    if worker.paused or worker.draining:
        return f"is paused: {worker.paused}" if worker.paused else "is draining"
    if worker.most_for(needs) < needs.gpus:
        return "has MIG slices" if worker.slices else "has too few GPUs"
    return f"has other processes on GPU {', '.join(map(str, worker.occupied))}"


def _why_none_is_able(cluster: Cluster, needs: Needs) -> str:
    if not cluster.online:
        return "No worker is online. Start one with `epochal worker`."
    if not (left := [worker for worker in cluster.online if needs.queue in worker.queues]):
        return f"No online worker serves the queue {needs.queue!r}."
    if not (left := [worker for worker in left if worker.sees(needs)]):
        return f"No online worker of its queue has a token for the project {needs.project!r}."
    if not (left := [worker for worker in left if cluster.has_recipe(worker, needs)]):
        return f"No online worker of its queue has the recipe {needs.recipe!r}."
    has_slices = any(worker.slices for worker in left)
    most = max(worker.most_for(needs) for worker in left)
    if not (left := [worker for worker in left if worker.scheduler or worker.most_for(needs) >= needs.gpus]):
        short = f"It needs {needs.gpus:g} GPU{'s' * (needs.gpus > 1)}, and no worker of its queue has more than {most}."
        return short + " A job cannot have several MIG slices." * has_slices
    return " ".join(f"Worker {worker.name} {_obstacle(cluster, worker, needs)}." for worker in left[:3])
