"""Disabling a user, and what becomes of their work."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.people import colleague
from tests.support.rest import Run, Worker, new_token, ok, refused, unique


def test_access_ends_at_once_and_a_job_that_is_kept_loses_nothing(server, api, worker, project):
    name, token = colleague(api, **{project: "admin"})
    ok(api.delete(f"/projects/{project}/members/admin"))
    job = {"project": project, "command": ["x"], "queue": worker.queue}
    grid = {"metric": "x", "mode": "max", "method": "grid", "parameters": {"lr": [1, 2]}, "queue": unique()}
    with server.http(token) as ann, server.http(None) as browser:
        ok(browser.post("/auth/session", json={"token": token}))
        begun = ok(browser.post("/auth/logins", json={"host": "h"}))
        ok(ann.post("/auth/logins/approve", json={"user_code": begun["user_code"]}))
        hook = ok(ann.post("/webhooks", json={"url": "https://example.org/hook", "events": ["run.stalled"]}))["id"]
        running, queued = (Run(api, ok(ann.post("/jobs", json=job))) for _ in range(2))
        assignment = worker.claim()
        Run.start(ann, project)
        work = ok(api.get(f"/users/{name}/work"))
        assert [(job["id"], job["status"]) for job in work["jobs"]] == [(running.id, "running"), (queued.id, "queued")]
        assert (work["job_count"], work["scripts"], work["only_admin_of"]) == (2, 1, [project])
        sweep = ok(ann.post("/sweeps", json=job | grid))["id"]
        assert [each["id"] for each in ok(api.get(f"/users/{name}/work"))["sweeps"]] == [sweep]
        refused(ann.post(f"/users/{name}/disable"), 403)

        assert ok(api.post(f"/users/{name}/disable"))["disabled"]
        refused(ann.get("/auth/me"), 401)
        refused(browser.get("/auth/me"), 401)
        refused(browser.post("/auth/logins/poll", json={"device_code": begun["device_code"]}), 410)
        assert hook not in api.get("/webhooks").text
        assert not ok(api.get(f"/projects/{project}/members"))["has_admin"]

        with server.http(assignment["token"]) as script:
            own = Run(script, assignment["run"])
            own.log("loss", [1], [0.5])
            own.save(1)
            assert own.download(own.restore_points()[0]["id"]).content == own.weights(1)
            assert ok(own.heartbeat())["stop"] is None
            assert worker.claim() is None

            ok(api.post(f"/users/{name}/disable", json={"stop_jobs": True}))
            assert ok(own.heartbeat())["stop"]
            own.save(2)
        assert (queued.view()["status"], sorted(running.kept())) == ("cancelled", [1, 2])
        assert ok(api.get(f"/sweeps/{sweep}"))["cancel_requested"]
        work = ok(api.get(f"/users/{name}/work"))
        assert (work["job_count"], work["sweeps"]) == (0, [])

        enabled = ok(api.post(f"/users/{name}/enable"))
        assert (enabled["disabled"], enabled["projects"]) == (None, {project: "admin"})
        assert enabled["last_active"]
        refused(ann.get("/auth/me"), 401)


def test_a_claim_that_was_waiting_gets_no_job(server, api, project):
    name = unique("host")
    with server.http(new_token(api, name, "work")) as host, ThreadPoolExecutor() as pool:
        worker = Worker(host)
        claim = pool.submit(host.post, f"{worker.path}/claim", json={"key": "k", "wait": 30})
        time.sleep(0.2)  # A claim that comes later is refused all the same.
        assert ok(api.get(f"/users/{name}/work"))["workers"] == [worker.id]
        ok(api.post(f"/users/{name}/disable"))
        job = Run(api, ok(api.post("/jobs", json={"project": project, "command": ["x"], "queue": worker.queue})))
        refused(claim.result(), 401)
    assert job.view()["status"] == "queued"
    job.cancel()


@pytest.mark.exhaustive
def test_a_download_is_cut_short(server, api, run):
    name, token = colleague(api, **{run.project: "viewer"})
    run.save(1, files={"model.bin": [os.urandom(2**23) for _ in range(6)]})
    with server.http(token) as ann, ann.stream("GET", f"{run.path}/checkpoints/latest/files/model.bin") as reply:
        ok(api.post(f"/users/{name}/disable"))
        time.sleep(1.1)
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()
