"""Preemption, fair order and setting workers aside, with workers that only talk."""

from concurrent.futures import ThreadPoolExecutor

from epochal_server.lifecycle.blame import STRIKES
from epochal_server.lifecycle.status import MAX_INTERRUPTIONS
from epochal_server.scheduling import preemption
from tests.support.rest import Worker, new_token, ok, unique
from tests.support.waiting import wait_for


def stop_of(run):
    return ok(run.heartbeat())["stop"]


def test_a_job_yields_once_however_many_servers_look_and_keeps_its_place_and_its_retries(api, db, project):
    worker = Worker(api, gpus=2, slots=2)
    older, newer, later = (worker.submit(project, gpus=1, preemptible=True) for _ in range(3))
    stays, yields = worker.take(free_gpus=2), worker.take(free_gpus=1)
    assert (stays.id, yields.id) == (older.id, newer.id)
    for _ in range(MAX_INTERRUPTIONS):
        urgent = worker.submit(project, gpus=1, priority=1)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(preemption.preempt, [db] * 2))
        assert (stop_of(stays), stop_of(yields)) == (None, "preempted")
        assert "to make room for it" in urgent.view()["waiting"]
        yields.finish("failed", cause="exit_code", exit_code=143)
        assert "It yielded" in newer.view()["waiting"]
        taken = worker.take(free_gpus=1)
        assert taken.id == urgent.id
        taken.finish()
        yields = worker.take(free_gpus=1)
        assert yields.id == newer.id
    assert [attempt["cause"] for attempt in newer.attempts()] == ["preempted"] * MAX_INTERRUPTIONS + [None]
    told = newer.events("preempting")
    assert (len(told), told[-1]["by"], later.view()["attempt"]) == (MAX_INTERRUPTIONS, urgent.id, 0)


def test_freed_room_is_kept_until_its_waiter_is_cancelled(api, db, project):
    worker = Worker(api, gpus=2, slots=2)
    jobs = [worker.submit(project, gpus=1, preemptible=True) for _ in range(2)]
    first, second = worker.take(free_gpus=2), worker.take(free_gpus=1)
    urgent = worker.submit(unique(), gpus=2, priority=1)
    preemption.preempt(db)
    first.finish("interrupted", cause="preempted")
    assert worker.claim(free_gpus=1) is None
    assert "kept for another job" in first.view()["waiting"]
    assert [event["by"] for event in second.events("preempting")] == [None]
    urgent.cancel()
    again = worker.take(free_gpus=1)
    preemption.preempt(db)
    assert (again.id, stop_of(again)) == (jobs[0].id, None)


def test_one_owners_long_queue_hides_nobodys_job(api, project):
    worker = Worker(api, gpus=4, slots=4)
    job = {"project": project, "queue": worker.queue, "command": ["train"], "gpus": 1}
    ann, bob = ({"Authorization": f"Bearer {new_token(api, unique(), 'submit')}"} for _ in range(2))
    first, second, *_, bobs = (ok(api.post("/jobs", json=job, headers=who))["id"] for who in [ann] * 66 + [bob])
    assert worker.take(free_gpus=4).id == first
    assert "Owners who hold fewer GPUs go first" in ok(api.get(f"/runs/{second}"))["waiting"]
    assert worker.take(free_gpus=3).id == bobs


def test_a_trial_that_yields_is_no_failure(api, db, project):
    worker = Worker(api)
    spec = {"metric": "loss", "mode": "min", "method": "grid", "parameters": {"lr": [1]}, "halving": {"min_step": 1}}
    job = {"project": project, "queue": worker.queue, "command": ["train"], "preemptible": True}
    sweep = f"/sweeps/{ok(api.post('/sweeps', json=spec | job))['id']}"
    trial = worker.take(wait=50)
    worker.submit(project, priority=1)
    wait_for(lambda: stop_of(trial), "the trial to be told to yield")
    trial.finish("interrupted", cause="preempted")
    assert ok(api.get(sweep))["counts"] == {"queued": 1}
    worker.take().finish()
    trial = worker.take()
    trial.log("loss", [1], [0.5])
    trial.finish()
    wait_for(lambda: ok(api.get(sweep))["status"] == "finished", "the sweep to finish")
    assert ok(api.get(sweep))["counts"] == {"finished": 1}


def fail_then_finish(project, bad, good, **options):
    bad.submit(project, **{"retries": 1} | options)
    failed = bad.take()
    failed.finish("failed", cause="exit_code")
    if failed.view()["status"] == "failed":
        ok(bad.api.post(f"{failed.path}/resume"))
    else:
        assert bad.claim() is None, "the retry is left to the other worker"
    good.take().finish()
    return failed


def test_a_worker_is_set_aside_only_for_a_row_of_jobs_that_finished_elsewhere_unchanged(api, project):
    bad = Worker(api)
    good = Worker(api, bad.queue)
    for _ in range(STRIKES):
        fail_then_finish(project, bad, good, retries=0)
    for _ in range(STRIKES - 1):
        fail_then_finish(project, bad, good)
    bad.submit(project)
    bad.take().finish()
    row = [fail_then_finish(project, bad, good) for _ in range(STRIKES - 1)]
    assert bad.beat()["set_aside"] is None

    row.append(fail_then_finish(project, bad, good))
    listed = bad.register()
    assert ("exit_code" in listed["set_aside"], listed["failed_runs"]) == (True, [run.id for run in row])
    assert [(e["worker"], e["reason"]) for e in row[-1].events("host_set_aside")] == [(bad.id, listed["set_aside"])]
    waiting = bad.submit(project, queue=bad.id)
    assert bad.claim() is None
    assert f"epochal clear {bad.id}" in waiting.view()["waiting"]
    assert ok(api.post(f"{bad.path}/clear"))["set_aside"] is None
    assert bad.take().id == waiting.id
