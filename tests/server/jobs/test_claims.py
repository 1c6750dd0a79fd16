from concurrent.futures import ThreadPoolExecutor

from tests.support.rest import Worker, ok, refused, unique


def test_each_job_is_claimed_exactly_once(api, project, worker):
    jobs = [worker.submit(project).id for _ in range(20)]
    rivals = [Worker(api, worker.queue) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        claimed = list(pool.map(lambda rival: [found["run"] for found in iter(rival.claim, None)], rivals))
    assert sorted((run["id"], run["attempt"]) for runs in claimed for run in runs) == [(job, 1) for job in sorted(jobs)]


def test_a_claim_whose_reply_was_lost_gives_the_same_attempt(project, worker):
    first, second = worker.submit(project), worker.submit(project)
    with ThreadPoolExecutor(3) as pool:
        taken = list(pool.map(lambda _: worker.take(key="k"), range(3)))
    assert {(run.id, run.attempt) for run in taken} == {(first.id, 1)}
    assert second.view()["status"] == "queued"


def test_a_long_poll_gets_a_job_that_is_submitted_meanwhile(project, worker):
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(worker.take, wait=50)
        assert worker.submit(project).id == poll.result().id


def test_a_heartbeat_is_written_only_if_it_has_news_and_ends_the_claims_that_it_outdates(project, api):
    worker = Worker(api, gpus=1)
    assert worker.beat()["last_seen"] == worker.beat()["last_seen"]
    job = worker.submit(project, gpus=1)
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(worker.claim, free_gpus=0, wait=60)
        worker.beat(revision=1)
        assert poll.result(50) is None
    assert worker.take(free_gpus=1, revision=1).id == job.id
    listed = worker.beat(revision=2, holding=[{"run": job.id, "attempt": 1, "gpus": [0]}])
    assert listed["jobs"] == [{"run": job.id, "node": 0, "gpu_count": 1, "gpus": [0]}]


def test_a_job_in_slurm_is_queued_with_slurms_reason_and_goes_to_nobody_else(api, project):
    slurm = Worker(api, slurm=True, slots=9)
    other = Worker(api, slurm.queue, gpus=8)
    first, cancelled, mislaid = (slurm.submit(project, gpus=8) for _ in range(3))
    taken = [slurm.take() for _ in range(3)]
    holding = [{"run": run.id, "attempt": 1, "waiting": "It is pending: Priority."} for run in taken]
    assert slurm.beat(holding=holding)["withdraw"] == []
    assert (first.view()["status"], "Priority" in first.view()["waiting"]) == ("queued", True)
    assert cancelled.cancel()["status"] == "cancelled"
    assert slurm.beat(holding=holding)["withdraw"] == [[cancelled.id, 1]]
    assert other.claim(free_gpus=8) is None

    slurm.beat(leaving=True, holding=holding[:2])
    assert "is offline" in first.view()["waiting"]
    assert other.take(free_gpus=8).id == mislaid.id
    stops = [ok(api.post(f"{run.path}/attempts/1/begin", json={"host": "n1"}))["stop"] for run in (first, cancelled)]
    assert stops == [None, "cancelled"]
    assert (first.view()["status"], first.view()["host"]) == ("running", "n1")


def test_jobs_go_by_priority_then_age_and_one_that_cannot_fit_blocks_none(api, project):
    worker = Worker(api, gpus=2)
    huge = worker.submit(project, gpus=8, priority=9)
    old, new, urgent = worker.submit(project, gpus=2), worker.submit(project), worker.submit(project, priority=1)
    assert [worker.take(free_gpus=2).id for _ in range(3)] == [urgent.id, old.id, new.id]
    assert worker.claim(free_gpus=2) is None
    assert "needs 8 GPUs" in huge.view()["waiting"]
    assert huge.cancel()["status"] == "cancelled"


def test_a_queued_job_says_why_it_waits(api, project):
    worker = Worker(api, gpus=1)
    assert "serves the queue" in worker.submit(project, queue=unique()).view()["waiting"]
    job = worker.submit(project, gpus=1)
    assert "pick it up" in job.view()["waiting"]
    worker.beat(occupied=[0])
    assert "other processes on GPU 0" in job.view()["waiting"]
    worker.beat(paused="its disk is full")
    assert "its disk is full" in job.view()["waiting"]


def test_a_recipe_goes_only_to_a_worker_that_has_it(api, project, worker):
    recipe = unique()
    able = Worker(api, recipes={recipe: {"config_schema": {}}})
    job = worker.submit(project, recipe=recipe)
    assert worker.claim() is None
    assert f"has the recipe {recipe!r}" in job.view()["waiting"]
    assert able.submit(project, recipe=recipe, queue=able.id).id == able.take().id


def test_a_drained_worker_finishes_what_it_has_and_takes_nothing_new(api, project, worker):
    worker.submit(project)
    running, waiting = worker.take(), worker.submit(project)
    assert ok(api.post(f"{worker.path}/drain"))["running"] == [running.id]
    assert worker.claim() is None
    assert "draining" in waiting.view()["waiting"]
    assert ok(running.heartbeat())["stop"] is None
    ok(api.post(f"{worker.path}/drain", json={"drain": False}))
    assert worker.take().id == waiting.id


def test_a_worker_that_restarts_or_leaves_gives_up_what_it_does_not_hold(project, worker):
    held, lost = worker.submit(project), worker.submit(project)
    worker.take()
    worker.take()
    worker.register(holding=[{"run": held.id, "attempt": 1}])
    assert (held.view()["status"], lost.view()["status"]) == ("running", "queued")
    assert not worker.beat(leaving=True)["online"]
    assert (held.view()["status"], held.view()["cause"]) == ("queued", "worker_stopped")
    assert worker.claim() is None


def test_an_unknown_worker_is_told_so(api):
    refused(api.post("/workers/nobody/claim", json={"key": "k"}), 404, code="unknown_worker")


def test_a_silent_job_in_slurm_is_released_by_its_worker_even_if_that_no_longer_uses_slurm(api, project):
    worker = Worker(api, slurm=True)
    job, other = worker.submit(project), Worker(api, worker.queue)
    taken = worker.take()
    ok(api.post(f"{taken.attempt_path}/begin", json={"host": "n1"}))
    taken.finish("interrupted", cause="lease_expired")
    assert other.claim() is None
    worker.register(slurm=False)
    assert other.claim() is not None
    assert (job.view()["status"], job.view()["attempt"]) == ("running", 2)
