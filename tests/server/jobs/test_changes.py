"""Rerunning a job, resuming it with changes, and changing it while it is queued."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rest import Run, Worker, file_spec, new_token, ok, on_disk, refused, unique, upload
from tests.support.waiting import wait_for


def snapshot(api, project, content):
    declared = ok(api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", content)))
    upload(api, project, declared["missing"], [content])
    return declared["id"]


def rerun(run, api=None, key=None, **body):
    return (api or run.api).post(f"{run.path}/rerun", json=body, headers={"Idempotency-Key": key or unique()})


def test_a_rerun_keeps_all_that_is_not_given_and_outlives_its_source(server, project):
    api, worker, code, key = server.api, Worker(server.api), unique().encode(), unique()
    address = "postgres://ann:hunter2@db/x"
    given = {"config": {"lr": 0.1, "api_key": "abc123", "db": address}, "env": {"A": "1", "B": "2", "DB": address}}
    spec = {"code": snapshot(api, project, code), "secrets": {"KEY": "s"}, "timeout": 60, "priority": 3, **given}
    source = worker.submit(project, name=project, tags=["t"], **spec)
    worker.take().finish()
    shown = source.view()
    changes = {"config": shown["config"] | {"lr": 0.2}, "env": shown["job"]["env"] | {"A": "9"}, "timeout": None}
    del changes["env"]["B"]

    again = ok(rerun(source, key=key, unset=["B"], secrets={"KEY": "***"}, **changes))
    assert ok(rerun(source, key=key, unset=["B"], secrets={"KEY": "***"}, **changes))["id"] == again["id"]
    assert (again["name"], again["tags"], again["forked_from"]) == (f"{project}-rerun", ["t"], None)
    assert ok(rerun(source, queue="elsewhere"))["name"] == f"{project}-rerun-2"
    refused(rerun(source, config={"db": "postgres://ann:***@other/x"}), 422, field="config.db")
    refused(rerun(source, gpus=0.5, nodes=2), 422, field="gpus")
    with server.http(new_token(api, "bob", "read", "submit")) as bob:
        refused(rerun(source, bob), 403)
    ok(api.delete(source.path, params={"purge": True}))

    assignment = worker.claim()
    assert assignment["run"]["overrides"] == given["config"] | {"lr": 0.2}
    assert (assignment["job"]["env"], assignment["secrets"]) == ({"A": "9", "DB": address}, {"KEY": "s"})
    assert (assignment["job"]["timeout"], assignment["job"]["priority"]) == (None, 3)
    assert api.get(f"/runs/{again['id']}/code").content == code


def test_a_run_that_is_no_job_changes_only_its_labels(server, project):
    run = Run.start(server.api, project, name="before")
    run.finish()

    refused(rerun(run), 409, code="not_a_job")
    refused(server.api.post(f"{run.path}/resume", json={"gpus": 1}), 409, code="not_a_job")
    refused(server.api.patch(run.path, json={"name": "after", "priority": 1}), 409, code="not_a_job")
    assert (run.view()["name"], run.view()["status"]) == ("before", "finished")


def test_each_attempts_code_is_kept_and_a_snapshot_that_none_ran_is_not(server, project):
    api, worker = server.api, Worker(server.api)
    first, unused, fixed = (unique().encode() for _ in range(3))
    job = worker.submit(project, code=snapshot(api, project, first), git={"commit": "aaa"})
    attempt = worker.take()
    attempt.save(1)
    attempt.finish("failed")
    fork = job.fork()
    fork.cancel()

    ok(api.post(f"{job.path}/resume", json={"code": snapshot(api, project, unused), "queue": "nowhere"}))
    job.cancel()
    body = {"code": snapshot(api, project, fixed), "git": {"commit": "bbb"}, "queue": worker.queue}
    for _ in range(2):
        ok(api.post(f"{job.path}/resume", json=body, headers={"Idempotency-Key": project}))
    worker.take().finish()

    wait_for(lambda: not on_disk(server, unused))
    assert [api.get(f"{job.path}/code", params={"attempt": n}).content for n in (1, 2)] == [first, fixed]
    assert [ok(api.get(f"{job.path}/source", params={"attempt": n}))["git"]["commit"] for n in (1, 2)] == ["aaa", "bbb"]
    refused(api.get(f"{job.path}/code", params={"attempt": 3}), 404, field="attempt")
    assert api.get(f"{fork.path}/code").content == first
    ok(api.delete(fork.path, params={"purge": True}))
    assert api.get(f"{job.path}/code", params={"attempt": 1}).content == first
    ok(api.delete(job.path, params={"purge": True}))
    wait_for(lambda: not on_disk(server, first) and not on_disk(server, fixed))


def test_an_update_counts_in_placement_at_once_and_leaves_no_event(server, project):
    api, worker = server.api, Worker(server.api, slots=3)
    older, newer, large = worker.submit(project), worker.submit(project), worker.submit(project, gpus=8, queue="other")
    events = newer.events()

    ok(api.patch(newer.path, json={"priority": 1}))
    assert newer.events() == events
    assert [worker.take().id, worker.take().id] == [newer.id, older.id]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(worker.take, wait=30)
        ok(api.patch(large.path, json={"gpus": 0, "queue": worker.queue}))
        assert waiting.result().id == large.id

    ok(api.patch(newer.path, json={"priority": 1}))  # The repeat of a request whose reply was lost.
    refused(api.patch(newer.path, json={"priority": 2, "name": "x"}), 409, field="status")
    assert (newer.view()["name"], newer.view()["job"]["priority"]) == (newer.id, 1)


def test_a_job_that_is_claimed_while_it_is_moved_goes_one_way_or_the_other(server, project):
    worker = Worker(server.api, slots=10)
    with ThreadPoolExecutor() as pool:
        for _ in range(8):
            job = worker.submit(project)
            claim, move = pool.submit(worker.claim), pool.submit(server.api.patch, job.path, json={"queue": "other"})
            assert (claim.result() is None, move.result().status_code) in [(True, 200), (False, 409)]


def test_a_job_that_slurm_has_is_not_changed(server, project):
    worker = Worker(server.api, slurm=True)
    job = worker.submit(project)
    worker.take()

    refused(server.api.patch(job.path, json={"gpus": 2}), 409, "Slurm")
    assert (job.view()["status"], job.view()["job"]["gpus"]) == ("queued", 0)


def test_predecessors_and_inputs_change_like_the_rest(server, project):
    api, worker = server.api, Worker(server.api)
    trained = Run.start(api, project, name="trained")
    first = trained.save(1)
    trained.finish()
    busy = Run.start(api, project, name="busy")
    job = worker.submit(project, after="busy", inputs={"a": "trained:latest", "b": "trained:latest"})
    behind = worker.submit(project, after=job.id)

    refused(api.patch(job.path, json={"after": [behind.id]}), 422, field="after")
    change = {"after": ["trained"], "input": "c=trained:step:1", "unset": ["b"]}
    ok(api.patch(job.path, json=change))
    attempt = worker.take()
    ok(api.patch(job.path, json=change))
    assert (attempt.id, list(job.view()["job"]["inputs"])) == (job.id, ["a", "c"])
    attempt.finish("failed")
    trained.reopen().save(2)

    again = ok(rerun(job, inputs={"c": "trained:latest"}, after=[busy.id]))
    assert again["job"]["inputs"] == {"a": f"{trained.id}:{first['id']}", "c": f"{trained.id}:latest"}
    assert again["job"]["after"] == [busy.id]
    resumed = ok(api.post(f"{job.path}/resume", json={"after": "busy", "unset": ["c"]}))
    assert (resumed["job"]["after"], list(resumed["job"]["inputs"]), worker.claim()) == ([busy.id], ["a"], None)


def test_no_change_puts_a_recipe_for_one_node_on_several(server, project):
    api, recipe = server.api, unique()
    worker = Worker(api, recipes={recipe: {"config_schema": {}}})
    path = f"/runs/{ok(api.post('/jobs', json={'project': project, 'recipe': recipe, 'queue': worker.queue}))['id']}"

    refused(api.patch(path, json={"nodes": 2}), 422, field="nodes")
    ok(api.post(f"{path}/cancel"))
    for action in ("rerun", "resume"):
        refused(api.post(f"{path}/{action}", json={"nodes": 2}), 422, field="nodes")


def test_a_rerun_gets_the_recorded_package_versions(server, project):
    worker = Worker(server.api)
    job = worker.submit(project)
    attempt = worker.take()
    packages = {"source": "requirements.txt", "built": True, "python": "3.11.7", "requirements": ["a==1"]}
    recorded = ok(server.api.put(f"{attempt.attempt_path}/packages", json=packages | {"digest": "0" * 64}))
    attempt.finish()

    ok(rerun(job))
    assert worker.claim()["packages"] == recorded


@pytest.mark.parametrize(("change", "stop"), [({"priority": 1}, None), ({"env": {"A": "b"}}, "ended")])
def test_a_silent_attempt_comes_back_only_if_its_job_is_still_the_same(server, project, change, stop):
    worker = Worker(server.api)
    job = worker.submit(project)
    attempt = worker.take()
    assert attempt.finish("interrupted", cause="lease_expired")["status"] == "queued"

    ok(server.api.patch(job.path, json=change))
    assert ok(server.api.post(f"{attempt.attempt_path}/heartbeat"))["stop"] == stop
    assert job.view()["status"] == ("queued" if stop else "running")
