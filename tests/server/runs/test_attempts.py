from tests.support.rest import Run, Worker, ok, refused


def test_a_newer_attempt_fences_every_write_of_an_older_one(api, run):
    run.reopen()
    for reply in (
        run.heartbeat(),
        run.declare(1, {"a": b"a"}),
        api.post(f"{run.path}/scalars", json={"attempt": 1, "series": {"x": {"values": [1]}}}),
        api.post(f"{run.path}/console", json={"attempt": 1, "text": "x"}),
        api.post(f"{run.attempt_path}/rewind", json={"checkpoint": None}),
        api.post(f"{run.attempt_path}/finish"),
        api.patch(run.attempt_path, json={"dropped": 1}),
    ):
        refused(reply, 409, code="fenced")
    refused(api.post(f"{run.path}/attempts/3/heartbeat"), 409, "no attempt 3")
    assert (run.view()["status"], run.view()["summary"]) == ("running", {})
    assert [attempt["cause"] for attempt in run.attempts()] == ["replaced", None]


def test_the_first_finish_counts(run):
    run.finish("failed", cause="exception", error="Traceback: boom", exit_code=1)
    repeat = run.finish()
    assert [repeat[key] for key in ("status", "cause", "error", "exit_code")] == [
        "failed",
        "exception",
        "Traceback: boom",
        1,
    ]
    run.reopen()
    assert run.finish()["status"] == "running"


def test_the_duration_is_the_sum_of_the_attempts(run):
    run.finish("failed", duration=3600)
    run.reopen().finish("interrupted", duration=3600)
    assert run.reopen().finish(duration=3600)["duration"] == 3 * 3600


def test_an_attempt_reports_its_environment_and_dropped_values(api, run):
    environment = {"host": "gpu-1", "command": ["python", "train.py"], "git": {"commit": "abc", "diff": "+x"}}
    for _ in range(2):
        ok(api.patch(run.attempt_path, json={"environment": environment, "dropped": 2}))
    assert [run.view()[key] for key in ("host", "commit", "dropped")] == ["gpu-1", "abc", 2]
    assert run.attempts()[0]["environment"]["git"]["diff"] == "+x"


def test_a_cancelled_script_is_told_to_stop_and_may_still_save(run):
    assert ok(run.heartbeat())["stop"] is None
    assert run.cancel()["status"] == "cancelled"
    assert ok(run.heartbeat())["stop"] == "cancelled"
    assert run.save(1)["state"] == "kept"
    assert run.finish()["status"] == "cancelled"


def test_a_silent_script_is_lost_and_revives_when_it_writes(hasty_server, project):
    run = Run.start(hasty_server.api, project)
    run.wait_until("lost")
    run.log("side", [1], [1], attempt=None)
    assert (run.view()["status"], run.view()["cause"]) == ("lost", "lease_expired")
    run.log("x", [1], [1])
    assert ok(run.heartbeat())["stop"] is None
    assert (run.finish()["status"], run.view()["attempt"], run.curve("x")) == ("finished", 1, [(1, 1)])


def test_a_silent_job_is_queued_again_and_revives_until_it_is_claimed(hasty_server, project):
    worker = Worker(hasty_server.api)
    worker.submit(project)
    first = worker.take()
    first.wait_until("queued")
    assert ok(first.heartbeat())["stop"] is None
    assert worker.take(wait=30).attempt == 2
    refused(first.heartbeat(), 409, code="fenced")


def test_a_cancelled_job_does_not_revive(hasty_server, project):
    worker = Worker(hasty_server.api)
    worker.submit(project)
    run = worker.take()
    run.wait_until("queued")
    run.cancel()
    assert ok(run.heartbeat())["stop"] == "cancelled"
    assert run.finish()["status"] == "cancelled"


def test_queueing_a_job_again_ends_the_attempt_that_a_script_had_opened(api, project, worker):
    job = worker.submit(project)
    job.cancel()
    by_hand = job.reopen()
    job.cancel()
    ok(api.post(f"{job.path}/resume"))
    assert ok(by_hand.heartbeat())["stop"] == "ended"
    assert by_hand.finish()["status"] == "queued"
