"""What claims and submissions read and lock. They run in this process, against the server's database."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from epochal.protocol.jobs import Claim, SubmitJob
from epochal_server.lifecycle import run_replies, runs
from epochal_server.placement import queues
from epochal_server.projects import lookup
from epochal_server.scheduling import claims, snapshots
from epochal_server.scheduling import jobs as service
from tests.support.rest import unique
from tests.support.waiting import wait_for

_BLOCKED = text("SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")


@pytest.fixture
def lengths(monkeypatch):
    """Of each queue that is read."""
    lengths, cluster = [], queues.Cluster
    monkeypatch.setattr(queues, "Cluster", lambda jobs, *rest: lengths.append(len(jobs)) or cluster(jobs, *rest))
    return lengths


def test_submitting_reads_no_other_job(db, who, project, worker, lengths):
    worker.submit(project)
    with db.write() as session:
        run_replies.one(
            session, service.submit(session, who, SubmitJob(project=project, command=["x"], queue=worker.queue))
        )
    assert lengths == [1]


def test_a_claim_reads_only_the_first_jobs_of_each_kind(db, who, project, worker):
    def head():
        with db.read() as session:
            return [job for job in queues.load_heads(session).jobs if job.needs.project == project]

    def submit(count, **needs):
        with db.write() as session:
            request = SubmitJob(project=project, command=["train"], queue=worker.queue, **needs)
            return [service.submit(session, who, request).id for _ in range(count)]

    too_large = submit(70, gpus=8, priority=9) + submit(3, gpus=4, priority=9)
    behind, urgent = submit(70), submit(1, priority=1)
    assert Counter(job.needs.gpus for job in head()) == {8: 64, 4: 3, 0: 64}
    taken = [claims.claim(db, who, worker.id, Claim(key=unique()), 3600).run.id for _ in range(2)]
    assert taken == [urgent[0], behind[0]]
    with db.write() as session:
        for run_id in too_large + behind[1:]:
            runs.cancel(session, lookup.lock(session, who, run_id, "manage"))
    assert head() == []


def test_a_worker_that_leaves_during_a_claim_gives_the_job_back(db, who, project, worker, monkeypatch):
    job, beats = worker.submit(project), []

    def leave(session, _job):  # Just before the claim commits.
        beats.append(pool.submit(worker.beat, leaving=True))
        wait_for(lambda: db.file or beats[0].done() or session.scalar(_BLOCKED), "the heartbeat to arrive")

    monkeypatch.setattr(snapshots, "of_job", leave)
    with ThreadPoolExecutor() as pool:
        claims.claim(db, who, worker.id, Claim(key=unique()), 3600)
    assert not beats[0].result()["online"]
    assert (job.view()["status"], job.view()["cause"]) == ("queued", "worker_stopped")
