from tests.support.rest import Run, Worker, ok


def story(run):
    return [(event["attempt"], event["kind"]) for event in run.events()]


def states(run):
    return [attempt["state"] for attempt in run.attempts()]


def test_a_jobs_events_tell_of_each_attempt(worker, project):
    job = worker.submit(project, retries=1, policy={"best": [{"metric": "acc", "mode": "max"}]})
    first = worker.take()
    saved = first.save(1, {"acc": 0.5})
    first.save(2, {"acc": 0.25})
    first.finish("failed", exit_code=3)
    worker.take().restore().finish()

    assert story(job) == [
        *[(0, "queued"), (1, "started"), (1, "best"), (1, "stopped"), (1, "queued")],
        *[(2, "started"), (2, "restored"), (2, "stopped"), (2, "ended")],
    ]
    _, started, best, stopped, _, _, restored, _, ended = events = job.events()
    assert (started["host"], started["worker"]) == ("host", worker.id)
    assert (best["checkpoint"], best["score"], restored["step"]) == (saved["id"], 0.5, 2)
    assert (stopped["outcome"], stopped["exit_code"], ended["status"]) == ("failed", 3, "finished")
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)


def test_an_expired_attempt_comes_back_until_the_run_has_moved_on(run):
    run.finish("interrupted", cause="lease_expired")
    assert states(run) == ["expired"]
    assert ok(run.heartbeat())["stop"] is None
    assert (states(run), run.view()["status"]) == (["running"], "running")

    run.finish("interrupted", cause="lease_expired")
    run.cancel()
    assert ok(run.heartbeat())["stop"] == "cancelled"
    assert (states(run), run.view()["status"]) == (["ended"], "cancelled")
    kinds = [kind for _, kind in story(run)]
    assert kinds == ["started", "stopped", "ended", "revived", "stopped", "ended", "ended"]


def test_a_job_that_its_scheduler_never_started_did_not_run(api, project):
    worker = Worker(api, slurm=True, slots=9)
    cancelled, refused, begun = (worker.submit(project) for _ in range(3))
    taken = [worker.take() for _ in range(3)]
    assert [states(job) for job in taken] == [["pending"]] * 3

    cancelled.cancel()
    taken[1].finish("failed", cause="setup")
    ok(api.post(f"{taken[2].attempt_path}/begin", json={"host": "n1"}))
    for job, status in [(cancelled, "cancelled"), (refused, "failed")]:
        assert [kind for _, kind in story(job)] == ["queued", "assigned", "stopped", "ended"]
        assert (job.view()["status"], job.view()["duration"], states(job)) == (status, 0, ["ended"])
    assert [event["host"] for event in begun.events("started")] == ["n1"]


def test_the_best_is_recorded_when_it_changes_and_not_for_a_dry_run(api, project):
    run = Run.start(api, project, policy={"best": [{"metric": "acc", "mode": "max", "keep": 100}]})
    for step, acc in enumerate([1, 3, 2, 3, 2.5, 2, 4, 1], 1):
        run.save(step, {"acc": acc})
    assert [event["step"] for event in run.events("best")] == [1, 2, 7]

    lowest = {"best": [{"metric": "acc", "mode": "min", "keep": 100}]}
    ok(api.put(f"{run.path}/policy", params={"dry_run": True}, json=lowest))
    assert len(run.events("best")) == 3
    ok(api.put(f"{run.path}/policy", json=lowest))
    assert run.events("best")[-1]["step"] == 1


def test_a_divergence_is_dated_by_its_point_but_never_before_its_run(start):
    live, imported = start(), start(created="2021-03-04T05:00:00Z")
    for run, time in [(live, 12.5), (imported, 1614837600)]:
        series = {"loss": {"values": ["NaN"], "times": [time]}}
        ok(run.api.post(f"{run.path}/scalars", json={"attempt": 1, "series": series}))
    assert [event["time"] for event in live.events("diverged")] == [live.view()["created"]]
    assert [event["time"] for event in imported.events("diverged")] == ["2021-03-04T06:00:00Z"]


def test_the_reply_to_a_write_says_when_to_stop(worker, project):
    worker.submit(project)
    job = worker.take()
    assert job.log("loss", [1], [1])["stop"] is None
    job.cancel()
    assert job.log("loss", [2], [1])["stop"] == "cancelled"
    assert [kind for _, kind in story(job)] == ["queued", "started", "cancel_requested"]


def test_an_attempt_reports_an_event_once_with_its_own_time(run):
    event = {"key": "k", "kind": "progressing", "time": "2021-03-04T06:00:00Z", "details": {"seconds": 3}}
    for _ in range(2):
        assert run.api.post(f"{run.attempt_path}/events", json=event).status_code == 204
    assert run.events("progressing") == [{"time": event["time"], "kind": "progressing", "attempt": 1, "seconds": 3}]
    assert run.api.post(f"{run.attempt_path}/events", json=event | {"details": {"kind": "ended"}}).status_code == 422
